from ..graph import Shape
from .chain import Stage
from .stream import Isa, Kernel

WINDOW_WEIGHTED: int
WINDOW_SUM: int
WINDOW_MAX: int

class GemmConv(Stage): ...
class Depthwise(Stage): ...
class Spread(Stage): ...

class Planar(Kernel):
    def __init__(self, isa: Isa, batch: int, taken: int, given: int, size: Shape, kernel: Shape) -> None: ...
