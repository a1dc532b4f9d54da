from typing import Any

from ..graph import Shape
from .stream import Isa, Kernel

ZEROS: int
BORDER: int
REFLECTION: int
EDGES: int
CENTRES: int
PIXELS: int
FARTHEST: int

class ResampleRows(Kernel):
    def __init__(self, isa: Isa, rows: Any, row_elements: int) -> None: ...

class ResampleImage(ResampleRows):
    def __init__(self, isa: Isa, rows: Any, columns: Any) -> None: ...

class GridSample(Kernel):
    def __init__(self, isa: Isa, shape: Shape, points: int, taps: int, padding: int, unit: int) -> None: ...

class RoiAlign(Kernel):
    def __init__(self, isa: Isa, x_shape: Shape, y_shape: Shape, samples: int, scale: float, centred: bool) -> None: ...
