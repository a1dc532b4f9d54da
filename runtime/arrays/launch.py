"""Runs one kernel outside any model, with a cached descriptor."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar, cast

from .._kernels.launch import execute
from .._kernels.stream import Kernel, current_isa
from ..graph import Array

K = TypeVar("K", bound=Kernel)

Done: TypeAlias = tuple[Array, Kernel, tuple[Any, ...]]
"""What a function returns to `call`: its result, its kernel, and that kernel's operands after the result."""

DESCRIPTORS = 512
"""How many are kept. With its key, each takes less than a kilobyte."""


@lru_cache(DESCRIPTORS)
def _cached(kind: Callable[..., Kernel], *arguments: Any) -> Kernel:
    return kind(*arguments)


def descriptor(kind: Callable[..., K], *geometry: Any) -> K:
    return cast(K, _cached(kind, current_isa(), *geometry))


def launch(kind: Callable[..., Kernel], geometry: tuple[Any, ...], threads: int | None, *operands: Any) -> Kernel:
    """Run `kind(isa, *geometry)` on arrays whose sizes the caller has checked, and return that descriptor."""
    kernel = descriptor(kind, *geometry)
    execute(kernel, threads, operands)
    return kernel
