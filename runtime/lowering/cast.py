"""The casts that have kernels: to and from float16, and of the masks and positions of text models."""

from .._kernels.elementwise import CastLongs, Convert
from ..graph import DType
from ..steps.builder import Builder
from ..steps.tensor import BOOL, FLOAT, HALF, INT32, INT64, Tensor


def cast(builder: Builder, x: Tensor, dtype: DType) -> Tensor | None:
    """The result, if a kernel applies."""
    if 0 in x.shape:
        return None
    kernel: Convert | CastLongs
    if {x.dtype, dtype} == {FLOAT, HALF}:
        kernel = builder.descriptor(Convert, x.size, dtype == HALF)
    elif x.dtype == INT64 and dtype in (FLOAT, INT32, BOOL) and x.is_dense():
        kernel = builder.descriptor(CastLongs, x.size, dtype.kind)
    else:
        return None
    x, y = builder.dense(x), builder.new(dtype, x.shape)
    builder.step(kernel, y, x)
    return y
