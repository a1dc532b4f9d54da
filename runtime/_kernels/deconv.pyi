from ..graph import Shape
from .stream import Isa, Kernel

class Planar(Kernel):
    def __init__(self, isa: Isa, batch: int, taken: int, given: int, size: Shape, kernel: Shape) -> None: ...
