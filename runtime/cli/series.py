"""Makes feeds whose sizes follow the ranges in --shape from call to call."""

import argparse
import re
from collections.abc import Sequence

from ..errors import InputError
from ..graph import Array, ValueInfo
from . import inputs, random_inputs

_RANGE = re.compile(r"(\d{1,10}):(\d{1,10})(?::(\d{1,10}))?(?![^=]*=)")
"""A name may hold a colon too, but comes before an equals sign."""


def _range(match: re.Match[str]) -> tuple[int, int, int]:
    """Return the first size, the step and the number of sizes."""
    first, last, step = map(int, match.groups("1"))
    if last < first or not step:
        raise InputError(f"expected a range of sizes that rises, such as 5:32 or 320:960:32, got {match[0]}")
    return first, step, (last - first) // step + 1


class Series:
    """Each call takes the next size of every range. A range that has run out begins again."""

    def __init__(self, infos: Sequence[ValueInfo], options: argparse.Namespace) -> None:
        self._infos, self._shapes, self._calls = infos, options.shape, 0
        self._given = inputs.read_feed(infos, options)
        counts = [_range(match)[2] for text in options.shape for match in _RANGE.finditer(text)]
        self.new_sizes = max(counts, default=1) - 1
        """So many calls after the first have a size that is new."""
        self.first = self._make()

    def next(self) -> dict[str, Array]:
        self._calls += 1
        return self._make() if self.new_sizes else self.first

    def _make(self) -> dict[str, Array]:
        return random_inputs.fill_feed(
            self._infos, [_RANGE.sub(self._size, text) for text in self._shapes], self._given
        )

    def _size(self, match: re.Match[str]) -> str:
        first, step, count = _range(match)
        return str(first + self._calls % count * step)
