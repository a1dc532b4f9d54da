"""Runs one kernel outside any model, with a cached descriptor."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from .._kernels.launch import cached, count_threads_with, execute
from .._kernels.stream import Kernel, current_isa
from ..graph import Array
from ..system.threads import thread_count

K = TypeVar("K", bound=Kernel)

Done: TypeAlias = tuple[Array, Kernel, tuple[Any, ...]]
"""What a function returns to `call`: its result, its kernel, and that kernel's operands after the result."""

count_threads_with(thread_count)


def descriptor(kind: Callable[..., K], *geometry: Any) -> K:
    kernel: K = cached((kind, current_isa(), *geometry))
    return kernel


def launch(kind: Callable[..., Kernel], geometry: tuple[Any, ...], threads: int | None, *operands: Any) -> Kernel:
    """Run `kind(isa, *geometry)` on arrays whose sizes the caller has checked, and return that descriptor."""
    kernel: Kernel = cached((kind, current_isa(), *geometry))
    execute(kernel, threads, operands)
    return kernel
