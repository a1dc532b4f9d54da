"""Decomposes the fused graph that a pickle of format 2 holds into standard operators.

The names, the numbers and the orders of inputs here are those of format 2, and must not follow the runtime's. The int8
tensors between its layers count from 0 to 255, and become uint8.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import UINT4
from ..graph import Array, Graph, Node
from ..onnx.file import ModelFile
from ..passes.rewrite import Rewriter
from . import held_weights
from .rewriting import Form, Replacement, replace_forms
from .version3 import as_file

OPSET = 29
_KEPT = "\0original"
_FLOAT, _INT32 = 1, 6
_CLAMP, _GATE, _AFFINE, _GELU_TANH = 1, 2, 4, 9
_ACTIVATIONS = {
    3: "LeakyRelu alpha", 5: "HardSigmoid alpha beta", 6: "Sigmoid", 7: "Tanh", 8: "Gelu", 10: "Swish alpha",
    11: "Mish", 12: "Selu alpha gamma", 13: "Softplus", 14: "Erf", 15: "Exp", 17: "Sqrt", 18: "Reciprocal", 19: "Log",
    20: "Abs", 21: "Sign", 22: "Floor", 23: "Ceil", 24: "Round", 25: "Sin", 26: "Cos",
}  # fmt: skip
"""The other functions after a convolution: each one's operator, and the attributes that take its parameters."""
_UNSIGNED = {15: UINT4, 255: np.uint8, 65535: np.uint16}
"""This maps the greatest quantized value of an unsigned type to that type."""
_WINDOW = ("auto_pad", "dilations", "group", "kernel_shape", "output_padding", "output_shape", "pads", "strides")


def migrate(graph: Graph) -> ModelFile:
    if (original := vars(graph).get("original")) is not None:
        # A model with overridable constants kept its graph as it was before all passes.
        kept = {name.removesuffix(_KEPT): value for name, value in graph.constants.items() if name.endswith(_KEPT)}
        original.constants = graph.constants | kept
        graph = original
    editor = Rewriter(graph)
    for node in editor.nodes("weebill.DynamicParameters"):
        editor.replace(node, Node("DynamicQuantizeLinear", node.inputs, [editor.name(), *node.outputs], {}, node.name))
    return as_file(replace_forms(editor.finish(), _COMPOUNDS, _FUSED, held_weights.FORMS), OPSET)


def _activation(new: Replacement, x: str, kind: int, alpha: float, beta: float) -> str:
    if kind == _CLAMP:
        return new.add("Clip", x, new.constant(alpha, np.float32), new.constant(beta, np.float32))
    if kind == _GATE:
        return new.add("Mul", x, new.add("HardSigmoid", x, alpha=alpha, beta=beta))
    if kind == _AFFINE:
        x = new.add("Mul", x, new.constant(alpha, np.float32))
        return new.add("Add", x, new.constant(beta, np.float32)) if beta else x
    if kind == _GELU_TANH:
        return new.add("Gelu", x, approximate="tanh")
    op, *names = _ACTIVATIONS[kind].split()
    return new.add(op, x, **dict(zip(names, (alpha, beta), strict=False)))


def _activations(new: Replacement, y: str) -> str:
    for function in new.attrs.get("then", ()):
        y = _activation(new, y, *function[:3])
    return y


def _window(new: Replacement) -> dict[str, Any]:
    return {name: value for name, value in new.attrs.items() if name in _WINDOW}


def _conv(new: Replacement, *inputs: str) -> str:
    return _activations(new, new.add(new.node.op.removeprefix("weebill."), *inputs, **_window(new)))


def _parameters(new: Replacement, scale: float, zero_point: int, dtype: Any = np.uint8) -> tuple[str, str]:
    return new.constant(scale, np.float32), new.constant(zero_point, dtype)


def _static_parameters(new: Replacement, scale: str, zero_point: str) -> tuple[str, str]:
    zero = new.array(zero_point)
    return _parameters(new, new.array(scale).item(), zero.item() - int(np.iinfo(zero.dtype).min))


def _quantized(new: Replacement, x: str, factors: str, parameters: Sequence[str]) -> str:
    return new.add("QuantizeLinear", new.add("Mul", x, factors) if factors else x, *parameters)


def _dequantized_weights(new: Replacement, values: Array, scales: str, zero_points: str, axis: int) -> str:
    """A grouped deconvolution's parameters repeat for each group."""
    parameters = [new.array(name)[: values.shape[axis]] for name in (scales, zero_points) if name]
    return new.add("DequantizeLinear", *map(new.constant, [values, *parameters]), axis=axis)


def _dynamic_layer(new: Replacement, op: str, scale: str, weights: str, scales: Array, zero_points: str) -> str:
    x, _, x_zero_point = new.producer(scale).outputs
    accumulators = new.add(op, x, weights, x_zero_point, zero_points, **_window(new))
    return new.add("Mul", new.add("Cast", accumulators, to=_FLOAT), new.add("Mul", scale, new.constant(scales)))


def _integer_conv(new: Replacement, *inputs: str) -> str:
    x, scale, zero_point, weights, scales, zero_points, bias, factors = inputs
    op = new.node.op.removeprefix("weebill.Integer")
    if scale not in new.graph.constants:
        by_channel = new.array(scales).reshape(-1, *[1] * (new.array(weights).ndim - 2))
        return _activations(new, _dynamic_layer(new, "ConvInteger", scale, weights, by_channel, zero_points))
    parameters = _static_parameters(new, scale, zero_point)
    if not new.attrs.get("already_quantized"):
        x = _quantized(new, x, factors, parameters)
    w = _dequantized_weights(new, new.array(weights), scales, zero_points, int(op != "Conv"))
    return _activations(new, new.add(op, new.add("DequantizeLinear", x, *parameters), w, bias, **_window(new)))


