"""Memory for the weights of a large model, in huge pages. Faulting small pages in takes longer than the reading."""

import mmap
from weakref import finalize

import numpy as np

from ..errors import ignoring, pass_on
from ..graph import Array
from .memory import require

SLAB_BYTES = 32 << 20
LEAST_MODEL_BYTES = 16 << 20
"""A part-used huge page would be a large share of a smaller model."""
ARRAY_BYTES = range(128 << 10, 4 << 20)
"""NumPy itself asks for huge pages for a larger array."""


class Slabs:
    """Cuts arrays from large mappings. Each array gives its own pages back to the system when it dies.

    NumPy's allocator does not see these arrays, so they are not used under a `memory_limit`.
    """

    def __init__(self, model_bytes: int = 0, memory_limit: int | None = None) -> None:
        self._wanted = model_bytes >= LEAST_MODEL_BYTES and memory_limit is None and hasattr(mmap, "MADV_HUGEPAGE")
        # A call takes the open slab out and puts it back, so that threads need no lock.
        self._open: list[tuple[mmap.mmap, int]] = []

    def empty(self, nbytes: int) -> Array:
        if not self._wanted or nbytes not in ARRAY_BYTES:
            return np.empty(nbytes, np.uint8)
        require(nbytes, "weights", nbytes)
        size = nbytes + -nbytes % mmap.PAGESIZE
        try:
            slab, start = self._take(size)
        except OSError as error:
            pass_on(error)
            self._wanted = False
            return np.empty(nbytes, np.uint8)
        self._open.append((slab, start + size))
        array = np.frombuffer(slab, np.uint8, nbytes, start)
        finalize(array, _release, slab, start, size).atexit = False
        return array

    def _take(self, size: int) -> tuple[mmap.mmap, int]:
        with ignoring(IndexError):
            slab, start = self._open.pop()
            if start + size <= SLAB_BYTES:
                return slab, start
            _release(slab, start, SLAB_BYTES - start)
        slab = mmap.mmap(-1, SLAB_BYTES, flags=mmap.MAP_PRIVATE)
        slab.madvise(mmap.MADV_HUGEPAGE)
        return slab, 0


def _release(slab: mmap.mmap, start: int, size: int) -> None:
    with ignoring(OSError, ValueError):
        slab.madvise(mmap.MADV_DONTNEED, start, size)
        slab.madvise(mmap.MADV_NOHUGEPAGE, start, size)  # or the system would fill the hole again
