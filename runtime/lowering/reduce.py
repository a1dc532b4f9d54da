"""Reductions, and the kernels that map whole rows: softmax and normalization."""

from collections.abc import Sequence
from math import prod
from typing import Any

from .._kernels import reduce as kernels
from .._kernels.reduce import REDUCE_MAX as REDUCE_MAX
from .._kernels.reduce import REDUCE_MIN as REDUCE_MIN
from .._kernels.reduce import REDUCE_PRODUCT as REDUCE_PRODUCT
from .._kernels.reduce import REDUCE_SIZES as REDUCE_SIZES
from .._kernels.reduce import REDUCE_SQUARES as REDUCE_SQUARES
from .._kernels.reduce import REDUCE_SUM as REDUCE_SUM
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, bucketed
from .elementwise import apply, combine
from .functions import ADD, AFFINE, MUL, RECIPROCAL, SQRT, SUB, Activation


def reduced_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def reduced(
    builder: Builder,
    kind: int,
    x: Tensor,
    axes: Sequence[int],
    mean: bool = False,
    centre: Tensor | None = None,
    root: bool = False,
) -> Tensor:
    """Reduce a float32 tensor that is not empty. The axes stay, at size 1. `centre` broadcasts to the result.

    With `root`, a sum of squares becomes a length, which is right even where the squares leave float32's range.
    """
    x = builder.stored(x)
    if min([stride for size, stride in zip(x.shape, x.strides, strict=True) if size != 1], default=1) != 1:
        x = builder.dense(x, x.order())
    order = x.order()
    long = [axis for axis in order if axis in axes and x.shape[axis] > 1]
    count = prod([x.shape[axis] for axis in long])
    results = prod(reduced_shape(x.shape, axes))
    is_large = len(long) > 1 and bucketed(count) >= max(256, (1 << 15) / results)
    if is_large and (x.strides[long[-1]] > 1 or results < 8):
        # Threads share out results, so the outermost axis waits for a second step: each then reads its own part.
        x = reduced(builder, kind, x, long[1:], centre=centre, root=root)
        kind, centre = kind if root or kind >= REDUCE_PRODUCT else REDUCE_SUM, None
    y = builder.new(FLOAT, reduced_shape(x.shape, axes), order)
    if centre is not None:
        centre = builder.dense(builder.stored(centre).broadcast(y.shape), order)
    kernel = builder.descriptor(
        kernels.Reduce, kind, count if mean else 1, root, x.shape, y.shape, y.strides, x.strides
    )
    builder.step(kernel, y, x, centre)
    return y


def _as_rows(builder: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, tuple[int, Shape, Any]]:
    """Return a result and an input in which `axes` make dense rows, and the geometry of a kernel that maps them.

    The other axes keep their order in memory.
    """
    order = (*[axis for axis in x.order() if axis not in axes], *axes)
    if not x.transpose(axes).is_dense() or min(x.strides, default=0) < 0:
        x = builder.dense(x, order)
    y = builder.new(FLOAT, x.shape, order)
    if x.is_dense(order):
        y.strides = x.strides
    return y, x, (prod([x.shape[axis] for axis in axes]), reduced_shape(x.shape, axes), (y.strides, x.strides))


def softmax(builder: Builder, x: Tensor, axes: Shape, logarithm: bool) -> Tensor:
    y, x, rows = _as_rows(builder, x, axes)
    builder.step(builder.descriptor(kernels.Softmax, logarithm, *rows), y, x, in_place=True)
    return y


def normalize(
    builder: Builder, x: Tensor, axes: Shape, epsilon: float, centred: bool, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias. Unless `centred`, the mean counts as 0."""
    if any(axis not in axes and stride == 1 and x.shape[axis] >= 16 for axis, stride in enumerate(x.strides)):
        # The innermost axis is kept: reductions across it spare a transposition there and another back.
        mean = reduced(builder, REDUCE_SUM, x, axes, mean=True) if centred else None
        variance = reduced(builder, REDUCE_SQUARES, x, axes, mean=True, centre=mean)
        y = x if mean is None else combine(builder, SUB, x, mean)
        y = combine(builder, MUL, y, inverse_deviation(builder, variance, epsilon))
    else:
        y, x, rows = _as_rows(builder, x, axes)
        scale_row = _as_row(scale, x.shape, axes)
        bias_row = _as_row(bias, x.shape, axes) if scale is None or scale_row else None
        kernel = builder.descriptor(kernels.Normalize, centred, epsilon, *rows)
        builder.step(kernel, y, x, scale_row, bias_row, in_place=True)
        scale, bias = None if scale_row else scale, None if bias_row else bias
    y = y if scale is None else combine(builder, MUL, y, scale)
    return y if bias is None else combine(builder, ADD, y, bias)


def inverse_deviation(builder: Builder, variance: Tensor, epsilon: float) -> Tensor:
    for function in Activation(AFFINE, 1.0, epsilon), Activation(SQRT), Activation(RECIPROCAL):
        variance = apply(builder, variance, function)
    return variance


def _as_row(x: Tensor | None, shape: Shape, axes: Sequence[int]) -> Tensor | None:
    """`x` if it broadcasts to `shape` by repeating one dense row over `axes`."""
    row = tuple([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return x if x is not None and (1,) * (len(shape) - x.ndim) + x.shape == row and x.is_dense() else None
