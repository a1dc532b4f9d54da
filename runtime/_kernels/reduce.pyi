from ..graph import Shape
from .stream import Isa, Kernel

REDUCE_SUM: int
REDUCE_SQUARES: int
REDUCE_SIZES: int
REDUCE_PRODUCT: int
REDUCE_MAX: int
REDUCE_MIN: int

class Reduce(Kernel):
    def __init__(
        self,
        isa: Isa,
        kind: int,
        divisor: float,
        root: bool,
        shape: Shape,
        y_shape: Shape,
        y_strides: Shape,
        x_strides: Shape,
    ) -> None: ...

class Softmax(Kernel):
    def __init__(self, isa: Isa, logarithm: bool, count: int, shape: Shape, strides: tuple[Shape, ...]) -> None: ...

class Normalize(Kernel):
    def __init__(
        self, isa: Isa, centred: bool, epsilon: float, count: int, shape: Shape, strides: tuple[Shape, ...]
    ) -> None: ...

class AlongAxis(Kernel):
    def __init__(self, isa: Isa, itemsize: int, outer: int, count: int, inner: int) -> None: ...

class Scan(AlongAxis):
    def __init__(self, isa: Isa, operation: str, cumulative: bool, reverse: bool, *geometry: int) -> None: ...

class ArgExtreme(AlongAxis):
    def __init__(self, isa: Isa, operation: str, last: bool, *geometry: int) -> None: ...

class TypedMatMul(Kernel):
    def __init__(
        self, isa: Isa, dtype: str, itemsize: int, matrices: int, rows: int, depth: int, columns: int
    ) -> None: ...

LARGEST_RADIX: int

class Fourier(Kernel):
    def __init__(
        self,
        isa: Isa,
        length: int,
        inverse: bool,
        is_half: bool,
        shape: Shape,
        strides: tuple[Shape, Shape],
        y_signal: Shape,
        x_signal: Shape,
    ) -> None: ...
