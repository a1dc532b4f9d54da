"""Reductions, and the kernels that map whole rows: softmax and normalization."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from .._kernels import reduce as kernels
from .._kernels.reduce import REDUCE_MAX as REDUCE_MAX
from .._kernels.reduce import REDUCE_MIN as REDUCE_MIN
from .._kernels.reduce import REDUCE_PRODUCT as REDUCE_PRODUCT
from .._kernels.reduce import REDUCE_SIZES as REDUCE_SIZES
from .._kernels.reduce import REDUCE_SQUARES as REDUCE_SQUARES
from .._kernels.reduce import REDUCE_SUM as REDUCE_SUM
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, Tensor, bucketed
from . import typed
from .along_axis import fold, has_short_rows
from .elementwise import apply, combine
from .functions import ABS, ADD, AFFINE, CLAMP, EXP, LOG, MUL, RECIPROCAL, SQRT, SQUARE, SUB, Activation

_OPERATIONS = {REDUCE_PRODUCT: "mul", REDUCE_MAX: "max", REDUCE_MIN: "min"}
"""How each kind of reduction joins its terms, where it does not add them."""
_LONGEST_ROW = 1 << 22
"""A longer row is normalized by reductions and elementwise work, which can be interrupted."""
_TERMS = {REDUCE_SQUARES: Activation(SQUARE), REDUCE_SIZES: Activation(ABS)}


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
    """Reduce a tensor that is not empty. The axes stay, at size 1.

    `centre` is subtracted before squaring, and broadcasts to the result. With `root`, a sum of squares becomes a
    length, which is right even where the squares leave float32's range.
    """
    x = builder.stored(x)
    long = [axis for axis in x.order() if axis in axes and x.shape[axis] > 1]
    is_short = len(long) == 1 and has_short_rows(x, long[0])
    if x.dtype != FLOAT or (is_short and centre is None):
        assert centre is None
        return builder.stored(_reduced_typed(builder, kind, x, long, is_short, mean, root))
    if min([stride for size, stride in zip(x.shape, x.strides, strict=True) if size != 1], default=1) != 1:
        x = builder.dense(x, x.order())
    order = x.order()
    count = prod([x.shape[axis] for axis in long])
    results = prod(reduced_shape(x.shape, axes))
    is_large = len(long) > 1 and bucketed(count) >= max(256, (1 << 15) / results)
    if is_large and (x.strides[long[-1]] > 1 or results < 8):
        # Threads share out results, so the outermost axis waits for a second step: each then reads its own part.
        x = reduced(builder, kind, x, long[1:], centre=centre, root=root)
        kind, centre = kind if root or kind in _OPERATIONS else REDUCE_SUM, None
    y = builder.new(FLOAT, reduced_shape(x.shape, axes), order)
    if centre is not None:
        centre = builder.dense(builder.stored(centre).broadcast(y.shape), order)
    kernel = builder.descriptor(
        kernels.Reduce, kind, count if mean else 1, root, x.shape, y.shape, y.strides, x.strides
    )
    builder.step(kernel, y, x, centre)
    return y


def _reduced_typed(
    builder: Builder, kind: int, x: Tensor, axes: Sequence[int], is_short: bool, mean: bool, root: bool
) -> Tensor:
    """Reduce by the typed kernels: one axis after another, or a short axis as an expression of its slices."""
    dtype, operation = x.dtype, _OPERATIONS.get(kind, "add")
    wide = typed.DOUBLE if root or (mean and dtype != FLOAT) else typed.compute_type(operation, dtype)
    assert wide is not None
    if wide == FLOAT and dtype != FLOAT:
        return typed.cast(builder, reduced(builder, kind, typed.cast(builder, x, FLOAT), axes), dtype)

    def terms(part: Tensor) -> Tensor:
        part = typed.cast(builder, part, wide)
        return typed.apply(builder, part, _TERMS[kind]) if kind in _TERMS else part

    if is_short:
        (axis,) = axes
        y, *others = [terms(x.narrow(axis, index, 1)) for index in range(x.shape[axis])]
        for other in others:
            y = typed.binary(builder, operation, y, other)
    else:
        y = terms(x)
        for axis in axes:
            y = fold(builder, operation, y, axis)
    if mean:
        y = typed.with_number(builder, "div", y, prod([x.shape[axis] for axis in axes]))
    return typed.cast(builder, typed.apply(builder, y, Activation(SQRT)) if root else y, dtype)


def log_sum_exp(builder: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return log(sum(exp(x))) of floats that are not empty. The axes stay, at size 1."""
    x, largest = builder.stored(x), float(np.finfo(x.dtype).max)
    # An infinite maximum is clamped, since subtracting it from itself would give NaN.
    shift = builder.stored(
        typed.apply(builder, reduced(builder, REDUCE_MAX, x, axes), Activation(CLAMP, -largest, largest))
    )
    powers = typed.apply(builder, typed.binary(builder, "sub", x, shift), Activation(EXP))
    logarithm = typed.apply(builder, reduced(builder, REDUCE_SUM, powers, axes), Activation(LOG))
    return typed.binary(builder, "add", logarithm, shift)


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
    """Return the softmax of floats that are not empty, or its logarithm."""
    if logarithm and x.dtype == HALF:
        # A sum in float16 would round every probability above 0.9995 to 1, and so its logarithm to 0.
        return typed.cast(builder, softmax(builder, typed.cast(builder, x, FLOAT), axes, logarithm), HALF)
    x = builder.stored(x)
    if x.dtype != FLOAT or prod([x.shape[axis] for axis in axes]) > _LONGEST_ROW:
        shifted = typed.binary(builder, "sub", x, reduced(builder, REDUCE_MAX, x, axes))
        if logarithm:
            return typed.binary(builder, "sub", shifted, log_sum_exp(builder, builder.stored(shifted), axes))
        powers = builder.stored(typed.apply(builder, shifted, Activation(EXP)))
        return typed.binary(builder, "div", powers, reduced(builder, REDUCE_SUM, powers, axes))
    y, x, rows = _as_rows(builder, x, axes)
    builder.step(builder.descriptor(kernels.Softmax, logarithm, *rows), y, x, in_place=True)
    return y


def normalize(
    builder: Builder, x: Tensor, axes: Shape, epsilon: float, centred: bool, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Return (x - mean) / sqrt(variance + epsilon) * scale + bias. Unless `centred`, the mean counts as 0."""
    # Where the innermost axis is kept, reductions across it spare a transposition there and another back.
    is_across = any(axis not in axes and stride == 1 and x.shape[axis] >= 16 for axis, stride in enumerate(x.strides))
    if is_across or prod([x.shape[axis] for axis in axes]) > _LONGEST_ROW:
        mean = reduced(builder, REDUCE_SUM, x, axes, mean=True) if centred else None
        variance = reduced(builder, REDUCE_SQUARES, x, axes, mean=True, centre=mean)
        y = x if mean is None else combine(builder, SUB, x, mean)
        y = combine(builder, MUL, y, inverse_deviation(builder, variance, epsilon))
    else:
        if _as_row(scale, x.shape, axes) is None and _as_row(bias, x.shape, axes) is None:
            axes = tuple([axis for axis in x.order() if axis in axes])  # The order within a row then does not matter.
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
    """Return `x` if it broadcasts to `shape` by repeating one dense row over `axes`."""
    row = tuple([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return x if x is not None and (1,) * (len(shape) - x.ndim) + x.shape == row and x.is_dense() else None
