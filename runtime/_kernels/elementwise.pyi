from ..graph import Shape
from .stream import Isa, Kernel

NONE: int
CLAMP: int
GATE: int
LEAKY: int
AFFINE: int
HARD_SIGMOID: int
SIGMOID: int
TANH: int
GELU: int
GELU_TANH: int
SWISH: int
MISH: int
ELU: int
SOFTPLUS: int
ERF: int
EXP: int
SQUARE: int
SQRT: int
RECIPROCAL: int
LOG: int
ABS: int
SIGN: int
FLOOR: int
CEIL: int
ROUND: int
SIN: int
COS: int
ATAN: int
ADD: int
SUB: int
MUL: int
DIV: int
MAX: int
MIN: int
PRELU: int
OVERRIDE: int
LOAD: int
UNARY: int
BINARY: int
TYPED: int

def typed_operations(isa: Isa) -> set[str]: ...

class Elementwise(Kernel):
    def __init__(
        self,
        isa: Isa,
        program: tuple[tuple[int, int | str, float, float], ...],
        shape: Shape,
        strides: tuple[Shape, ...],
    ) -> None: ...

class Convert(Kernel):
    def __init__(self, isa: Isa, count: int, narrows: bool) -> None: ...

def has_float16(isa: Isa) -> bool: ...
