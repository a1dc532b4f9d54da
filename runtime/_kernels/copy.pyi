from ..graph import Shape
from .stream import Isa, Kernel

class Copy(Kernel):
    def __init__(self, isa: Isa, itemsize: int, shape: Shape, y_strides: Shape, x_strides: Shape) -> None: ...
