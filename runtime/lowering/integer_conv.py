"""int8 convolutions, and the estimate of where float32 would be faster."""

from math import isnan, prod

import numpy as np

from .. import costs
from .._kernels import integer
from .._kernels.stream import WEIGHTS_REDUCED_RANGE, GemmConfig
from ..graph import DType, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.quantized import INT8_STORAGE, quant_params
from ..steps.tensor import FLOAT, Tensor, bucketed, known
from .chain import PLAIN, Epilogue, StageSpec
from .chain_policy import chain_to_extend
from .conv import suits_winograd
from .conversions import pending_quantization
from .functions import CLAMP
from .gemm import int8_config, int8_matrix, int8_panels
from .int8 import rounding
from .layouts import Panels
from .window import Window


class IntegerSpec(NamedTuple):
    config: GemmConfig
    window: Window
    groups: int
    depth: int
    width: int
    joined: int
    weight_bytes: int
    depthwise: bool
    is_signed: bool
    traits: int
    rounding: tuple[float, ...] | None


class Layer(NamedTuple):
    """The inputs of an integer convolution. Without `weight_scales`, it gives its int32 accumulators."""

    x: Tensor
    weights: Tensor
    weight_scales: Tensor | None = None
    weight_zero_points: Tensor | None = None
    bias: Tensor | None = None
    scale: Tensor | None = None
    zero_point: Tensor | None = None
    """These are the scale and the zero point of `x`, where its type does not carry them."""
    factors: Tensor | None = None
    """Each output channel of the result is multiplied by its factor before it is quantized."""


class Result(NamedTuple):
    """The type of a layer's result, and the epilogue that comes before the rounding to that type."""

    dtype: DType
    epilogue: Epilogue = PLAIN


def is_depthwise(window: Window, groups: int, x: Shape, y: Shape) -> bool:
    return groups == x[1] == y[1] > 1 and not window.transposed


