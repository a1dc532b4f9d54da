from .stream import Isa, Kernel

class GatherRows(Kernel):
    def __init__(self, isa: Isa, outer: int, size: int, count: int, row: int, wide: bool) -> None: ...
