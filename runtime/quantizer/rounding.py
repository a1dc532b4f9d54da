"""Rounds the weights that DequantizeLinear reads: with a scale for each output channel, or for each block of int4."""

from typing import NamedTuple

import numpy as np

from ..dtypes import INT4
from ..graph import Array
from .calibration import Statistics
from .gptq import Gptq, damped
from .layers import Layer, WeightView

INT4_BLOCK = 32
_TINY = np.finfo(np.float32).tiny


class RoundedWeights(NamedTuple):
    """Weights are `integers * scale`. There is a scale for each output channel, or for each block of int4."""

    integers: Array
    scale: Array


def round_weights(
    weights: WeightView,
    bits: int,
    statistics: Statistics | None,
    multipliers: "Array | None" = None,
    reduced_range: bool = False,
) -> RoundedWeights:
    """Round weights whose input is first scaled by `multipliers`.

    With `reduced_range`, no two neighbours along the input sum to more than 128 either way. Runtimes that multiply
    uint8 by int8 in 16-bit pairs then cannot saturate, as ONNX Runtime's matrix products otherwise do on x86 without
    VNNI. Weebill takes its faster AVX2 microkernel for such weights.
    """
    values = weights.values
    if multipliers is not None:
        assert isinstance(weights, Layer)
        values = weights.from_blocks(weights.to_blocks(values) / weights.by_input(multipliers))
    if bits == 4:
        scale, limits = _block_scales(values, weights.input_axis), (-8, 7)
        steps = scale.take(np.arange(values.shape[weights.input_axis]) // INT4_BLOCK, weights.input_axis)
    else:
        largest = weights.output_range(values)
        if reduced_range and values.shape[weights.input_axis] > 1:
            largest = np.maximum(largest, weights.output_range(np.add(*_pairs(values, weights.input_axis))))
        steps, limits = _usable(largest / np.float32(127)), (-127, 127)
        scale = steps.reshape(-1)
    if isinstance(weights, Layer) and (hessians := _hessians(weights, statistics, multipliers)) is not None:
        integers = weights.from_blocks(
            Gptq(hessians).round(weights.to_blocks(values), weights.to_blocks(steps), limits)
        )
    else:
        integers = np.clip(np.rint(values / steps), *limits)
    if reduced_range:
        first, second = _pairs(integers, weights.input_axis)
        excess = first + second - np.clip(first + second, -128, 128)
        first -= excess // 2
        second -= excess - excess // 2
    return RoundedWeights(integers.astype(np.int8, order="C").view(INT4 if bits == 4 else np.int8), scale)


def _pairs(values: Array, axis: int) -> tuple[Array, Array]:
    """Return views of the even entries of weights along `axis`, and of the odd ones after them."""
    end = values.shape[axis] // 2 * 2
    return (values[:, 0:end:2], values[:, 1:end:2]) if axis else (values[0:end:2], values[1:end:2])


def _usable(scale: Array) -> Array:
    """Give the scale 1 to a channel of zeros, or to one so near zero that its scale would be subnormal."""
    return np.where(scale >= _TINY, scale, 1).astype(np.float32)


def _block_scales(values: Array, axis: int) -> Array:
    """Return for each block the scale with the least error, of a few that clip more and more."""
    starts = np.arange(0, values.shape[axis], INT4_BLOCK)
    owners = np.arange(values.shape[axis]) // INT4_BLOCK
    widest = np.maximum(np.maximum.reduceat(values, starts, axis) / 7, np.minimum.reduceat(values, starts, axis) / -8)
    best, least = _usable(widest), np.full(widest.shape, np.inf)
    for share in (1, 0.94, 0.88, 0.82):
        scale = _usable(widest * share)
        exact = values / scale.take(owners, axis)
        error = np.add.reduceat(np.square(exact - np.clip(np.rint(exact), -8, 7)), starts, axis) * share**2
        best, least = np.where(error < least, scale, best), np.minimum(error, least)
    return best


def _hessians(layer: Layer, statistics: Statistics | None, multipliers: "Array | None") -> "Array | None":
    """Return the damped Hessian of each of a layer's blocks, or None if nothing is known about its inputs."""
    size = layer.block_size
    if statistics is None:
        if layer.is_matrix:
            return None
        # The input of a convolution is mostly smooth, and often positive.
        channel = np.arange(size) // layer.taps
        return np.asarray(np.eye(size) + 0.5 + 2.0 * (channel[:, None] == channel))[None]
    hessians = statistics.hessians.astype(np.float64)
    if multipliers is not None:
        factors = layer.by_input(multipliers).astype(np.float64)
        hessians *= factors * factors.transpose(0, 2, 1)
    return damped(hessians, statistics.rows)
