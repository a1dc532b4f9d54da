"""Casts of masks and positions, which would be the only NumPy step of most text encoders."""

from .._kernels.elementwise import CastLongs
from ..graph import DType
from ..steps.builder import Builder
from ..steps.tensor import BOOL, FLOAT, INT32, INT64, Tensor


def cast(builder: Builder, x: Tensor, dtype: DType) -> Tensor | None:
    """The result, if a kernel applies."""
    if x.dtype != INT64 or dtype not in (FLOAT, INT32, BOOL) or 0 in x.shape or not x.is_dense():
        return None
    y = builder.new(dtype, x.shape)
    builder.step(builder.descriptor(CastLongs, x.size, dtype.kind), y, x)
    return y
