from collections.abc import Callable
from typing import Any

from ..graph import Array
from .stream import Kernel

CACHE_ROOM: int

def count_threads_with(function: Callable[[Any], int]) -> None: ...
def cached(key: tuple[Any, ...], room: int = 1) -> Any: ...
def execute(kernel: Kernel, threads: int | None, operands: tuple[Any, ...]) -> None: ...
def call(
    function: Callable[..., tuple[Array, Kernel, tuple[Any, ...]]],
    inputs: tuple[Any, ...],
    options: tuple[Any, ...],
    out: Array | None,
    threads: int | None,
) -> Array: ...
