"""Matrix products of float64, int32 and int64."""

from math import prod

from .._kernels.reduce import TypedMatMul
from ..steps.builder import Builder
from ..steps.tensor import INT32, INT64, Tensor, broadcast_shape
from .typed import DOUBLE, TYPE_NAMES

MATMUL_TYPES = (DOUBLE, INT32, INT64)


def multiply_typed(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """Multiply tensors that fit and are not empty, as NumPy's `matmul` does."""
    a, b = builder.stored(a), builder.stored(b)
    if a.ndim == 1:
        y = multiply_typed(builder, a.broadcast((1, *a.shape)), b)
        return y.transpose([axis for axis in range(y.ndim) if axis != y.ndim - min(2, b.ndim)])
    if b.ndim == 1:
        return multiply_typed(builder, a, b.view((*b.shape, 1), (*b.strides, 1))).transpose(range(a.ndim - 1))
    stack = broadcast_shape(a.shape[:-2], b.shape[:-2])
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    y = builder.new(a.dtype, (*stack, rows, columns))
    if b.ndim == 2:
        matrices, rows = 1, prod(a.shape[:-1])
    else:
        matrices, a, b = prod(stack), a.broadcast((*stack, rows, depth)), b.broadcast((*stack, depth, columns))
    kernel = builder.descriptor(TypedMatMul, TYPE_NAMES[a.dtype], a.dtype.itemsize, matrices, rows, depth, columns)
    builder.step(kernel, y, builder.dense(a), builder.dense(b))
    return y
