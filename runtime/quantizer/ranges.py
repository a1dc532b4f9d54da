"""From the observed values of a tensor to the scale and the zero point with which it is quantized.

Deep channels answer to whole objects, so the next picture often exceeds the ranges that a few samples showed, and
clipping it costs far more than a coarser scale. The headroom for that is measured by cross-validation: it is how far
each channel's largest value exceeds what calibration would have seen without the two runs that reached furthest.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..graph import Array
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .calibration import Statistics, reduce_channels, watch

LEFT_OUT = 2
UNKNOWN_HEADROOM = 1.5
"""The headroom where there were too few runs to measure it."""
MOST_HEADROOM = 2
"""The most headroom for a whole tensor, whose quieter channels have room to spare already."""
CLIPPING_WEIGHT = 10
"""How much more an error from clipping counts than one from rounding. Large activations are what a network found."""
DEEP = 16
"""A channel has all its headroom after this many layers. The first ones find edges, which every picture shows."""
GPTQ_SHARE = 0.25
"""About this share of the noise from rounding weights to nearest is left after GPTQ."""
PICTURE_CHANNELS = 4
_BIN_SHIFT = 18
"""A histogram has a bin for each sign, exponent and five leading bits of a float32."""
_TINY = 1e-30


class Quantization(NamedTuple):
    """A tensor becomes `round(x * multipliers[channel] / scale) + zero_point`, saturated to uint8."""

    scale: float
    zero_point: int
    multipliers: "Array | None" = None


class Range:
    """Observes the least and the largest value of each channel of a tensor, and if asked, the histogram of all."""

    def __init__(self, histogram: bool) -> None:
        self.low: Array = np.zeros(1)
        self.high: Array = np.zeros(1)
        self.counts: Array = np.zeros(1 << 32 - _BIN_SHIFT if histogram else 0, np.int64)
        self._peaks: list[Array] = []
        """Each channel's largest magnitudes in any single runs, in rising order."""

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        watch(builder, self.add, x)
        return x

    def add(self, x: Array) -> None:
        if x.ndim < 3 or (self._peaks and x.shape[1] != len(self.low)):
            # The second axis holds no channels, so the tensor counts as one.
            x = x.reshape(1, 1, -1)
            self.low, self.high = self.low.min(keepdims=True), self.high.max(keepdims=True)
            self._peaks = [peaks.max(keepdims=True) for peaks in self._peaks]
        low, high = reduce_channels(np.minimum, x), reduce_channels(np.maximum, x)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            return
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._peaks = [*np.sort([*self._peaks, np.maximum(high, -low)], 0)[-1 - LEFT_OUT :]]
        if self.counts.size:
            self.counts += np.bincount(x.ravel("K").view(np.uint32) >> _BIN_SHIFT, minlength=self.counts.size)

    @property
    def peak(self) -> float:
        return float(max(self.high.max(), -self.low.min()))

    def channel_headroom(self) -> float:
        """Return the factor by which the range of any one channel may yet grow."""
        return float(self._surprises().max())

    def headroom(self) -> float:
        """Return the factor by which the range of the whole tensor may yet grow."""
        return min(float(np.quantile(self._surprises(), 0.75)), MOST_HEADROOM)

    def _surprises(self) -> Array:
        if len(self._peaks) <= LEFT_OUT:
            return np.array([UNKNOWN_HEADROOM])
        return np.asarray(_at_least_median(self._peaks[-1]) / _at_least_median(self._peaks[0]))


def _at_least_median(peaks: Array) -> Array:
    """A channel that was inactive in calibration may be as active as a typical one on the next input."""
    return np.asarray(np.maximum(peaks, max(np.median(peaks), peaks.max() * 1e-3, _TINY), dtype=np.float64))


def covering(low: float, high: float) -> Quantization:
    """Return the finest quantization that covers a range and holds 0 exactly."""
    if not high - low > _TINY:
        return Quantization(1 / 16, 128)
    zero_point = min(max(round(-low * 255 / (high - low)), int(low < 0)), 255 - int(high > 0))
    return Quantization(max(-low / max(zero_point, 1), high / max(255 - zero_point, 1)), zero_point)


