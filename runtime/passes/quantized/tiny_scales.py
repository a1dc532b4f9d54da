"""Keeps subnormal numbers out of a quantized layer, whose float form would flush them to zero."""

import numpy as np

from ...graph import Node
from ...steps.tensor import FLOAT
from ..rewrite import Rewriter

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_TINY = 1e-30
_GAIN = 2.0**72
"""The gain is a power of two, so multiplying by it rounds nothing."""


def enlarge_tiny_scales(graph: Rewriter) -> None:
    """Multiply a tiny scale of a layer's input or weights by a constant, and divide the result by the same."""
    for layer in graph.nodes(*_LAYERS):
        for position, name in enumerate(layer.inputs[:2]):
            source = graph.producer(name, "DequantizeLinear")
            scale = graph.constants.get(source.inputs[1]) if source else None
            if source and scale is not None and scale.dtype == FLOAT and 0 < np.abs(scale).max(initial=0) < _TINY:
                graph.replace(layer, *_enlarged(graph, layer, position, source))
                break


def _enlarged(graph: Rewriter, layer: Node, position: int, source: Node) -> list[Node]:
    quantized, scale, *zero_point = source.inputs
    gain = graph.constant(np.array(_GAIN, FLOAT))
    larger_scale = graph.constant(np.asarray(graph.constants[scale] * FLOAT.type(_GAIN)))
    inputs, result = list(layer.inputs), graph.name()
    inputs[position] = graph.name()
    nodes = [Node(source.op, [quantized, larger_scale, *zero_point], [inputs[position]], source.attrs, source.name)]
    if len(inputs) > 2 and (bias := inputs[2]):
        inputs[2] = graph.name()
        nodes.append(Node("Mul", [bias, gain], [inputs[2]], name=layer.name))
    nodes.append(Node(layer.op, inputs, [result], layer.attrs, layer.name))
    return [*nodes, Node("Div", [result, gain], layer.outputs, name=layer.name)]
