"""ONNX Runtime as the reference for a model's tensors."""

import os
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, WeebillError
from ..graph import Graph
from ..onnx import schema
from ..onnx.protobuf import encode
from ..onnx.reader import read_model
from ..onnx.writer import model_bytes

_PRODUCTS = {
    **dict.fromkeys(["MatMulInteger", "ConvInteger"], (2, 1, 3)),
    **dict.fromkeys(["QLinearMatMul", "QLinearConv", "com.microsoft.QGemm"], (2, 3, 5)),
    "com.microsoft.QAttention": (6, 1, 7),
}
"""Where each operator has its input's zero point, its weights, and their zero point."""


def peer_tensors(path: str, feed: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """ONNX Runtime's values of these outputs or inner tensors."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError:
        onnxruntime = None
    if onnxruntime is None or onnxruntime is sys.modules.get("weebill.ort"):
        raise InputError("ONNX Runtime is not installed: install it, or give saved results with --reference FILE.npz")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder = os.path.dirname(os.path.abspath(path))
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    data = _giving(path, names)
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        return dict(zip(names, session.run(names, feed), strict=True))
    except Exception as error:
        raise WeebillError(f"ONNX Runtime cannot run it: {' '.join(str(error).split())}") from error


def _giving(path: str, names: Sequence[str]) -> bytes:
    """Return the model, with these among its outputs. Protobuf merges a message with what is appended to it."""
    file = read_model(path)
    outputs = {info.name for info in file.graph.outputs}
    more = [{"name": name} for name in names if name not in outputs]
    data = model_bytes(file) if _unsign_weights(file.graph) else Path(path).read_bytes()
    return b"".join([data, *encode(schema.MODEL, {"graph": {"output": more}})])


def _unsign_weights(graph: Graph) -> bool:
    """Add 128 to int8 weights that meet uint8 inputs, and to their zero points. Return whether there are any.

    The sums are the same. But on x86 without VNNI, ONNX Runtime gets them right only for unsigned weights.
    """
    found = False
    constants = ChainMap(*[inner.constants for inner in graph.walk()])
    for node in [node for inner in graph.walk() for node in inner.nodes if node.op in _PRODUCTS]:
        *_, last = places = _PRODUCTS[node.op]
        inputs = node.inputs + [""] * (last + 1 - len(node.inputs))
        input_zero, weights, zero = (constants.get(inputs[place]) for place in places)
        signed_input = input_zero is not None and input_zero.dtype == np.int8
        if signed_input or weights is None or weights.dtype != np.int8 or (inputs[last] and zero is None):
            continue
        for place, values in zip(places[1:], (weights, np.int8(0) if zero is None else zero), strict=True):
            inputs[place] += "~unsigned"
            constants[inputs[place]] = np.asarray(values.view(np.uint8) ^ np.uint8(128))
        node.inputs, found = inputs, True
    return found
