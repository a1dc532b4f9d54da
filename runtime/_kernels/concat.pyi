from ..graph import Array, Shape
from .stream import Isa, Kernel

class Joining(Kernel):
    others: list[tuple[int, int]]

class Concat(Joining):
    def __init__(
        self,
        isa: Isa,
        itemsize: int,
        axis: int,
        shape: Shape,
        y_strides: Shape,
        inputs: tuple[tuple[int, int, Shape], ...],
    ) -> None: ...

class ConcatArrays(Joining):
    near: list[int]
    def __init__(self, isa: Isa, out: Array, arrays: tuple[Array, ...], axis: int) -> None: ...

def joined_length(arrays: tuple[object, ...], axis: int) -> int: ...
