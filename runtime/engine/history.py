"""Learns which sizes and values vary from one run of a segment to the next, and lists its symbolic plans.

The first plan of a segment has plain sizes, so a model that keeps one shape pays nothing for all this. From the second
on, whatever has been seen to vary is a symbol. Sizes 0 and 1 never are, since almost every choice depends on them.
Equal sizes on the same axis of several inputs share a symbol: a decoder's sixty caches have one length.
"""

from typing import Any

import numpy as np

from .. import limits
from .._kernels.planning import Tape, footprint
from ..cache import ARRAY_BYTES, Key
from ..graph import Array
from ..records import NamedTuple
from ..steps.tensor import Buffer, Tensor, dense_strides, known, known_sizes

MOST_SYMBOLIC_PLANS = 64
FIRST_CREDIT, MOST_CREDIT = 5, 24
"""A recording takes up to three times as long as plain planning, so it costs a credit. A replay earns two."""
FIRST_PAUSE = 4
"""Without credit, so many plannings are plain before the next is recorded. Each further pause is twice as long."""


class Pattern(NamedTuple):
    """The arrays that a segment is handed, with symbols for all that varies."""

    facts: list[Any]
    """All the sizes, with symbol n as ~n; then the bytes of each array that counts by value, or None for a symbol."""
    inputs: list[Any]
    """The symbols' values."""


class History:
    """What has been seen of one segment, at one combination of types and ranks."""

    def __init__(self, by_value: tuple[bool, ...], arrays: list[Array]) -> None:
        self._axes = [(array.ndim, axis) for array in arrays for axis in range(array.ndim)]
        self._first = {slot: arrays[slot].copy() for slot, keyed in enumerate(by_value) if keyed}
        self._first_facts = self._facts(arrays)
        self._sizes: list[int] = []
        """The positions of the facts that vary."""
        self._values: dict[int, Any] = {}
        """The slots whose value varies, each with a mask of the elements that do."""
        self._credit, self._pause = FIRST_CREDIT, FIRST_PAUSE
        self.symbolic_plans: list[Key] = []
        """The keys of its symbolic plans in the cache. The one that served last comes first."""
        self.nbytes = (
            4 * footprint(self._first_facts) + ARRAY_BYTES * (4 + 2 * len(self._first)) + 64 * MOST_SYMBOLIC_PLANS
        )
        """The history never grows beyond so many bytes."""

    def _facts(self, arrays: list[Array]) -> list[Any]:
        return [size for array in arrays for size in array.shape] + [arrays[slot].tobytes() for slot in self._first]

    def pattern(self, arrays: list[Array]) -> Pattern:
        facts = self._facts(arrays)
        symbols: dict[tuple[Any, int], int] = {}
        for index in self._sizes:
            if facts[index] > 1:
                facts[index] = ~symbols.setdefault((self._axes[index], facts[index]), len(symbols))
        inputs: list[Any] = [size for _, size in symbols]
        for index, slot in enumerate(self._first if self._values else (), len(self._axes)):
            if slot in self._values:
                facts[index] = None
                inputs.append(arrays[slot].copy())
        return Pattern(facts, inputs)

    def worth_trying(self) -> list[Key]:
        """Return the symbolic plans to replay. In a pause they are tried only after 1, 2, 4 and so on misses."""
        return self.symbolic_plans if self._credit >= 0 or (-self._credit).bit_count() == 1 else []

    def served(self, position: int) -> None:
        self.symbolic_plans.insert(0, self.symbolic_plans.pop(position))
        self._credit, self._pause = min(max(self._credit, 0) + 2, MOST_CREDIT), FIRST_PAUSE

    def add(self, key: Key) -> None:
        self.symbolic_plans = [key, *self.symbolic_plans[: MOST_SYMBOLIC_PLANS - 1]]

    def learn(self, arrays: list[Array]) -> bool:
        """Note what varies in arrays that no symbolic plan fits, and return whether to record their planning."""
        pairs = zip(self._facts(arrays)[: len(self._axes)], self._first_facts, strict=False)
        self._sizes = sorted({*self._sizes, *[index for index, (size, first) in enumerate(pairs) if size != first]})
        for slot, first in self._first.items():
            if (arrays[slot].shape, arrays[slot].tobytes()) != (first.shape, first.tobytes()):
                changed = arrays[slot] != first if arrays[slot].shape == first.shape else True
                self._values[slot] = self._values.get(slot, False) | changed
        if not (self._sizes or self._values):
            return False
        self._credit -= 1
        if self._credit < -self._pause:
            self._credit, self._pause = 0, 2 * self._pause
        return self._credit >= 0

    def tensors(self, arrays: list[Array], pattern: Pattern, tape: Tape) -> list[Tensor]:
        """Return the arrays as a planning sees them, with the pattern's symbols as the next inputs of the tape."""
        symbols = [tape.input(value) for value in pattern.inputs]
        sizes = (symbols[~fact] if fact < 0 else fact for fact in pattern.facts)
        values = iter(symbols[len(symbols) - len(self._values) :])
        tensors = []
        for slot, array in enumerate(arrays):
            shape = tuple([next(sizes) for _ in array.shape])
            if symbols and slot in self._values:
                tensors.append(_known(array, known(next(values), shape=shape), self._values[slot]))
            elif slot in self._first:
                tensors.append(known(array.copy()))
            else:
                tensors.append(Tensor(array.dtype, shape, dense_strides(shape)))
                tensors[-1].buffer = Buffer(tensors[-1].size * array.itemsize, slot)
        return tensors

    def plain(self, arrays: list[Array]) -> Pattern:
        return Pattern(self._facts(arrays), [])


def _known(array: Array, whole: Tensor, varying: Any) -> Tensor:
    """In a shape that comes from an earlier segment, the sizes that have never changed are plain numbers."""
    if array.dtype.kind != "i" or array.size > limits.RANK or np.all(varying):
        return whole
    pairs = zip(whole.tolist(), varying.flat, strict=True)
    sizes = np.array([size if changes else int(size) for size, changes in pairs], object)
    return known_sizes(array.dtype, sizes.reshape(array.shape))
