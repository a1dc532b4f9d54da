"""Fourier transforms of float32."""

from math import gcd, prod

from .._kernels.reduce import LARGEST_RADIX, Fourier
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, derive

_LONGEST = 1 << 16
"""A longer transform would take more than 8 MB of scratch on each thread."""
_SMALL_FACTORS = prod(range(2, LARGEST_RADIX + 1))


def has_kernel(x: Tensor, length: int, shape: Shape) -> bool:
    """Return whether `transform` takes this input, and gives a result of this shape."""
    return x.dtype == FLOAT and 0 not in x.shape and 0 not in shape and derive(_is_smooth, length)


def _is_smooth(length: int) -> bool:
    if length > _LONGEST:
        return False
    while (factor := gcd(length, _SMALL_FACTORS)) > 1:
        length //= factor
    return length == 1


def transform(
    builder: Builder,
    x: Tensor,
    axis: int,
    length: int,
    shape: Shape,
    inverse: bool = False,
    is_half: bool = False,
    window: Tensor | None = None,
) -> Tensor:
    """Transform `length` samples along an axis. The last axis of `x` and of `shape` holds a number's one or two parts.

    With `is_half`, `x` is a one-sided spectrum.
    """
    y = builder.new(FLOAT, shape)
    count = min(x.shape[axis], length // 2 + 1 if is_half else length)
    others, y_strides, x_strides = ((*each[:axis], *each[axis + 1 : -1]) for each in (shape, y.strides, x.strides))
    y_signal = shape[axis], y.strides[axis], shape[-1], y.strides[-1]
    x_signal = count, x.strides[axis], x.shape[-1], x.strides[-1]
    kernel = builder.descriptor(Fourier, length, inverse, is_half, others, (y_strides, x_strides), y_signal, x_signal)
    builder.step(kernel, y, x, window and builder.dense(window))
    return y
