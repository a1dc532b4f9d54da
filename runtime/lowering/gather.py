"""Rows of a dense table, by index."""

from math import prod

from .._kernels.gather import GatherRows
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor


def gather_rows(builder: Builder, x: Tensor, indices: Tensor, axis: int, shape: Shape) -> Tensor:
    y = builder.new(x.dtype, shape)
    outer, row = prod(x.shape[:axis]), prod(x.shape[axis + 1 :]) * x.dtype.itemsize
    kernel = builder.descriptor(GatherRows, outer, x.shape[axis], indices.size, row, indices.dtype.itemsize == 8)
    builder.step(kernel, y, x, builder.dense(indices))
    return y
