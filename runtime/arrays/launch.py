"""Runs one kernel outside any model, with a cached descriptor, on a stream that is kept for the next call."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._kernels.stream import Kernel, Stream, current_isa
from ..threads import thread_count

DESCRIPTORS = 512
"""How many are kept. With its key, each takes less than a kilobyte."""

# A call takes a stream out and puts it back. That needs no lock, so it is safe in a signal handler or after a fork.
_idle: dict[int | None, list[Stream]] = {}


@lru_cache(DESCRIPTORS)
def descriptor(kind: Callable[..., Kernel], *arguments: Any) -> Kernel:
    return kind(*arguments)


def execute(kernel: Kernel, threads: int | None, *operands: Any) -> None:
    if threads is not None and (type(threads) is not int or threads < 1):
        threads = thread_count(threads)
    try:
        stream = _idle[threads].pop()
    except LookupError:
        stream = Stream(thread_count(threads))
        _idle.setdefault(threads, [])
    try:
        stream.execute(kernel, *operands)
    finally:
        if stream.arena_bytes > 1 << 20:
            stream.resize(0)
        _idle[threads].append(stream)


def launch(kind: Callable[..., Kernel], geometry: tuple[Any, ...], threads: int | None, *operands: Any) -> None:
    """Run `kind(isa, *geometry)` on arrays whose sizes the caller has checked."""
    execute(descriptor(kind, current_isa(), *geometry), threads, *operands)
