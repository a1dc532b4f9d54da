"""The difference between a tensor and its reference, with each value judged on the scale of its channel.

One tensor often holds unlike things: a detector gives rows of pixel coordinates and rows of scores from 0 to 1. On the
scale of the whole tensor, the scores could be anything. No axis is assumed to hold the channels: a channel is a slice
along any axis.
"""

from collections.abc import Sequence
from itertools import groupby
from math import inf, log10, sqrt
from typing import Any, NamedTuple

import numpy as np

from ..errors import show_shape
from ..files.containers import flattened, show_size
from ..graph import Array

EXP_ERROR = 2.0**-22
"""Fast forms of the sigmoid, tanh and erf are off by up to this much, however small their result is."""
_LISTED_RANGES = 6


def is_measured(x: Array) -> bool:
    """Return whether a tensor's values are amounts. Indices, counts, booleans and strings are either right or wrong."""
    return x.dtype.kind == "f" or x.dtype in (np.int8, np.uint8)


def is_blank(value: Any) -> bool:
    """Return whether a result holds nothing to compare: no values at all, or none but zeros, infinities and NaN."""
    return not any(map(_holds_something, flattened({"": value}).values()))


def _holds_something(x: Array) -> bool:
    """Return whether a tensor says anything. A list of zeros may be labels, but a picture of them is an empty mask."""
    is_picture = x.dtype.kind in "biu" and sum(size > 1 for size in x.shape) > 1
    return bool(x.any(where=np.isfinite(x)) if is_picture or is_measured(x) else x.size)


def scales(expected: Array) -> Array:
    """Return the scale on which each value of a finite tensor is judged, which is the largest of these four:

    - its own magnitude;
    - the largest value of the quietest channel that it lies in;
    - a tenth of the tensor's largest magnitude, but at most 1, so that a silent channel raises no alarm;
    - a thousandth of the tensor's largest value, since the rounding error of a sum grows with its terms.

    A large negative value raises no scale but its own, so a mask does not hide the errors of the scores beside it.
    """
    magnitudes = np.abs(expected)
    quietest = np.asarray(expected.max(initial=0))
    floor = max(min(magnitudes.max(initial=0) / 10, 1), quietest / 1000, np.finfo(np.float64).tiny)
    for axis in range(expected.ndim):
        quietest = np.minimum(quietest, _channel_maxima(expected, axis))
    return np.asarray(np.maximum(magnitudes, np.maximum(quietest, floor)))


def name_channels(rank: int, axis: int, indices: Sequence[int]) -> str:
    """Name slices along an axis by their rising indices, such as "rows 0, 4 to 83"."""
    noun = {rank - 1: "column", rank - 2: "row"}.get(axis, "channel")
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    ranges = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_LISTED_RANGES]]
    more = sum(map(len, runs[_LISTED_RANGES:]))
    return f"{noun}{'s' if len(indices) > 1 else ''} {', '.join(ranges)}" + (f" and {more:,} more" if more else "")


class Figures(NamedTuple):
    """The usual figures of a comparison. `sqnr` is the ratio of signal to quantization noise, in decibels."""

    largest_error: float
    sqnr: float
    cosine: float

    @classmethod
    def of(cls, found: Array, expected: Array) -> "Figures":
        errors = np.abs(found - expected)
        unit = max(np.abs(expected).max(initial=0), errors.max(initial=0)) or 1  # Squares must not overflow.
        signal, noise, own = (float(np.square(x / unit).sum()) for x in (expected, errors, found))
        sqnr = inf if not noise else 10 * (log10(signal) - log10(noise)) if signal else -inf
        cosine = (signal + own - noise) / 2 / sqrt(signal * own) if signal * own else float(not noise)
        return cls(float(errors.max(initial=0)), sqnr, cosine)

    def __str__(self) -> str:
        return f"largest error {self.largest_error:.2g}, SQNR {self.sqnr:.1f} dB, cosine {self.cosine:.6f}"


