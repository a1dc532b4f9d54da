from ..graph import Shape
from .stream import Isa, Kernel

class Planar(Kernel):
    def __init__(
        self,
        isa: Isa,
        batch: int,
        in_channels: int,
        out_channels: int,
        in_pixels: int,
        size: Shape,
        strides: Shape,
        overlap: int,
    ) -> None: ...
