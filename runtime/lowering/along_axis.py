"""Work along one axis, on any element type: reductions, running sums, and the positions of extremes."""

from math import prod

from .._kernels.reduce import ArgExtreme, Scan
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT64, Tensor, derive
from .elementwise import apply
from .functions import NONE, Activation
from .typed import TYPE_NAMES, cast, compute_type, scalar

LONGEST_AXIS = (1 << 31) - 1
"""The kernels keep a position in 32 bits."""


def has_short_rows(x: Tensor, axis: int) -> bool:
    """Return whether `axis` is innermost and too short for vectors, which should then run along the other axes."""
    return bool(x.strides[axis] == 1 and derive(_are_short_and_many, x.shape[axis], x.size))


def _are_short_and_many(length: int, size: int) -> bool:
    return length <= 4 and size >= 64 * length


def _dense(builder: Builder, x: Tensor, axis: int) -> tuple[Tensor, Shape, Shape]:
    """Return `x` without gaps, the order of its axes, and the geometry that the kernels take."""
    x = builder.stored(x)
    order = x.order()
    place = order.index(axis)
    outer, inner = (prod([x.shape[other] for other in part]) for part in (order[:place], order[place + 1 :]))
    return builder.dense(x, order), order, (x.dtype.itemsize, outer, x.shape[axis], inner)


def _without(shape: Shape, axis: int) -> Shape:
    return *shape[:axis], 1, *shape[axis + 1 :]


def fold(builder: Builder, operation: str, x: Tensor, axis: int) -> Tensor:
    """Reduce a tensor of the operation's `compute_type` that is not empty. The axis stays, at size 1."""
    x, order, geometry = _dense(builder, x, axis)
    y = builder.new(x.dtype, _without(x.shape, axis), order)
    builder.step(builder.descriptor(Scan, f"{operation} {TYPE_NAMES[x.dtype]}", False, False, *geometry), y, x, None)
    return y


def accumulate(builder: Builder, operation: str, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """Return the running results of "add" or "mul" over a tensor that is not empty."""
    dtype, wide = x.dtype, compute_type(operation, x.dtype)
    assert wide is not None
    x, order, geometry = _dense(builder, cast(builder, x, wide), axis)
    y = builder.new(wide, x.shape, order)
    first = scalar(0 if operation == "add" else 1, wide) if exclusive else None
    builder.step(builder.descriptor(Scan, f"{operation} {TYPE_NAMES[wide]}", True, reverse, *geometry), y, x, first)
    return cast(builder, y, dtype)


def arg_extreme(builder: Builder, operation: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """Return the position of the "max" or the "min" along an axis that is not empty. The axis stays, at size 1."""
    wide = compute_type("sub", x.dtype)
    assert wide is not None
    x = builder.stored(cast(builder, x, wide))
    if x.dtype == FLOAT and has_short_rows(x, axis):
        planes = (axis, *[other for other in x.order() if other != axis])
        x = builder.dense(apply(builder, x, Activation(NONE)), planes)
    x, order, geometry = _dense(builder, x, axis)
    y = builder.new(INT64, _without(x.shape, axis), order)
    builder.step(builder.descriptor(ArgExtreme, f"{operation} {TYPE_NAMES[wide]}", last, *geometry), y, x)
    return y
