from ..graph import Shape
from .stream import Isa, Kernel

class Elementwise(Kernel):
    def __init__(
        self, isa: Isa, program: tuple[tuple[int, int, float, float], ...], shape: Shape, strides: tuple[Shape, ...]
    ) -> None: ...
