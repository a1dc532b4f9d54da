"""Finds the layers whose input and weights are both 8-bit codes, and gives them to the integer kernels.

A matrix product quantizes its own input. A convolution gets the types of its input and result from ../assign_types.py.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._kernels.stream import WEIGHTS_NARROW, WEIGHTS_PAIRED
from ...graph import Array, Node
from ...steps.quantized import QuantParams
from ...steps.tensor import FLOAT
from ..rewrite import Rewriter
from .parameters import parameters_of, parameters_of_node
from .requantize import tabulable_nodes

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
MOST_TERMS = 2**31 // 255**2
"""Of a sum that stands for a float's, and so must not wrap."""


class Codes(NamedTuple):
    """A layer's constant weights, with a scale and a zero point for each output channel."""

    name: str
    scales: Array
    zeros: "Array | None"


class Input(NamedTuple):
    """The floats that a layer quantizes, after multiplying them by `factors`."""

    x: str
    scale: str
    zero: str
    factors: str = ""
    already_quantized: bool = False


def static_layer(graph: Rewriter, node: Node) -> tuple[QuantParams, Codes] | None:
    """The parameters of a layer's input, and its weights, if it is to run in integers."""
    source = graph.producer(node.inputs[1], "DequantizeLinear") if node.op in LAYERS else None
    parameters = source and parameters_of(graph, node.inputs[0])
    if (
        not source
        or not parameters
        or parameters.highest != 255
        or source.attrs.get("block_size")
        or source.attrs.get("output_dtype", 0) > 1
    ):
        return None
    weights = graph.constants.get(source.inputs[0])
    if weights is None or not weights.ndim or graph.producer(node.inputs[0]) is source:
        return None
    if node.attrs.get("transA") or node.attrs.get("alpha", 1) != 1 or node.attrs.get("beta", 1) != 1:
        return None
    groups, axis = node.attrs.get("group", 1), int(node.op != "Conv" and not node.attrs.get("transB"))
    # Thin groups have no sum over channels for a dot product to speed up. Depthwise layers have a tile of their own.
    depthwise = node.op == "Conv" and weights.shape[:2] == (groups, 1)
    if groups > 1 and weights.ndim > 2 and not depthwise and (len(weights) // groups if axis else weights.shape[1]) < 4:
        return None
    by_axis = source.attrs.get("axis", 1) in (axis, axis - weights.ndim)
    _, scale, zero, *_ = *source.inputs, ""
    codes = _codes(graph, node, source.inputs[0], graph.constants.get(scale), zero, axis)
    if codes is None or weights.size > MOST_TERMS * len(codes.scales):
        return None
    own = [graph.constants[name] for name in (scale, zero) if name]
    fitting = all(x.size == 1 or (by_axis and x.shape == (weights.shape[axis],)) for x in own)
    return (parameters, codes) if fitting else None


def _codes(graph: Rewriter, node: Node, name: str, scale: "Array | None", zero_name: str, axis: int) -> Codes | None:
    """A layer's weights, if they are constant bytes whose output channels run along `axis`."""
    weights, zero = graph.constants.get(name), graph.constants.get(zero_name)
    if weights is None or scale is None or (zero_name and zero is None) or not weights.size or len(node.outputs) != 1:
        return None
    if weights.dtype.kind not in "iu" or weights.itemsize != 1 or scale.dtype != FLOAT:
        return None
    if (weights.ndim < 3 if node.op.startswith("Conv") else weights.ndim != 2) or (
        zero is not None and zero.dtype != weights.dtype
    ):
        return None
    groups, size = node.attrs.get("group", 1), weights.shape[axis]
    if len(weights) % groups or scale.size not in (1, size) or (zero is not None and zero.size not in (1, size)):
        return None
    channels = size * groups if node.op == "ConvTranspose" else size
    zeros = None if zero is None or not zero.any() else np.tile(zero.ravel(), channels // zero.size)
    return Codes(name, np.tile(scale.ravel(), channels // scale.size), zeros)


def fuse_static_layers(graph: Rewriter) -> None:
    layers = {node: layer for node in graph.nodes(*LAYERS) if (layer := static_layer(graph, node))}
    for node in [node for node in layers if node.op.startswith("Conv")]:
        params, weights = layers.pop(node)
        _replace_conv(graph, node, node, weights, [node.inputs[0], "".join(node.inputs[2:]), "", ""], input=params)
    roots = tabulable_nodes(graph) if layers else {}
    inputs: dict[str, Input] = {}
    for node, (parameters, _) in layers.items():
        name = node.inputs[0]
        if name not in inputs:
            scale, zero = np.array(parameters.scale, FLOAT), np.array(parameters.zero_point, np.uint8)
            inputs[name] = Input(name, graph.constant(scale, "scale"), graph.constant(zero, "zero"), "", True)
            # Unless something else needs the rounded values, the layers do the work of the QuantizeLinear too.
            pair = graph.producer(name, "DequantizeLinear")
            source = pair and graph.sole_producer(pair.inputs[0], "QuantizeLinear")
            only_layers = not graph.is_output(name) and all(reader in layers for reader in graph.readers(name))
            if (
                source
                and only_layers
                and roots.get(source) is source
                and parameters_of_node(graph, source) == parameters
            ):
                product = graph.sole_producer(source.inputs[0], "Mul")
                x, factors = _factored(graph, product) or (source.inputs[0], "")
                inputs[name] = inputs[name]._replace(x=x, factors=factors, already_quantized=False)
    packings: dict[Any, str] = {}
    for node, (_, codes) in layers.items():
        _replace(graph, node, node, inputs[node.inputs[0]], codes, "".join(node.inputs[2:3]), packings)


def _factored(graph: Rewriter, product: Node | None) -> tuple[str, str] | None:
    """The tensor and the constant of a Mul. The constant is finite, so that it leaves the zeros of a border."""
    split = product and graph.split_constant(product)
    if not product or not split or split[1].dtype != FLOAT or not np.isfinite(split[1]).all():
        return None
    return split[0], product.inputs[product.inputs[0] == split[0]]


def fuse_dynamic_layers(graph: Rewriter) -> None:
    """DynamicQuantizeLinear, an integer operator, a Cast and the product with both scales."""
    packings: dict[Any, str] = {}
    for node in graph.nodes("MatMulInteger", "ConvInteger"):
        source = graph.producer(node.inputs[0], "DynamicQuantizeLinear")
        cast = graph.sole_reader(node.outputs[0], "Cast") if node.outputs else None
        last = cast and cast.attrs["to"] == 1 and graph.sole_reader(cast.outputs[0], "Mul")
        if not source or not cast or not last or len(source.outputs) != 3 or node.inputs[:3:2] != source.outputs[::2]:
            continue
        product = graph.producer(last.inputs[last.inputs[0] == cast.outputs[0]], "Mul")
        split = product and graph.split_constant(product)
        weights = graph.constants.get(node.inputs[1])
        if not split or split[0] != source.outputs[1] or weights is None:
            continue
        axis, scale, zero = int(node.op == "MatMulInteger"), split[1], "".join(node.inputs[3:])
        # The scales must lie along the channels, and leave the result's rank alone.
        shape = (scale.size,) if axis else (1, scale.size) + (1,) * (weights.ndim - 2)
        aligned = (1,) * (len(shape) - scale.ndim) + scale.shape == shape
        codes = _codes(graph, node, node.inputs[1], scale, zero, axis) if aligned else None
        if codes is not None and node.op == "ConvInteger":
            _replace_conv(graph, node, last, codes, [source.inputs[0], "", *source.outputs[1:]])
        elif codes is not None:
            _replace(
                graph, node, last, Input(source.inputs[0], source.outputs[1], source.outputs[2]), codes, "", packings
            )
    for node in graph.nodes("DynamicQuantizeLinear"):
        if len(node.outputs) == 3 and not graph.is_used(node.outputs[0]):
            graph.replace(node, Node("weebill.DynamicParameters", node.inputs, node.outputs[1:], {}, node.name))


def _replace_conv(graph: Rewriter, layer: Node, last: Node, weights: Codes, inputs: list[str], **attrs: Any) -> None:
    """Put the integer form of `layer` in the place of `last`. `inputs` are x, the bias, and x's dynamic parameters."""
    x, *others = inputs
    zero_points = "" if weights.zeros is None else graph.constant(weights.zeros, "zeros")
    operands = [x, weights.name, graph.constant(weights.scales, "scales"), zero_points, *others]
    attrs["traits"] = _traits(graph.constants[weights.name].swapaxes(0, 1), layer.op != "ConvTranspose")
    op = "weebill.Integer" + layer.op.removesuffix("Integer")
    graph.replace(last, Node(op, operands, last.outputs, layer.attrs | attrs, layer.name))


def _replace(
    graph: Rewriter, layer: Node, last: Node, x: Input, codes: Codes, bias: str, packings: dict[Any, str]
) -> None:
    """Put the integer form of `layer` in the place of `last`. Products that have one input share its `packings`."""
    zeros = "" if codes.zeros is None else graph.constant(codes.zeros, "zeros")
    operands = [x.scale, x.zero, codes.name, graph.constant(codes.scales, "scales"), zeros]
    transposed, weights = bool(layer.attrs.get("transB")), graph.constants[codes.name]
    form = {
        "depth": weights.shape[transposed],
        "already_quantized": x.already_quantized,
        "traits": _traits(weights.T if transposed else weights),
    }
    key = (x, form["depth"], form["traits"] & WEIGHTS_PAIRED, graph.home(last))
    if key not in packings:
        packings[key] = graph.name(x.x)
        graph.insert(layer, Node("weebill.PackActivations", [*x[:4]], [packings[key]], form, layer.name))
    outputs = [graph.name(last.outputs[0])] if bias else last.outputs
    attrs = {"transposed": transposed, "traits": form["traits"]}
    nodes = [Node("weebill.IntegerMatMul", [packings[key], *operands], outputs, attrs, layer.name)]
    if bias:
        nodes.append(Node("Add", [outputs[0], bias], last.outputs, {}, layer.name))
    graph.replace(last, *nodes)


def _traits(matrix: Array, may_pair: bool = True) -> int:
    """As in pyx/simd/gemm.h, for weights whose first axis is summed over."""
    narrow = matrix.min() > np.iinfo(matrix.dtype).min
    return WEIGHTS_NARROW * bool(narrow) | WEIGHTS_PAIRED * (may_pair and len(matrix) > 1 and _is_paired(matrix))


def _is_paired(matrix: Array) -> bool:
    """Whether no even row and the next sum to more than 128 either way, so that their products fit in 16 bits."""
    if matrix.dtype.kind == "u":
        return False
    if matrix.min() >= -64 and matrix.max() <= 64:
        return True
    for start in range(0, len(matrix) - 1, 64):
        odd = matrix[start + 1 : start + 64 : 2]
        if np.abs(matrix[start : start + 2 * len(odd) : 2].astype(np.int16) + odd).max() > 128:
            return False
    return True
