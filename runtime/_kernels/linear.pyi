from .stream import Isa, Kernel

class Coding(Kernel):
    def __init__(self, isa: Isa, count: int, to_codes: bool, is_signed: bool) -> None: ...

class RequantizeKernel(Kernel):
    def __init__(self, isa: Isa, count: int, grid: tuple[float, int, int]) -> None: ...

class Extents(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class FitGrid(Kernel):
    def __init__(self, isa: Isa, count: int) -> None: ...

class Cells(Kernel):
    def __init__(
        self, isa: Isa, rows: int, count: int, words: int, is_signed: bool, on_grid: bool, traits: int
    ) -> None: ...
