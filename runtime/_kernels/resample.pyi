from .stream import Isa, Kernel

class Resample(Kernel):
    def __init__(self, isa: Isa, outer: int, length: int, size: int, inner: int, taps: int) -> None: ...
