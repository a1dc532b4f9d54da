from .stream import Isa, Kernel

class Resample(Kernel):
    def __init__(self, isa: Isa, outer: int, length: int, size: int, inner: int, taps: int) -> None: ...

ZEROS: int
BORDER: int
REFLECTION: int

class GridSample(Kernel):
    def __init__(
        self, isa: Isa, shape: tuple[int, ...], points: int, nearest: bool, padding: int, aligned: bool
    ) -> None: ...
