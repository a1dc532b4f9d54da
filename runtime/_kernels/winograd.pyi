from .chain import Stage
from .stream import Isa, Kernel

SLICED_BLOCK: int

class Winograd(Stage): ...

class WinogradWeights(Kernel):
    def __init__(self, isa: Isa, side: int, panels: int, count: int, itemsize: int) -> None: ...
