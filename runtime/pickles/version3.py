"""Format 3: the bytes of an ONNX file, with its weights beside them as arrays. Unpickling is an ordinary load."""

from typing import Any

import numpy as np

from ..dtypes import is_4bit
from ..graph import Array, Graph
from ..onnx.file import CURRENT, ModelFile
from ..onnx.reader import read_model
from ..onnx.writer import model_bytes
from . import held_weights
from .rewriting import Form, replace_forms

FORMS: dict[str, Form] = {
    **held_weights.FORMS,
    "weebill.PackedMatMul": lambda new, *inputs: held_weights.packed_matmul(new, new.attrs["quantizes_input"], *inputs),
}
"""The standard form of each of the runtime's own nodes that `Graph.unfused` can hold."""
_REGISTERED = "weebill.user."
_OTHER_OPSETS = {"ai.onnx.ml": 5}


def as_file(graph: Graph, opset: int) -> ModelFile:
    """Return a normalized graph without own forms as a file, whose operators follow `opset`."""
    opsets = {}
    for inner in graph.walk():
        for node in inner.nodes:
            node.op = node.op.removeprefix(_REGISTERED)
            domain = node.op.rpartition(".")[0]
            opsets[domain] = _OTHER_OPSETS.get(domain, 1)
    graph.inputs += [info for info in graph.overridable if info.name in graph.constants]
    return ModelFile(graph, opsets | {"": opset}, ir_version=4)


def standard_form(graph: Graph) -> ModelFile:
    """Return an unfused graph as a file that holds none of the runtime's own nodes. The graph is changed in place."""
    return as_file(replace_forms(graph, FORMS), CURRENT)


def write(graph: Graph) -> dict[str, Any]:
    """Return an unfused graph as plain data. The graph is used up."""
    return store(standard_form(graph))


def store(file: ModelFile) -> dict[str, Any]:
    """Return a file as plain data. Its graph is used up."""
    graph = file.graph
    # Pickle keeps one copy of an array that comes twice, but not of two views. The file has two 4-bit values in a byte.
    bases: dict[Any, Array] = {}
    arrays = {}
    for name, value in list(graph.constants.items()):
        if not is_4bit(value.dtype):
            memory = value.__array_interface__["data"][0], value.dtype, value.size
            arrays[name] = bases.setdefault(memory, value), graph.constants.pop(name).shape
    return {"onnx": model_bytes(file), "arrays": arrays, "dropped": graph.dropped}


def read(stored: dict[str, Any]) -> ModelFile:
    file = read_model(stored["onnx"], bit_packed=True)
    for name, (value, shape) in stored["arrays"].items():
        file.graph.constants[name] = np.require(value, requirements=["C", "A"]).reshape(shape)
    return file
