from typing import Any

from ..graph import Shape
from .stream import Isa, Kernel

SMALL_CACHE: int
MOST_SHARERS: int
FLOAT32: int
FLOAT16: int
INT8: int
INT32: int

def usable_cache(share: int, threads: int) -> int: ...
def byte_cost(threads: int) -> float: ...
def miss_rate(nbytes: float, cache: float) -> float: ...

class Stage: ...

class Chain(Kernel):
    strips: int
    overhead: float
    def __init__(
        self,
        isa: Isa,
        threads: int,
        batch: int,
        links: tuple[tuple[Shape, int, tuple[tuple[type[Stage], Any, tuple[float, ...]], ...], int], ...],
        destination: Shape | None,
        cost: float,
        flops: float,
    ) -> None: ...
