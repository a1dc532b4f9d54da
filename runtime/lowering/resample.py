"""Images that are read at other places than their pixels: along an axis by tables, or at the points of a grid."""

from math import prod

from .._kernels import resample as kernels
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, channels_last

_PADDINGS = {"zeros": kernels.ZEROS, "border": kernels.BORDER, "reflection": kernels.REFLECTION}


def resample(builder: Builder, x: Tensor, order: Shape, axis: int, *tables: Tensor) -> Tensor:
    """`x` is dense in `order`, as the result will be. The tables are each output's indices, weights and offset."""
    size, taps = tables[0].shape
    y = builder.new(FLOAT, (*x.shape[:axis], size, *x.shape[axis + 1 :]), order)
    inner = prod([x.shape[other] for other in order[order.index(axis) + 1 :]])
    kernel = builder.descriptor(kernels.Resample, x.size // (inner * x.shape[axis]), x.shape[axis], size, inner, taps)
    builder.step(kernel, y, x, *tables)
    return y


def sample_grid(builder: Builder, x: Tensor, grid: Tensor, nearest: bool, padding: str, aligned: bool) -> Tensor:
    x, grid = builder.dense(x, channels_last(4)), builder.dense(grid)
    y = builder.new(FLOAT, x.shape[:2] + grid.shape[1:3], channels_last(4))
    kernel = builder.descriptor(kernels.GridSample, x.shape, prod(y.shape[2:]), nearest, _PADDINGS[padding], aligned)
    builder.step(kernel, y, x, grid)
    return y
