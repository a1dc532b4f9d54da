"""Moves linear work across pointwise convolutions, where that leaves less to compute or to store."""

import numpy as np

from ..graph import Array, Node
from ..ops.arithmetic import is_bounded
from ..ops.checks import constant_axes
from .conv_affine import constant_parameters
from .rewrite import Rewriter

MOST_PRODUCTS = 1 << 26
"""The multiply-adds that merging one pair of weight matrices may cost at load."""


def pool_before_pointwise(graph: Rewriter) -> None:
    """The mean of a widening convolution is the convolution of the mean. Its result then need not be stored for it."""
    for pool in graph.nodes("GlobalAveragePool", "ReduceMean"):
        conv = graph.producer(pool.inputs[0], "Conv")
        parameters = _pointwise(graph, conv)
        if conv is None or parameters is None or parameters[0].shape[0] < parameters[0].shape[1]:
            continue
        if pool.op == "ReduceMean" and not _is_global(graph, pool, graph.constants[conv.inputs[1]].ndim):
            continue
        mean = graph.name(pool.outputs[0])
        graph.replace(
            pool,
            Node("GlobalAveragePool", conv.inputs[:1], [mean], name=pool.name),
            Node("Conv", [mean, *conv.inputs[1:]], pool.outputs, conv.attrs, pool.name),
        )


def merge_pointwise(graph: Rewriter) -> None:
    """Two pointwise convolutions in a row are one, unless they pass through a bottleneck."""
    for second in graph.nodes("Conv"):
        first = graph.sole_producer(second.inputs[0], "Conv")
        inner, outer = _pointwise(graph, first), _pointwise(graph, second) if first else None
        if first is None or inner is None or outer is None:
            continue
        (middle, in_channels), (out_channels, expected) = inner[0].shape, outer[0].shape
        merged, separate = out_channels * in_channels, middle * (out_channels + in_channels)
        if expected != middle or merged > separate or merged * middle > MOST_PRODUCTS:
            continue
        shape = graph.constants[first.inputs[1]].shape[2:]
        if shape != graph.constants[second.inputs[1]].shape[2:] or inner[0].dtype != outer[0].dtype:
            continue
        if not is_bounded(*inner, *outer):
            continue
        # einsum, because a BLAS call would start that library's threads.
        matrix = np.einsum("om,mi->oi", outer[0], inner[0])
        weights = graph.constant(matrix.reshape(*matrix.shape, *shape), "merged")
        bias = graph.constant(np.einsum("om,m->o", outer[0], inner[1]) + outer[1], "bias")
        graph.replace(second, Node("Conv", [first.inputs[0], weights, bias], second.outputs, second.attrs, second.name))


def factor_gates(graph: Rewriter) -> None:
    """x + x * gate is x * (gate + 1): one pass over the image, and one reader of it."""
    for node in graph.nodes("Add"):
        found = graph.match(node, ("Add", "x", ("Mul", "x", "gate")))
        gate = found and graph.producer(found["gate"], "Sigmoid", "HardSigmoid")
        conv = graph.producer(gate.inputs[0], "Conv") if gate else None
        parameters = _pointwise(graph, conv)
        if found and parameters:
            one, factor = graph.constant(np.ones((), parameters[0].dtype)), graph.name("gate")
            graph.replace(
                node,
                Node("Add", [found["gate"], one], [factor], name=node.name),
                Node("Mul", [found["x"], factor], node.outputs, name=node.name),
            )


def _pointwise(graph: Rewriter, conv: Node | None) -> "tuple[Array, Array] | None":
    """Return the matrix and the bias of a convolution, if it maps each pixel by itself."""
    if conv is None:
        return None
    parameters, attrs = constant_parameters(graph, conv), conv.attrs
    if parameters is None or max(parameters[0].shape[2:]) > 1 or attrs.get("group", 1) != 1:
        return None
    if any(attrs.get("pads", ())) or set(attrs.get("strides", ())) - {1}:
        return None
    weights, bias = parameters
    return weights.reshape(weights.shape[:2]), bias


def _is_global(graph: Rewriter, mean: Node, ndim: int) -> bool:
    axes = constant_axes(mean, graph.constants)
    if axes is None or mean.attrs.get("keepdims", 1) != 1:
        return False
    return sorted(axis + ndim if axis < 0 else axis for axis in axes) == list(range(2, ndim))
