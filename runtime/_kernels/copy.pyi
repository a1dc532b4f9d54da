from ..graph import Shape
from .stream import Isa, Kernel

class Copy(Kernel):
    def __init__(self, isa: Isa, itemsize: int, shape: Shape, y_strides: Shape, x_strides: Shape) -> None: ...

PAD_CONSTANT: int
PAD_REFLECT: int
PAD_EDGE: int
PAD_WRAP: int

class Pad(Kernel):
    def __init__(self, isa: Isa, itemsize: int, axes: tuple[tuple[int, int, int, int], ...], mode: int) -> None: ...

GATHER: int
SCATTER: int
SCATTER_ADD: int
SCATTER_MUL: int
SCATTER_MAX: int
SCATTER_MIN: int

class IndexedCopy(Kernel):
    def __init__(
        self,
        isa: Isa,
        operation: int,
        itemsize: int,
        shape: Shape,
        strides: tuple[Shape, Shape, Shape],
        coordinates: tuple[tuple[int, int], ...],
        coordinate_stride: int,
        wide: bool,
    ) -> None: ...

class MaskedScatter(Kernel):
    def __init__(self, isa: Isa, itemsize: int, size: int, source_rows: int, row_size: int) -> None: ...

class RangeReduction(Kernel):
    def __init__(self, isa: Isa, reduction: str, rows: int, width: int, length: int) -> None: ...
