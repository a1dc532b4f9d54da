from .stream import Isa, Kernel

class Coding(Kernel):
    def __init__(self, isa: Isa, count: int, to_codes: bool, is_signed: bool) -> None: ...

class RequantizeKernel(Kernel):
    def __init__(self, isa: Isa, count: int, parameters: tuple[float, int, int]) -> None: ...

class Extents(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class FitRange(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class PackActivations(Kernel):
    def __init__(
        self, isa: Isa, rows: int, count: int, words: int, is_signed: bool, already_quantized: bool, traits: int
    ) -> None: ...
