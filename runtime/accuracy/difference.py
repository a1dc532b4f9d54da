"""The largest difference between two tensors, with each channel on its own scale."""

from math import inf
from typing import Any

import numpy as np

from ..errors import show_shape
from ..files.containers import flattened, show_size
from ..graph import Array
from .channels import Channels, masked

LEAST_SCALE = 1e-3
"""Approximations of exp differ by about 1e-7 near zero, so a tensor of almost nothing is judged against this."""
LEAST_SHARE = 1e-3
"""A sum rounds by a share of its terms, so the loudest channel sets this much of the scale of the others."""


def is_measured(x: Array) -> bool:
    """Whether its values are amounts. Indices, counts, booleans and strings are right or wrong."""
    return x.dtype.kind == "f" or x.dtype in (np.int8, np.uint8)


class Difference:
    """`amount` is the largest difference in any channel, as a share of that channel's largest expected value.

    It is infinite for another shape, for NaN or infinity in other places, and for other indices, counts or booleans.
    """

    def __init__(self, found: Any, expected: Any) -> None:
        self.amount = inf
        self._channels: Channels | None = None
        self._fault = "has other values"
        if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)):
            self._compare_parts(found, expected)
        elif found.shape != expected.shape:
            self._fault = f"has the shape {show_shape(found.shape)}, not {show_shape(expected.shape)}"
        elif not is_measured(found) or expected.dtype.kind not in "biuf":
            if wrong := np.count_nonzero(found != expected):
                self._fault += f" in {wrong:,} of {found.size:,} places"
            else:
                self.amount = 0.0
        else:
            self._measure(found.astype(np.float64), expected.astype(np.float64))

    def _compare_parts(self, found: Any, expected: Any) -> None:
        """A sequence or a map is as far off as its worst part."""
        ours, theirs = flattened({"": found}), flattened({"": expected})
        if ours.keys() != theirs.keys():
            self._fault = f"is {show_size(found)}, not {show_size(expected)}"
        elif parts := [Difference(ours[name], theirs[name]) for name in ours]:
            vars(self).update(vars(max(parts, key=lambda part: part.amount)))
        else:
            self.amount = 0.0

    def _measure(self, found: Array, expected: Array) -> None:
        finite = np.isfinite(expected) & np.isfinite(found)
        if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
            self._fault = "has NaN or infinity in other places"
            return
        judged = finite & ~(masked(expected) & np.isclose(found, expected, rtol=1e-4))
        found, expected = np.where(judged, found, 0), np.where(judged, expected, 0)
        self._channels = channels = Channels([expected])
        gaps = np.abs(found - expected)
        self._shares = channels.rows(gaps).max(1, initial=0) / scales(channels)
        self.amount = float(self._shares.max(initial=0))

    def describe(self, tolerance: float) -> str:
        """What follows the tensor's name. It names the worst channel, and all that are over `tolerance`."""
        if not self.amount:
            blank = self._channels is not None and not self._channels.peaks.any()
            return "is equal, but holds no finite value other than 0: try another input" if blank else "is equal"
        if self._channels is None:
            return self._fault
        worst = self._channels.name([int(self._shares.argmax())])
        text = f"differs by {self.amount:.2g} of {f'the largest value in {worst}' if worst else 'its largest value'}"
        over = np.flatnonzero(self._shares > tolerance).tolist()
        return f"{text}; {self._channels.name(over)} are over the tolerance" if len(over) > 1 else text


def scales(channels: Channels) -> Array:
    return np.maximum(channels.peaks, max(channels.floor, channels.peaks.max(initial=0) * LEAST_SHARE, LEAST_SCALE))
