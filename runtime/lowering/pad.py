"""Padding, as one pass over the result."""

from collections.abc import Sequence

from .._kernels.copy import PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP, Pad
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .elementwise import is_broadcast

MODES = {"constant": PAD_CONSTANT, "reflect": PAD_REFLECT, "edge": PAD_EDGE, "wrap": PAD_WRAP}


def padded_order(x: Tensor) -> Shape:
    """Return the order in which the axes of the result lie: that of `x`, unless it is a broadcast."""
    return tuple(range(x.ndim)) if is_broadcast(x) else x.order()


def pad(
    builder: Builder, x: Tensor, borders: Sequence[tuple[int, int]], value: Tensor, mode: str = "constant"
) -> Tensor:
    """Add a border before and after each axis. `value` is one element of the type of `x`."""
    shape = tuple([before + size + after for size, (before, after) in zip(x.shape, borders, strict=True)])
    result = builder.new(x.dtype, shape, order := padded_order(x))
    if 0 not in shape:
        axes = tuple([(borders[axis][0], x.shape[axis], borders[axis][1], x.strides[axis]) for axis in order])
        builder.step(builder.descriptor(Pad, x.dtype.itemsize, axes, MODES[mode]), result, x, value)
    return result