def convolve(
    builder: Builder, layer: Layer, result: Result, window: Window, shape: Shape, groups: int, traits: int
) -> Tensor:
    """Plan a convolution of an int8 tensor, as the next link of a chain."""
    x, weights, isa = layer.x, layer.weights, builder.isa
    depthwise, depth = is_depthwise(window, groups, x.shape, shape), x.shape[1] // groups
    cost = int8_cost(isa.target, window, x.shape, shape, groups, weights.size)
    joined = 1 if depthwise else _joined_taps(isa.target, window, depth, groups)
    if joined > 1 and depth % 2:
        # Joining an odd number of rows makes other pairs than those that were checked.
        traits &= ~WEIGHTS_REDUCED_RANGE
    if depthwise:
        # There is one panel, whose rows are the taps.
        config, groups, channels, taps = isa.gemm("int8_depthwise"), 1, shape[1], prod(window.kernel)
        panels = Panels(channels + -channels % config.nr, taps, channels, (channels, taps), (1, 0), weights.dtype)
        panels = panels._replace(kr=config.kr, flips=weights.dtype.kind == "u")
    else:
        config = int8_config(isa, traits)
        panels = int8_panels(config, weights.dtype, *window.weight_axes(weights.shape, groups))
        panels = panels._replace(taps=panels.taps // joined, phases=window[:3] if window.transposed else ())
    matrix = int8_matrix(
        builder, config, panels, weights, layer.weight_scales, layer.weight_zero_points, shape[1], traits
    )
    nbytes, scale, zero_point = matrix.values.size, layer.scale, layer.zero_point
    if zero_point is None:
        params = quant_params(x.dtype)
        scale, zero_point = known(np.array(params.scale, FLOAT)), known(np.array(params.zero_point, np.uint8))
    is_signed, (output_rounding, epilogue) = zero_point.dtype.kind == "i", _rounding(result, layer.factors)
    geometry = config, window.for_chain(), groups, depth, panels.width, joined
    spec = IntegerSpec(*geometry, nbytes, depthwise, is_signed, traits, output_rounding)
    bias = layer.bias and builder.dense(layer.bias)
    stage = StageSpec(integer.IntegerConv, spec, *matrix.operands, bias, scale, zero_point, layer.factors)
    stage.epilogue = epilogue
    chain = chain_to_extend(builder, x, window.overlap(), nbytes, shape[2], cost)
    chain.extend(builder.node, stage, shape, cost, 2.0 * window.positions(x.shape, shape) * weights.size, result.dtype)
    return chain.tensor(shape)


def _rounding(result: Result, factors: Tensor | None) -> tuple[tuple[float, ...] | None, Epilogue]:
    """Return how an int8 result is rounded, and what is left of its epilogue. The rounding clamps for free."""
    if result.dtype != INT8_STORAGE:
        return None, result.epilogue
    params, (kind, low, high, scale, shift) = quant_params(result.dtype), result.epilogue
    if kind == CLAMP and (scale, shift) == (1, 0) and factors is None and not (isnan(low) or isnan(high)):
        return rounding(params, (low, high)), PLAIN
    return rounding(params, None), result.epilogue


def _joined_taps(target: costs.Target, window: Window, depth: int, groups: int) -> int:
    """Return how many taps are read as one piece: a whole row, where channels would leave words part empty."""
    adjacent = groups == 1 and len(window.kernel) > 1 and window.dilations[-1] == 1 and not window.transposed
    return window.kernel[-1] if adjacent and depth % target.int8_kr else 1


def int8_cost(target: costs.Target, window: Window, x: Shape, y: Shape, groups: int, weights: int) -> float:
    """Return the cost of an int8 convolution, whose microkernels fill up words and vectors."""
    lanes, taps = target.int8_lanes, prod(window.kernel)
    if is_depthwise(window, groups, x, y):
        return prod(y) / lanes * (costs.SCALE_VECTOR + taps * costs.MULTIPLY_ADD)
    depth, vectors = x[1] // groups, groups * -(-y[1] // groups // lanes)
    joined = _joined_taps(target, window, depth, groups)
    padded_depth = depth * joined + -(depth * joined) % target.int8_kr
    products = window.positions(x, y) * (taps // joined) * padded_depth * vectors
    scaling = costs.SCALE_VECTOR * (prod(y) // y[1] * vectors)
    return scaling + weights * costs.WEIGHT_BYTE + products * costs.MULTIPLY_ADD / target.int8_speed


def float_is_faster(target: costs.Target, window: Window, groups: int, layer: Layer, y: Shape) -> bool:
    """Return whether a quantized layer is estimated to run faster in float32.

    Floats have Winograd's method, forms that fill the lanes of narrow layers, and on some CPUs the wider vectors.
    Either way the input is rounded first. Integers win a near tie, since their weights take less memory.
    """
    x, weights = layer.x.shape, layer.weights
    if is_depthwise(window, groups, x, y):
        return False
    transforms = suits_winograd(window, groups, weights, y)
    x, y = [(*shape[:2], *map(bucketed, shape[2:])) for shape in (x, y)]
    products, nbytes = window.positions(x, y) * weights.size / target.lanes, 4 * weights.size
    if transforms:
        products, nbytes = products / costs.WINOGRAD_GAIN[len(window.kernel)], 4 * nbytes
    floats = products * costs.MULTIPLY_ADD + nbytes * costs.WEIGHT_BYTE
    integers = int8_cost(target, window, x, y, groups, weights.size)
    if (pending := pending_quantization(layer.x)) is None:
        floats += costs.CONVERT_VECTOR * prod(x) / target.lanes
    elif pending.factors is not None and x[1] < 2 * target.lanes:
        integers += costs.THIN_PIXEL * (prod(x) // x[1])
    return 1.1 * (floats + costs.CONVERT_VECTOR * prod(y) / target.lanes) < integers
