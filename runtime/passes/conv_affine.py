"""Folds the scales and shifts that follow a convolution, batch normalization among them, into its weights."""

import numpy as np

from ..graph import Array, Node
from ..lowering.functions import is_tiny
from ..ops.arithmetic import is_bounded
from .rewrite import Rewriter


def fold_conv_affines(graph: Rewriter) -> None:
    for conv in graph.nodes("Conv", "ConvTranspose"):
        if (parameters := constant_parameters(graph, conv)) is not None:
            with np.errstate(all="ignore"):
                _fold(graph, conv, *parameters)


def _fold(graph: Rewriter, conv: Node, weights: Array, bias: Array) -> None:
    """Fold all the affine nodes after `conv` or none: a later one may magnify the rounding of an earlier fold."""
    scale, shift, last = np.ones(len(bias)), bias.astype(np.float64), conv
    while (reader := graph.sole_reader(last.outputs[0])) is not None:
        affine = _affine(graph, reader, last.outputs[0], len(bias), weights.ndim)
        if affine is None:
            break
        scale, shift, last = scale * affine[0], shift * affine[0] + affine[1], reader
        if not is_bounded(scale, *affine) or is_tiny(np.abs(affine[1]).max()):
            return
        # Training has seen to it that nothing depends on the last bits after a batch normalization.
        if reader.op != "BatchNormalization" and not (_is_learned(weights) and np.abs(scale).max() > 1e-12):
            return
    if last is conv or not np.abs(shift).max() < 1e30:
        return
    inputs = [*conv.inputs[:2], graph.constant(shift.astype(weights.dtype), "bias")]
    if (scale != 1).any():
        inputs[1] = _scale_weights(graph, conv, weights, scale.astype(weights.dtype))
    graph.replace(last, Node(conv.op, inputs, last.outputs[:1], conv.attrs, conv.name))


def _is_learned(weights: Array) -> bool:
    """Return whether a weight has a fraction.

    A filter of whole numbers gives exact results, which a model may count on.
    """
    return any(bool((part % 1).any()) for part in (weights.flat[:16], weights))


def constant_parameters(graph: Rewriter, conv: Node) -> "tuple[Array, Array] | None":
    """Return a convolution's float weights and its bias, which may be zeros, if both are constant and they fit."""
    _, name, *bias_names = conv.inputs
    weights, groups = graph.constants.get(name), conv.attrs.get("group", 1)
    if weights is None or weights.dtype.kind != "f" or weights.ndim < 3 or not weights.size:
        return None
    if len(weights) % groups or len(conv.outputs) != 1:
        return None
    channels = len(weights) if conv.op == "Conv" else weights.shape[1] * groups
    bias = graph.constants.get(bias_names[0]) if any(bias_names) else np.zeros(channels, weights.dtype)
    return (weights, bias) if bias is not None and (bias.dtype, bias.shape) == (weights.dtype, (channels,)) else None


def _affine(graph: Rewriter, node: Node, x: str, channels: int, ndim: int) -> "tuple[Array, Array] | None":
    """Return the scale and the shift that a node applies to each channel of `x`, if that is all it does."""
    if node.op == "BatchNormalization":
        values = [graph.constants[name] for name in node.inputs[1:] if name in graph.constants]
        if [(value.dtype.kind, value.shape) for value in values] != [("f", (channels,))] * 4:
            return None
        gamma, beta, mean, variance = (value.astype(np.float64) for value in values)
        scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return scale, beta - mean * scale
    split = graph.split_constant(node) if node.op in ("Add", "Sub", "Mul", "Div") and not node.attrs else None
    if split is None or split[0] != x or split[1].ndim > ndim or split[1].dtype.kind != "f":
        return None
    shape = (1,) * (ndim - split[1].ndim) + split[1].shape
    if split[1].size != shape[1] or shape[1] not in (1, channels):
        return None
    value = split[1].astype(np.float64).ravel()
    if node.op in ("Add", "Sub"):
        return np.ones(1), value if node.op == "Add" else -value
    return value if node.op == "Mul" else 1 / value, np.zeros(1)


def _scale_weights(graph: Rewriter, conv: Node, weights: Array, scale: Array) -> str:
    """Add the weights with each output channel multiplied by its scale, and return their name."""
    grouped: Array
    if conv.op == "Conv":
        grouped, factors = weights.reshape(len(scale), -1), scale[:, None]
    else:
        groups = conv.attrs.get("group", 1)
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        factors = scale.reshape(groups, 1, -1, 1)
    name = graph.constant(np.reshape(grouped * factors, weights.shape), conv.inputs[1])
    graph.rescaled[conv.inputs[1]] = name, grouped.shape, factors
    return name
