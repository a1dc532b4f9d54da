from ..graph import Shape
from .stream import GemmConfig, Isa, Kernel

CLEAR_NOTHING: int
CLEAR_MASKED: int
CLEAR_NAN: int
ALL_KEYS: int
KEY_COUNTS: int
LAST_KEYS: int
CELL_SOFTSIGN: int
CELL_SCALED_TANH: int
CELL_THRESHOLDED_RELU: int

class MatMul(Kernel):
    def __init__(
        self,
        isa: Isa,
        config: GemmConfig,
        shape: Shape,
        strides: tuple[Shape, ...],
        b: tuple[object, ...],
        a_is_signed: bool,
        function: tuple[int, float, float],
        affine: tuple[float, float] | None,
    ) -> None: ...

class PackActivations(Kernel):
    def __init__(
        self,
        isa: Isa,
        config: GemmConfig,
        rows: int,
        depth: int,
        block: int,
        b_bits: int,
        is_signed: bool,
        already_quantized: bool,
    ) -> None: ...

class UnpackPanels(Kernel):
    def __init__(self, isa: Isa, b: tuple[object, ...]) -> None: ...

class Recurrence(Kernel):
    def __init__(self, isa: Isa, config: GemmConfig, sizes: Shape, r: tuple[object, ...], cell: object) -> None: ...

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

class BlockedAttention(Attention):
    def __init__(self, isa: Isa, *geometry: object) -> None: ...

class DecodeAttention(Attention):
    def __init__(self, isa: Isa, half: bool, *geometry: object) -> None: ...
