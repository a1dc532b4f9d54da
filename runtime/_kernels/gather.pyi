from ..graph import Shape
from .stream import Isa, Kernel

class Lookup(Kernel): ...

class GatherRows(Lookup):
    def __init__(self, isa: Isa, outer: int, size: int, count: int, row: int, wide: bool) -> None: ...

class GatherPacked(Lookup):
    def __init__(
        self, isa: Isa, size: int, count: int, depth: int, width: int, storage: Shape, is_signed: bool, wide: bool
    ) -> None: ...