def least_squares(ranges: Sequence[Range], function: Callable[[Array], Array] | None = None) -> Quantization:
    """MSE calibration: one quantization for some tensors, clipped to where rounding and clipping together cost least.

    With a `function`, the error is that of the function's result. Clipping is judged as if the headroom were used up.
    """
    low, high = min(float(each.low.min()) for each in ranges), max(float(each.high.max()) for each in ranges)
    headroom = max(each.headroom() for each in ranges)
    is_narrow = all(len(each.low) <= PICTURE_CHANNELS for each in ranges)
    if is_narrow and low >= 0 and 0.5 < high <= 1:
        return covering(0, 1)  # It holds a picture's pixels exactly.
    # A side that is much shorter than the other is where an activation levels off, and does not grow.
    growth = [headroom if side > other / 4 else 1 for side, other in ((-low, high), (high, -low))]
    if is_narrow or not high - low > _TINY:
        return covering(low * growth[0], high * growth[1])

    counts = np.sum([each.counts for each in ranges], 0)
    bins = np.flatnonzero(counts).astype(np.uint32)
    values = (bins << _BIN_SHIFT | 1 << _BIN_SHIFT - 1).view(FLOAT).astype(np.float64).clip(low, high)
    grown = values * np.where(values < 0, *growth)
    grid = np.linspace(low * growth[0], high * growth[1], 4096)
    table = grid if function is None else function(grid)
    candidates = [
        covering(low * growth[0] * below, high * growth[1] * above)
        for below in np.geomspace(1, 0.1, 10)
        for above in np.geomspace(1, 0.25, 24)
    ]

    def squared_error(found: Array, exact: Array) -> float:
        if function is not None:
            found, exact = np.interp(found, grid, table), np.interp(exact, grid, table)
        return float((counts[bins] * np.square(found - exact)).sum())

    def cost(candidate: Quantization) -> float:
        step = candidate.scale
        limits = -candidate.zero_point * step, (255 - candidate.zero_point) * step
        inside = values.clip(*limits)
        # Far from zero a bin is about as wide as a step, and its values have the error of uniform rounding.
        rounded = np.where(np.abs(inside) > 16 * step, inside - step / 12**0.5, np.rint(inside / step) * step)
        return squared_error(rounded, inside) + CLIPPING_WEIGHT * squared_error(grown.clip(*limits), grown)

    return min(dict.fromkeys(candidates), key=cost)


def equalized(observed: Range, readers: Sequence[Statistics], depth: int = DEEP) -> Quantization:
    """SmoothQuant (Xiao et al., 2023): each channel gets a multiplier, and the readers' weights take its inverse.

    The migration strength is the one that gives the least noise in the readers' outputs. That is 1 for a depthwise
    layer, whose own scales take up the whole of each channel's range. `depth` counts the layers since a picture.
    """
    if not observed.peak > _TINY:
        return covering(0, 0)
    seen = _at_least_median(np.maximum(observed.high, -observed.low))
    reach = np.minimum(seen * observed.channel_headroom(), observed.peak * observed.headroom())
    reach = seen * (reach / seen) ** min(depth / DEEP, 1)
    low, high = observed.low * reach / seen, observed.high * reach / seen
    weight_ranges = np.max([_weight_ranges(each) for each in readers], 0)

    def candidate(strength: float) -> Quantization:
        multipliers = weight_ranges ** (1 - strength) / reach**strength if strength else np.ones(len(reach))
        least, most = float((low * multipliers).min()), float((high * multipliers).max())
        widening = max(float((reach * multipliers).max()) / max(most, -least), 1)
        scale, zero_point, _ = covering(least * widening, most * widening)
        return Quantization(1.0, zero_point, (multipliers / scale).astype(FLOAT))

    candidates = map(candidate, (0, 0.25, 0.5, 0.75, 1))
    return min(candidates, key=lambda each: sum(output_noise(reader, each) for reader in readers))


def _weight_ranges(statistics: Statistics) -> Array:
    """Return each input channel's largest weight, as a share of the largest weight of the same output channel."""
    layer = statistics.layer
    relative = np.abs(layer.values) / np.maximum(layer.output_range(layer.values), _TINY)
    return np.asarray(layer.to_blocks(relative).max(2).reshape(layer.channels, -1).max(1).clip(1e-3))


def output_noise(statistics: Statistics, quantization: Quantization) -> float:
    """Return, up to a factor, the variance that rounding a layer's input and its weights adds to its output."""
    assert quantization.multipliers is not None
    layer = statistics.layer
    multipliers = layer.by_input(quantization.multipliers).astype(np.float64)
    weights = layer.to_blocks(layer.values) / multipliers
    weight_steps = layer.to_blocks(layer.output_range(layer.from_blocks(weights))) / 127
    input_powers = np.einsum("bii->bi", statistics.hessians)[:, :, None] / statistics.rows * np.square(multipliers)
    return float(np.square(weights).sum() + GPTQ_SHARE * (np.square(weight_steps) * input_powers).sum())
