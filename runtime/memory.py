"""The memory planner: gives each buffer of a plan an offset in the arena, from the steps that it lives through."""

from bisect import bisect
from collections.abc import Mapping, Sequence

from ._kernels.stream import GUARD_BYTES
from .tensor import ARENA, Buffer
from .weights import ALIGNMENT

HOLES_TRIED = 64
"""Keeps planning linear in a graph that leaves very many holes."""


class FreeList:
    """The holes in an arena that grows as needed."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        holes = self._holes
        best, room = -1, 0
        for index, (start, stop) in enumerate(holes[:HOLES_TRIED]):
            if stop - start >= nbytes and (best < 0 or stop - start < room):
                best, room = index, stop - start
        if best < 0:
            start = holes.pop()[0] if holes and holes[-1][1] == self.size else self.size
            self.size = max(self.size, start + nbytes)
            return start
        start, stop = holes[best]
        holes[best : best + 1] = [(start + nbytes, stop)] if room > nbytes else []
        return start

    def give(self, start: int, nbytes: int) -> None:
        holes, stop = self._holes, start + nbytes
        index = bisect(holes, (start, stop))
        if index < len(holes) and holes[index][0] == stop:
            stop = holes.pop(index)[1]
        if index and holes[index - 1][1] == start:
            holes[index - 1] = (holes[index - 1][0], stop)
        else:
            holes.insert(index, (start, stop))


def assign_offsets(buffers: Sequence[Buffer], in_place: Mapping[Buffer, Sequence[Buffer]]) -> int:
    """Set the offset of each buffer in the arena, and return the arena's size."""
    used = [buffer for buffer in buffers if buffer.slot == ARENA and buffer.first >= 0 and buffer.nbytes]
    # At one step, births come before deaths: an output may lie on an input only where the kernel allows it.
    events = sorted(
        [(2 * buffer.first, index) for index, buffer in enumerate(used)]
        + [(2 * buffer.last + 1, index) for index, buffer in enumerate(used)]
    )
    free, inherited = FreeList(), set()
    for time, index in events:
        buffer = used[index]
        nbytes = buffer.nbytes + -buffer.nbytes % ALIGNMENT + GUARD_BYTES
        if time & 1:
            if buffer not in inherited:
                free.give(buffer.offset, nbytes)
            continue
        for donor in in_place.get(buffer, ()):
            if donor.slot == ARENA and donor.first < donor.last == buffer.first and donor not in inherited:
                inherited.add(donor)
                buffer.offset = donor.offset
                break
        else:
            buffer.offset = free.take(nbytes)
    return free.size
