from .stream import Isa, Kernel

class GatherPacked(Kernel):
    def __init__(self, isa: Isa, count: int, table: tuple[object, ...], is_signed: bool, wide: bool) -> None: ...
