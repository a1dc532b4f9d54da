"""Small float models to quantize, and what the tests ask of a quantized file."""

from collections import Counter

import numpy as np

import weebill
from tests.support import need, normal, run_peer
from weebill.graph import Graph, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes


def float_model(nodes, shape, constants, rank=None, opset=13, dtype=np.float32, metadata=None):
    """From x to y, with the types and ranks that ONNX's checker wants."""
    inputs = [ValueInfo("x", np.dtype(dtype), shape)]
    result = np.dtype(dtype if np.dtype(dtype).kind == "f" else np.float32)
    outputs = [ValueInfo("y", result, (None,) * (len(shape) if rank is None else rank))]
    constants = {name: np.asarray(value) for name, value in constants.items()}
    return model_bytes(ModelFile(Graph(nodes, inputs, outputs, constants, metadata), {"": opset}))


def draws(rng, shape, count=6):
    return [normal(rng, *shape) for _ in range(count)]


def operators(path):
    return Counter(node.op for graph in read_model(path).graph.walk() for node in graph.nodes)


def result(model, x):
    return weebill.load(model).run({"x": x})["y"]


def relative_error(found, wanted):
    wanted = wanted.astype(np.float64)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def assert_portable(path, x, wanted, tolerance):
    """The file is valid ONNX, and ONNX Runtime, with all its optimisations, gets the result from it."""
    need("onnx").checker.check_model(str(path), full_check=True)
    assert relative_error(run_peer(str(path), {"x": x})[0], wanted) < tolerance
