"""How many threads a stream gets."""

import os
from operator import index

from .errors import InputError


def default_threads() -> tuple[int, str]:
    """The count to use where the caller gives none, and the reason for it."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)), "the affinity mask"
    return os.cpu_count() or 1, "the number of CPUs"


def thread_count(threads: int | None) -> int:
    """Check a `threads` argument, and return the count that it stands for."""
    if threads is None:
        return default_threads()[0]
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads must be a whole number, 1 or more, or None, but is {threads!r}")
    return index(threads)
