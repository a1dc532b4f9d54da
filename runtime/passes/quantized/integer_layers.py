"""Gives the layers whose input and weights are both quantized to 8 bits to the int8 kernels.

A matrix product quantizes its own input. A convolution gets the types of its input and result from ../assign_types.py.
"""

from collections.abc import Container
from typing import Any

import numpy as np

from ..._kernels.stream import WEIGHTS_REDUCED_RANGE
from ...graph import Node
from ...records import NamedTuple
from ...steps.quantized import QuantParams
from ...steps.tensor import FLOAT
from ..rewrite import Rewriter
from .int8_weights import LAYERS, Int8Weights, int8_weights, static_layer, weight_traits
from .parameters import parameters_of_node, without_factors
from .requantize import tabulable_nodes


class Input(NamedTuple):
    """The floats that a matrix product quantizes, after multiplying them by `factors`."""

    x: str
    scale: str
    zero_point: str
    factors: str = ""
    already_quantized: bool = False


def fuse_static_layers(graph: Rewriter) -> None:
    """Fuse the layers that stand after two DequantizeLinear nodes."""
    products: dict[Node, tuple[QuantParams, Int8Weights]] = {}
    for node in graph.nodes(*LAYERS):
        layer = static_layer(graph, node)
        if layer is not None and node.op.startswith("Conv"):
            params, weights = layer
            _replace_conv(graph, node, node, weights, [node.inputs[0], "".join(node.inputs[2:]), "", ""], input=params)
        elif layer is not None:
            products[node] = layer
    rounded = {node.inputs[0]: params for node, (params, _) in products.items()}
    tables = tabulable_nodes(graph) if products else {}
    inputs = {name: _static_input(graph, name, params, products, tables) for name, params in rounded.items()}
    packings: dict[Any, str] = {}
    for node, (_, weights) in products.items():
        _replace_product(graph, node, node, inputs[node.inputs[0]], weights, packings)


def _static_input(
    graph: Rewriter, name: str, params: QuantParams, products: Container[Node], tables: dict[Node, Node]
) -> Input:
    """The products do the work of the QuantizeLinear too, unless a table does or others need the rounded values."""
    scale = graph.constant(np.array(params.scale, FLOAT), "scale")
    zero_point = graph.constant(np.array(params.zero_point, np.uint8), "zero")
    pair = graph.producer(name, "DequantizeLinear")
    source = pair and graph.sole_producer(pair.inputs[0], "QuantizeLinear")
    is_shared = graph.is_output(name) or any(reader not in products for reader in graph.readers(name))
    if not source or is_shared or parameters_of_node(graph, source) != params or tables.get(source) is not source:
        return Input(name, scale, zero_point, already_quantized=True)
    x, factors = without_factors(graph, source.inputs[0])
    return Input(x, scale, zero_point, factors)


def fuse_dynamic_layers(graph: Rewriter) -> None:
    """Fuse a DynamicQuantizeLinear, an integer operator, a Cast and the product with both scales."""
    packings: dict[Any, str] = {}
    for node in graph.nodes("MatMulInteger", "ConvInteger"):
        source = graph.producer(node.inputs[0], "DynamicQuantizeLinear")
        cast = graph.sole_reader(node.outputs[0], "Cast") if node.outputs else None
        last = cast and cast.attrs["to"] == 1 and graph.sole_reader(cast.outputs[0], "Mul")
        if not source or not cast or not last or len(source.outputs) != 3:
            continue
        (_, x_scale, x_zero_point), (_, name, zero_point, weight_zero_point, *_) = (
            source.outputs,
            (*node.inputs, "", ""),
        )
        other_factor = last.inputs[1] if last.inputs[0] == cast.outputs[0] else last.inputs[0]
        product = graph.producer(other_factor, "Mul")
        split = product and graph.split_constant(product)
        if node.inputs[0] != source.outputs[0] or zero_point != x_zero_point or not split or split[0] != x_scale:
            continue
        is_conv, scale = node.op == "ConvInteger", split[1]
        weights = int8_weights(graph, node, name, scale, weight_zero_point, 0 if is_conv else 1)
        if weights is None:
            continue
        # The scales must lie along the channels, and leave the result's rank alone.
        shape = (1, scale.size) + (1,) * (graph.constants[name].ndim - 2) if is_conv else (scale.size,)
        if (1,) * (len(shape) - scale.ndim) + scale.shape != shape:
            continue
        if is_conv:
            _replace_conv(graph, node, last, weights, [source.inputs[0], "", x_scale, x_zero_point])
        else:
            _replace_product(graph, node, last, Input(source.inputs[0], x_scale, x_zero_point), weights, packings)
    for node in graph.nodes("DynamicQuantizeLinear"):
        if len(node.outputs) == 3 and not graph.is_used(node.outputs[0]):
            graph.replace(node, Node("weebill.DynamicParameters", node.inputs, node.outputs[1:], {}, node.name))


def _replace_conv(
    graph: Rewriter, layer: Node, last: Node, weights: Int8Weights, inputs: list[str], **attrs: Any
) -> None:
    """Put the int8 form of `layer` in the place of `last`. `inputs` are x, the bias, and x's dynamic parameters."""
    x, *others = inputs
    operands = [x, weights.name, *weights.parameters(graph), *others]
    attrs["traits"] = weight_traits(graph.constants[weights.name].swapaxes(0, 1), layer.op != "ConvTranspose")
    op = "weebill.Integer" + layer.op.removesuffix("Integer")
    graph.replace(last, Node(op, operands, last.outputs, layer.attrs | attrs, layer.name))


def _replace_product(
    graph: Rewriter, layer: Node, last: Node, x: Input, weights: Int8Weights, packings: dict[Any, str]
) -> None:
    """Put the int8 form of `layer` in the place of `last`. Products that have one input share its `packings`."""
    transposed, values = bool(layer.attrs.get("transB")), graph.constants[weights.name]
    matrix = values.T if transposed else values
    traits = weight_traits(matrix)
    key = x, len(matrix), traits & WEIGHTS_REDUCED_RANGE, graph.home(last)
    if key not in packings:
        packings[key] = graph.name(x.x)
        attrs = {"depth": len(matrix), "already_quantized": x.already_quantized, "traits": traits}
        inputs = [x.x, x.scale, x.zero_point, x.factors]
        graph.insert(layer, Node("weebill.PackActivations", inputs, [packings[key]], attrs, layer.name))
    inputs = [packings[key], x.scale, x.zero_point, weights.name, *weights.parameters(graph)]
    bias = "".join(layer.inputs[2:]) if layer.op == "Gemm" else ""
    outputs = [graph.name(last.outputs[0])] if bias else last.outputs
    nodes = [Node("weebill.IntegerMatMul", inputs, outputs, {"transposed": transposed, "traits": traits}, layer.name)]
    if bias:
        nodes.append(Node("Add", [outputs[0], bias], last.outputs, {}, layer.name))
    graph.replace(last, *nodes)