def _integer_matmul(new: Replacement, *inputs: str) -> str:
    packed, scale, zero_point, weights, scales, zero_points = inputs
    if scale not in new.graph.constants:
        return _dynamic_layer(new, "MatMulInteger", scale, weights, new.array(scales), zero_points)
    x, _, _, factors = new.producer(packed).inputs
    parameters = _static_parameters(new, scale, zero_point)
    a = new.add("DequantizeLinear", _quantized(new, x, factors, parameters), *parameters)
    matrix = new.array(weights).T if new.attrs["transposed"] else new.array(weights)
    return new.add("MatMul", a, _dequantized_weights(new, matrix, scales, zero_points, 1))


def _with_rank(new: Replacement, y: str) -> str:
    rank = new.attrs.get("rank", 0)
    return new.add("Expand", y, new.constant([1] * rank, np.int64)) if rank else y


def _look_up(new: Replacement, x: str, table: str) -> str:
    return _with_rank(new, new.add("Gather", table, new.add("Cast", x, to=_INT32)))


def _requantize(new: Replacement, x: str, table: str = "") -> str:
    scale, low, high = new.attrs["parameters"]
    parameters = _parameters(new, scale, -low, _UNSIGNED[high - low])
    x = new.add("QuantizeLinear", x, *parameters)
    if not table:
        return _with_rank(new, new.add("DequantizeLinear", x, *parameters))
    y = _look_up(new, x, table)
    if not new.attrs.get("result"):
        return y
    parameters = _parameters(new, *new.attrs["result"])
    return new.add("DequantizeLinear", new.add("QuantizeLinear", y, *parameters), *parameters)


def _quantize(new: Replacement, x: str, factors: str = "") -> str:
    return _quantized(new, x, factors, _parameters(new, *new.attrs["quantization"]))


def _dequantize(new: Replacement, x: str) -> str:
    return new.add("DequantizeLinear", x, *_parameters(new, *new.attrs["quantization"]))


def _quantized_arithmetic(new: Replacement, a: str, b: str) -> str:
    of_a, of_b, of_result = (_parameters(new, *pair) for pair in new.attrs["quantizations"])
    op = new.node.op.removeprefix("weebill.Quantized")
    y = new.add(op, new.add("DequantizeLinear", a, *of_a), new.add("DequantizeLinear", b, *of_b))
    if clamp := new.attrs.get("clamp"):
        y = _activation(new, y, _CLAMP, *clamp)
    return new.add("QuantizeLinear", y, *of_result)


def _compound(new: Replacement, *inputs: str) -> None:
    """The node holds the nodes that it stands for. Their tensors are numbered: its inputs first, then their results."""
    names = list(inputs)
    for part in new.attrs["nodes"]:
        names.append(new.add(part.op, *[names[int(number)] for number in part.inputs], **part.attrs))


def _flat_softmax(new: Replacement, x: str) -> str:
    rows = new.add("Flatten", x, axis=new.attrs.get("axis", 1))
    y = new.add(new.node.op.removeprefix("weebill.Flat"), rows, axis=-1)
    return new.add("Reshape", y, new.add("Shape", x), allowzero=1)


def _normalize(new: Replacement, x: str, scale: str, bias: str) -> str:
    axes = new.constant(new.attrs["axes"], np.int64)
    if new.attrs["centred"]:
        x = new.add("Sub", x, new.add("ReduceMean", x, axes))
    variance = new.add("ReduceMean", new.add("Mul", x, x), axes)
    epsilon = new.add("CastLike", new.constant(new.attrs["epsilon"], np.float64), x)
    y = new.add("Div", x, new.add("Sqrt", new.add("Add", variance, epsilon)))
    y = new.add("Mul", y, scale) if scale else y
    return new.add("Add", y, bias) if bias else y


def _view(new: Replacement, *inputs: str) -> str:
    return new.add(new.node.op.removeprefix("weebill."), *inputs, **new.attrs)


def _hamming_window(new: Replacement, size: str) -> str:
    """A node without coefficients came from before opset 29, whose defaults are others."""
    return new.add("HammingWindow", size, **{"alpha": 25 / 46, "beta": 21 / 46} | new.attrs)


_COMPOUNDS: dict[str, Form] = {"weebill.Attention": _compound, "weebill.Rotary": _compound}
_FUSED: dict[str, Form] = {
    "weebill.Conv": _conv,
    "weebill.ConvTranspose": _conv,
    "weebill.IntegerConv": _integer_conv,
    "weebill.IntegerConvTranspose": _integer_conv,
    "weebill.IntegerMatMul": _integer_matmul,
    "weebill.Requantize": _requantize,
    "weebill.Quantize": _quantize,
    "weebill.Dequantize": _dequantize,
    "weebill.LookUp": _look_up,
    "weebill.QuantizedAdd": _quantized_arithmetic,
    "weebill.QuantizedMul": _quantized_arithmetic,
    "weebill.QuantizedGlobalAveragePool": lambda new, x: new.add("GlobalAveragePool", _dequantize(new, x)),
    "weebill.HardGate": lambda new, x: new.add("Mul", x, new.add("HardSigmoid", x, **new.attrs)),
    "weebill.FlatSoftmax": _flat_softmax,
    "weebill.FlatLogSoftmax": _flat_softmax,
    "weebill.Normalize": _normalize,
    "weebill.Reshape": _view,
    "weebill.Transpose": _view,
    "HammingWindow": _hamming_window,
}
