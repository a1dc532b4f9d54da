from .chain import Stage
from .stream import Isa, Kernel

def tile_shape(isa: Isa, paired: bool = False) -> tuple[int, int, int]: ...
def tile_speed(isa: Isa) -> float: ...

class IntegerConv(Stage): ...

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
        paired: bool,
        function: tuple[int, float, float],
        affine: tuple[float, float] | None,
    ) -> None: ...
