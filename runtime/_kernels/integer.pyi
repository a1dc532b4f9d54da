from .chain import Stage
from .stream import Isa, Kernel

WEIGHTS_PAIRED: int
WEIGHTS_NARROW: int

def weight_order(isa: Isa) -> tuple[int, bool]: ...
def tile_shape(isa: Isa, traits: int = 0) -> tuple[int, int, int]: ...

class IntegerConv(Stage): ...
class MaxOfCodes(Stage): ...

class MeanOfCodes(Kernel):
    def __init__(self, isa: Isa, batch: int, pixels: int, channels: int, scale: float, zero: int) -> None: ...

class IntegerMatMul(Kernel):
    def __init__(
        self,
        isa: Isa,
        shape: tuple[int, ...],
        strides: tuple[tuple[int, ...], ...],
        depth: int,
        columns: int,
        width: int,
        is_signed: bool,
        traits: int,
        function: tuple[int, float, float],
        affine: tuple[float, float] | None,
    ) -> None: ...
