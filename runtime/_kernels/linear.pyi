from .stream import Isa, Kernel

class Extents(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class FitRange(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...
