"""A file's float16 tensors are computed in float32, and rounded where ONNX Runtime's CPU provider rounds them.

That provider does its arithmetic in float32 too. It holds a value as float16 only in inputs, outputs and constants, and
for the operators that just move or cast elements. So a Cast to float16 that only arithmetic reads does not round.
"""

import numpy as np

from ..dtypes import type_code
from ..graph import Graph, Node, ValueInfo
from ..steps.tensor import FLOAT, HALF
from .rewrite import Rewriter

_TO_FLOAT, _TO_HALF = type_code(FLOAT), type_code(HALF)
_MOVERS = frozenset({
    "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape", "ScatterElements", "ScatterND",
    "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
})  # fmt: skip
_HOLDERS = _MOVERS | {"Cast", "CastLike", "BitCast", "If", "Loop", "Scan"}
"""The operators that take float16 as it is."""


def request_float16(graph: Rewriter) -> None:
    """Note the layers that the caller or the file wants computed in float16. assign_types.py sees to that."""
    listed = graph.graph.metadata.get("weebill.float16_layers")
    if listed is not None or graph.graph.precision == "float16":
        from .half_precision import requested_layers

        graph.float16_layers = requested_layers(graph, listed or "[]")


def keep_halves(graph: Rewriter) -> None:
    """The weights of products, look-ups and large convolutions are widened only as they are used."""
    names = [name for name, value in graph.constants.items() if value.dtype == HALF and value.ndim >= 2 and value.size]
    if names:
        from . import packed

        packed.keep_halves(graph, names)


def widen_float16(graph: Rewriter) -> None:
    narrowing = [node for node in graph.nodes("Cast") if node.attrs["to"] == _TO_HALF]
    half_constants = [name for name, value in graph.constants.items() if value.dtype == HALF]
    half_inputs = [info.name for info in graph.graph.inputs if _is_half(info)]
    exact = _readers_of_rounded_values(graph) if narrowing or half_constants or half_inputs else []
    rounding = {node for node in narrowing if _rounds(graph, node)}

    for name in half_constants:
        graph.constants[name] = graph.constants[name].astype(FLOAT)
    for node in graph.nodes():
        if node.attrs:
            _widen_attributes(node)
    for node in exact:
        graph.set_input(node, 0, _rounded(graph, node))
    for node in narrowing:
        source = _rounded(graph, node) if node in rounding else node.inputs[0]
        graph.replace(node, Node("Cast", [source], node.outputs, {"to": _TO_FLOAT}, node.name))
    for name in filter(graph.readers, half_inputs):
        wide = graph.name(name)
        graph.redirect(name, wide)
        graph.prepend(Node("Cast", [name], [wide], {"to": _TO_FLOAT}, name))
    for name in {info.name: None for info in graph.graph.outputs if _is_half(info)}:
        if name in graph.constants or graph.producer(name):
            wide = graph.rename(name)
            graph.append(Node("Cast", [wide], [name], {"to": _TO_HALF}))


def _is_half(info: ValueInfo) -> bool:
    return info.dtype is not None and info.dtype == HALF


def _rounds(graph: Rewriter, cast: Node) -> bool:
    """Return whether the result of a Cast to float16 is ever held in that type."""
    name, source = cast.outputs[0], cast.inputs[0]
    leaves_subgraph = graph.is_output(name) and graph.home(cast) is not graph.graph
    return source in graph.constants or leaves_subgraph or any(node.op in _HOLDERS for node in graph.readers(name))


def _readers_of_rounded_values(graph: Rewriter) -> list[Node]:
    """Return the tests for overflow, and the Casts of moved values, such as a new size that is to be an integer."""
    from .types import tensor_types

    nodes = [node for node in graph.nodes("Cast") if graph.producer(node.inputs[0], *_MOVERS)]
    nodes += graph.nodes("IsInf")
    types = tensor_types(graph.graph, graph.members) if nodes else {}
    return [node for node in nodes if (dtype := types.get(node.inputs[0])) is not None and dtype == HALF]


def _rounded(graph: Rewriter, node: Node) -> str:
    """Add the Cast that turns a node's input into float16, and return its result."""
    half = graph.name(node.inputs[0])
    graph.insert(node, Node("Cast", node.inputs[:1], [half], {"to": _TO_HALF}, node.name))
    return half


def _widen_attributes(node: Node) -> None:
    for key, value in node.attrs.items():
        if type(value) is int:
            if value == _TO_HALF and key in ("dtype", "output_dtype", "output_datatype"):
                node.attrs[key] = _TO_FLOAT
        elif type(value) is np.ndarray and value.dtype == HALF:
            node.attrs[key] = value.astype(FLOAT)
        elif type(value) is Graph:
            for infos in (value.inputs, value.outputs):
                infos[:] = [info._replace(dtype=FLOAT) if _is_half(info) else info for info in infos]
