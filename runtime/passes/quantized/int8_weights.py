"""Tells which layers can run in int8, and what the int8 microkernels may assume of their weights."""

import numpy as np

from ..._kernels.stream import WEIGHTS_NARROW, WEIGHTS_REDUCED_RANGE
from ...graph import Array, Node
from ...records import NamedTuple
from ...steps.quantized import QuantParams
from ...steps.tensor import FLOAT
from ..rewrite import Rewriter
from .parameters import parameters_of

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
MOST_TERMS = 2**31 // 255**2
"""More products than this could overflow an int32 accumulator."""
LEAST_GROUP_CHANNELS = 4
"""Thinner groups have no sum over channels for a dot product to speed up. Depthwise layers have their own kernel."""


class Int8Weights(NamedTuple):
    """A layer's constant 8-bit weights. Their scales and zero points repeat over the `out_channels`."""

    name: str
    scale: Array
    zero_point: "Array | None"
    out_channels: int

    def parameters(self, graph: Rewriter) -> list[str]:
        """Add constants with a scale and a zero point for each output channel. Zero points of 0 are omitted."""
        scales = graph.constant(self._for_each_channel(self.scale), "scales")
        if self.zero_point is None or not np.count_nonzero(self.zero_point):
            return [scales, ""]
        return [scales, graph.constant(self._for_each_channel(self.zero_point), "zeros")]

    def _for_each_channel(self, values: Array) -> Array:
        return values.ravel() if values.size == self.out_channels else np.resize(values, self.out_channels)


def static_layer(graph: Rewriter, node: Node) -> tuple[QuantParams, Int8Weights] | None:
    """Return the parameters of a layer's input, and its weights, if both are dequantized from 8 bits."""
    source = graph.producer(node.inputs[1], "DequantizeLinear") if node.op in LAYERS else None
    params = source and parameters_of(graph, node.inputs[0])
    if not source or not params or params.highest != 255 or graph.producer(node.inputs[0]) is source:
        return None
    if source.attrs.get("block_size") or source.attrs.get("output_dtype", 0) > 1:
        return None
    if node.attrs.get("transA") or node.attrs.get("alpha", 1) != 1 or node.attrs.get("beta", 1) != 1:
        return None
    name, scale, zero_point, *_ = *source.inputs, ""
    axis = 0 if node.op == "Conv" or node.attrs.get("transB") else 1
    weights = int8_weights(graph, node, name, graph.constants.get(scale), zero_point, axis)
    if weights is None:
        return None
    values = graph.constants[name]
    if values.size > MOST_TERMS * weights.out_channels or _has_thin_groups(node, values):
        return None
    along_outputs = source.attrs.get("axis", 1) in (axis, axis - values.ndim)
    for parameter in weights.scale, weights.zero_point:
        if parameter is not None and parameter.size > 1 and not (along_outputs and parameter.ndim == 1):
            return None
    return params, weights


def _has_thin_groups(node: Node, weights: Array) -> bool:
    groups = node.attrs.get("group", 1)
    if groups == 1 or (node.op == "Conv" and weights.shape[:2] == (groups, 1)):
        return False
    in_channels = weights.shape[1] if node.op == "Conv" else len(weights) // groups
    return bool(in_channels < LEAST_GROUP_CHANNELS)


def int8_weights(
    graph: Rewriter, layer: Node, name: str, scale: "Array | None", zero_name: str, axis: int
) -> Int8Weights | None:
    """Return a layer's weights, if they are constant bytes whose output channels run along `axis`."""
    values, zero_point = graph.constants.get(name), graph.constants.get(zero_name)
    if values is None or scale is None or (zero_name and zero_point is None) or len(layer.outputs) != 1:
        return None
    if values.dtype.kind not in "iu" or values.itemsize != 1 or not values.size or scale.dtype != FLOAT:
        return None
    if values.ndim < 3 if layer.op.startswith("Conv") else values.ndim != 2:
        return None
    groups, size = layer.attrs.get("group", 1), values.shape[axis]
    if len(values) % groups or scale.size not in (1, size):
        return None
    if zero_point is not None and (zero_point.dtype != values.dtype or zero_point.size not in (1, size)):
        return None
    return Int8Weights(name, scale, zero_point, size * groups if layer.op == "ConvTranspose" else size)


def weight_traits(matrix: Array, may_pair: bool = True) -> int:
    """Return the `weight_traits` of pyx/simd/gemm.h, for weights whose first axis is summed over."""
    if matrix.dtype.kind == "u":
        return WEIGHTS_NARROW if matrix.min() > 0 else 0
    least = matrix.min()
    traits = WEIGHTS_NARROW if least > -128 else 0
    if may_pair and len(matrix) > 1 and ((least >= -64 and matrix.max() <= 64) or _has_small_pairs(matrix)):
        traits |= WEIGHTS_REDUCED_RANGE
    return traits


def _has_small_pairs(matrix: Array) -> bool:
    """Return whether each even row and the next add up to at most 128 in size, so that their products fit 16 bits."""
    for start in range(0, len(matrix) - 1, 64):
        odd = matrix[start + 1 : start + 64 : 2]
        if np.abs(matrix[start : start + 2 * len(odd) : 2].astype(np.int16) + odd).max() > 128:
            return False
    return True
