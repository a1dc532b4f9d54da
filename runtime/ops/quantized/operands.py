"""The checks and the forms of operands that the int8 layers share."""

import numpy as np

from ...dtypes import type_name
from ...errors import InputError, show_shape
from ...graph import Array, Shape
from ...lowering.conversions import as_float32, is_per_channel
from ...lowering.elementwise import arithmetic
from ...lowering.functions import MUL
from ...steps.builder import Builder
from ...steps.tensor import INT32, Tensor
from ..arithmetic import common_type


def check_quantized(x: Tensor, zero_point: Tensor | None, *shapes: Shape) -> None:
    """Check an 8-bit operand. Its zero point must be one number, or have one of `shapes`."""
    if x.dtype.kind not in "iu" or x.dtype.itemsize != 1:
        raise InputError(f"quantized values must be int8 or uint8, but are {type_name(x.dtype)}")
    if zero_point is not None and zero_point.dtype != x.dtype:
        raise InputError(f"a zero point is {type_name(zero_point.dtype)}, but its values are {type_name(x.dtype)}")
    if zero_point is not None and zero_point.size != 1 and zero_point.shape not in shapes:
        shown = show_shape(zero_point.shape)
        raise InputError(f"a zero point of shape {shown} does not fit values of shape {show_shape(x.shape)}")


def centred(x: Array, zero_point: "Array | None", trailing: int) -> Array:
    """Subtract the zero point. A list of those runs along the axis that has `trailing` others after it."""
    if zero_point is None:
        return x.astype(INT32)
    shape = () if zero_point.size == 1 else zero_point.shape
    if len(shape) == 1:
        shape += (1,) * trailing
    return np.asarray(x.astype(INT32) - zero_point.reshape(shape).astype(INT32))


def with_factors(builder: Builder, x: Tensor, factors: Tensor | None, axis: int) -> tuple[Tensor, Tensor | None]:
    """Leave the product of x and a constant to the kernel that quantizes, if there is a factor for each of `axis`."""
    if factors is None:
        return as_float32(builder, x), None
    common_type(x, factors)
    if is_per_channel(factors, x.shape, axis):
        return x, factors
    return arithmetic(builder, MUL, x, factors), None
