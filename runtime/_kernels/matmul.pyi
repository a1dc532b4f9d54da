from ..graph import Shape
from .stream import Isa, Kernel

CLEAR_NOTHING: int
CLEAR_MASKED: int
CLEAR_NAN: int
ALL_KEYS: int
KEY_COUNTS: int
LAST_KEYS: int

class MatMul(Kernel):
    def __init__(
        self,
        isa: Isa,
        shape: Shape,
        strides: tuple[Shape, ...],
        depth: int,
        columns: int,
        width: int,
        b_strides: Shape | None,
        function: tuple[int, float, float],
        affine: tuple[float, float] | None,
        half: bool = False,
    ) -> None: ...

class PackedMatMul(MatMul):
    def __init__(
        self,
        isa: Isa,
        shape: Shape,
        strides: tuple[Shape, ...],
        depth: int,
        columns: int,
        storage: Shape,
        rounded: bool,
        function: tuple[int, float, float],
        affine: tuple[float, float] | None,
    ) -> None: ...

class ExpandPanels(Kernel):
    def __init__(self, isa: Isa, panels: int, depth: int, storage: Shape) -> None: ...

class RoundRows(Kernel):
    def __init__(self, isa: Isa, rows: int, depth: int, bits: int, block: int) -> None: ...

def packed_width(isa: Isa, rounded: bool) -> int: ...
def rounded_words(isa: Isa, depth: int, block: int) -> int: ...

class Recurrence(Kernel):
    def __init__(
        self,
        isa: Isa,
        sizes: Shape,
        width: int,
        reverse: bool,
        resets_product: bool,
        clip: float,
        functions: tuple[tuple[int, float, float], ...],
    ) -> None: ...

class Attention(Kernel):
    def __init__(
        self,
        isa: Isa,
        shape: Shape,
        strides: tuple[Shape, ...],
        sizes: Shape,
        window: Shape,
        scale: float,
        softcap: float,
        kinds: tuple[int, ...],
        clearing: int,
        lengths: int,
    ) -> None: ...