class Difference:
    """`amount` is the largest error of any value, as a share of that value's scale.

    It is infinite for another shape, for NaN or infinity in other places, and for other indices, counts or booleans.
    """

    def __init__(self, found: Any, expected: Any) -> None:
        self.amount = inf
        self._fault = "has other values"
        self._values: tuple[Array, Array] | None = None
        if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)):
            self._compare_parts(found, expected)
        elif found.shape != expected.shape:
            self._fault = f"has the shape {show_shape(found.shape)}, not {show_shape(expected.shape)}"
        elif is_measured(found) and expected.dtype.kind in "biuf":
            self._measure(found.astype(np.float64), expected.astype(np.float64))
        elif wrong := np.count_nonzero(found != expected):
            self._fault += f" in {wrong:,} of {found.size:,} places"
        else:
            self.amount = 0.0

    def _compare_parts(self, found: Any, expected: Any) -> None:
        """A sequence or a map is as far off as its worst part."""
        ours, theirs = flattened({"": found}), flattened({"": expected})
        if ours.keys() != theirs.keys():
            self._fault = f"is {show_size(found)}, not {show_size(expected)}"
        elif parts := [Difference(ours[name], theirs[name]) for name in ours]:
            worst = max(parts, key=lambda part: part.amount)
            self.amount, self._fault, self._values = worst.amount, worst._fault, worst._values
        else:
            self.amount = 0.0

    def _measure(self, found: Array, expected: Array) -> None:
        finite = np.isfinite(expected) & np.isfinite(found)
        if np.array_equal(found[~finite], expected[~finite], equal_nan=True):
            self._values = np.where(finite, found, 0), np.where(finite, expected, 0)
            self.amount = float(self._shares().max(initial=0))
        else:
            self._fault = "has NaN or infinity in other places"

    def _shares(self) -> Array:
        """Return each value's error, as a share of its scale."""
        assert self._values is not None
        found, expected = self._values
        with np.errstate(over="ignore"):
            return np.asarray(np.abs(found - expected) / scales(expected))

    @property
    def norm(self) -> float:
        """The Euclidean norm of all errors, each as a share of its value's scale."""
        if self._values is None:
            return self.amount
        with np.errstate(over="ignore"):
            return sqrt(np.square(self._shares()).sum())

    @property
    def is_faint(self) -> bool:
        """Return whether every error is so small in itself that two right forms of an activation could cause it."""
        return self._values is not None and bool((np.abs(np.subtract(*self._values)) <= EXP_ERROR).all())

    def describe(self, tolerance: float) -> str:
        """Return the words that follow the tensor's name. They name the channels that are over `tolerance`."""
        if not self.amount:
            return "is equal"
        if self._values is None:
            return self._fault
        found, expected = self._values
        if not expected.any():
            return f"reaches {np.abs(found).max():.2g}, where the reference has only zeros"
        text = f"differs by {self.amount:.2g} of its scale"
        if worst := self._worst_channel():
            axis, _ = worst
            shares = self._shares()
            if over := np.flatnonzero(_channel_maxima(shares, axis) > tolerance).tolist():
                verb = "are" if len(over) > 1 else "is"
                text += f"; {name_channels(shares.ndim, axis, over)} {verb} over the tolerance"
        return text

    def figures(self) -> dict[str, Figures]:
        """Return the figures of the whole tensor and of its worst channel, by their names. Equal tensors have none."""
        if not self.amount or self._values is None:
            return {}
        found, expected = self._values
        figures = {"all": Figures.of(found, expected)}
        if worst := self._worst_channel():
            axis, index = worst
            name = name_channels(found.ndim, axis, [index])
            figures[name] = Figures.of(found.take(index, axis), expected.take(index, axis))
        return figures

    def _worst_channel(self) -> tuple[int, int] | None:
        """Return the axis and the index of the quietest channel that holds the worst value. A vector has none."""
        assert self._values is not None
        _, expected = self._values
        axes = [axis for axis, size in enumerate(expected.shape) if size > 1]
        if len(axes) < 2:
            return None
        place = np.unravel_index(self._shares().argmax(), expected.shape)
        axis = min(axes, key=lambda axis: expected.take(place[axis], axis).max())
        return axis, int(place[axis])


def _channel_maxima(x: Array, axis: int) -> Array:
    """Return the largest value of each slice along an axis, and at least 0, in a shape that broadcasts to `x`."""
    others = tuple(other for other in range(x.ndim) if other != axis)
    return np.asarray(x.max(others, keepdims=True, initial=0))
