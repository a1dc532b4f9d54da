from .stream import Isa, Kernel

class Extents(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class FitRange(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class PackActivations(Kernel):
    def __init__(
        self, isa: Isa, rows: int, count: int, words: int, is_signed: bool, already_quantized: bool, traits: int
    ) -> None: ...
