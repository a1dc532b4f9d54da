from typing import Any

from .chain import Stage
from .stream import Isa, Kernel

COMBINE_ASSIGN: int
COMBINE_ADD: int
COMBINE_MULTIPLY: int
COMBINE_DIVIDE: int
INT8_OFFSET: int
QUANTIZE: int
DEQUANTIZE: int
REQUANTIZE: int
LOOK_UP: int
NARROW: int
WIDEN: int

class Load(Stage): ...
class Map(Stage): ...
class Store(Stage): ...
class ConvertStage(Stage): ...
class Int8Arithmetic(Stage): ...

class ConvertStep(Kernel):
    def __init__(self, isa: Isa, spec: Any, count: int) -> None: ...
