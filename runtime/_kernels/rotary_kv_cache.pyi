from ..graph import Shape
from .stream import Isa, Kernel

AT_ZERO: int
FIRST_POSITIONS: int
LAST_POSITIONS: int

class Rotate(Kernel):
    def __init__(
        self, isa: Isa, shape: Shape, strides: tuple[Shape, ...], sizes: Shape, interleaved: bool, starts: int
    ) -> None: ...

class WriteCache(Kernel):
    def __init__(
        self,
        isa: Isa,
        shape: Shape,
        strides: tuple[Shape, ...],
        sizes: Shape,
        appends: bool,
        circular: bool,
        in_place: bool,
        starts: int,
    ) -> None: ...
