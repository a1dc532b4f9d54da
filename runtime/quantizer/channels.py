"""The channels of a tensor, and the scale on which each is judged.

One tensor often holds unlike things: a detector gives rows of pixel coordinates and rows of scores from 0 to 1. On the
scale of the whole, the scores could be anything.
"""

from collections.abc import Sequence
from itertools import groupby, zip_longest

import numpy as np

from ..graph import Array, Shape

GAP = 10
"""Along an axis that holds unlike things, some channels are this many times as large as the next smaller one."""
MASKED = -9000
"""A mask adds -10,000 or less to the scores that it hides."""
_LISTED = 6


class Channels:
    """The channels of one tensor, from its values on one or more inputs. What is not finite is left out."""

    def __init__(self, values: Sequence[Array]) -> None:
        shape = values[0].shape
        self.axis: int | None = None
        """None where the tensor is one channel."""
        if shape and all(x.ndim == len(shape) for x in values):
            usual = _usual_axis(shape)
            if usual == len(shape) - 2 and all(map(_are_distributions, values)):
                usual = None
            axes = dict.fromkeys([usual, *range(len(shape))])
            self.axis = next((axis for axis in axes if _has_gap(_peaks(values, axis))), usual)
        self.peaks = _peaks(values, self.axis)
        """Each channel's largest magnitude."""
        self.noun = "row" if self.axis == len(shape) - 2 else "column" if self.axis == len(shape) - 1 else "channel"

    @property
    def floor(self) -> float:
        """The least scale of any channel, so that a silent one raises no alarm.

        It is a tenth of the largest. But channels that stay within 1 may be scores beside coordinates, so the
        strongest of them is judged on its own scale too, unless it is next to nothing.
        """
        largest, fraction = self.peaks.max(initial=0), self.peaks[self.peaks <= 1].max(initial=0)
        return float(min(largest / 10, max(fraction / 2, 0.01, largest * 1e-5)))

    def rows(self, x: Array) -> Array:
        """As [channel, value]."""
        return _rows(x, self.axis)

    def name(self, indices: Sequence[int]) -> str:
        """Such as "rows 0, 4 to 83" for rising indices. It is empty for a tensor of one channel."""
        if len(self.peaks) < 2:
            return ""
        runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
        parts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        more = f" and {sum(map(len, runs[_LISTED:])):,} more" if len(runs) > _LISTED else ""
        return f"{self.noun}{'s' * (len(indices) > 1)} {', '.join(parts[:_LISTED])}{more}"


def masked(x: Array) -> Array:
    """The places that a mask hides: all alike, and far below the others. They say nothing about a channel's scale."""
    x = np.where(np.isfinite(x), x, 0).astype(np.float64)
    hidden, scores = x < MASKED, -MASKED / GAP
    alike = hidden.any() and np.ptp(x[hidden]) < 2 * scores
    return np.asarray(hidden & (alike and 0 < np.abs(x[~hidden]).max(initial=0) < scores))


def pooled(parts: Sequence[Array]) -> Array:
    """One number a channel from each input, as [channel, input]. An input that has fewer channels gives zeros."""
    return np.array(list(zip_longest(*parts, fillvalue=0)), np.float64).reshape(-1, len(parts))


def _rows(x: Array, axis: int | None) -> Array:
    if axis is None:
        return x.reshape(1, -1)
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], x.size // max(x.shape[axis], 1))


def _peaks(values: Sequence[Array], axis: int | None) -> Array:
    magnitudes = (np.abs(_rows(x, axis), dtype=np.float64) for x in values)
    return np.asarray(pooled([x.max(1, initial=0, where=np.isfinite(x)) for x in magnitudes]).max(1))


def _usual_axis(shape: Shape) -> int | None:
    """The channels of an image, in either layout, or the shorter side of a table."""
    if len(shape) < 2:
        return None
    rows, columns = shape[-2:]
    if len(shape) > 3:
        return len(shape) - 1 if 1 < columns <= rows / 4 else 1
    return len(shape) - 1 if columns < rows else len(shape) - 2


def _are_distributions(x: Array) -> bool:
    """Rows that each sum to 1 are like things, such as the steps of a recogniser."""
    return bool(x.min(initial=0) >= 0 and (np.abs(x.sum(-1, np.float64) - 1) < 1e-3).all())


def _has_gap(peaks: Array) -> bool:
    """Zeros are padding, and among fractions a gap is only a sharp softmax."""
    rising = np.sort(peaks[peaks > 0])
    return bool(((rising[1:] > 2) & (rising[1:] / GAP > rising[:-1])).any())
