"""Per-channel quantization of weights, equal to ONNX Runtime's."""

from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from .._kernels.formats import BandBounds, DequantizePerChannel, QuantizePerChannel
from ..errors import InputError, printable, show_shape
from ..graph import Array, Shape
from ..system.threads import thread_count
from .arguments import BYTE, FLOAT, as_array, axis_of, deliver, dense, empty, floats, integers, target
from .launch import descriptor, launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

SIGNED_BYTE = np.dtype(np.int8)
RANGES = {  # full, symmetric, reduced
    "int8": ((-128, 127), (-127, 127), (-64, 64)),
    "uint8": ((0, 255), (0, 255), (0, 127)),
    "int4": ((-8, 7), (-8, 7), (-4, 3)),
    "uint4": ((0, 15), (0, 15), (0, 7)),
}


def quantize_per_channel(
    w: "ArrayLike",
    axis: int = 0,
    *,
    dtype: "DTypeLike" = "int8",
    symmetric: bool = True,
    reduce_range: bool = False,
    threads: int | None = None,
) -> tuple[Array, Array, Array]:
    """Return quantized values of `w`'s shape, and a float32 scale and a zero point for each index along `axis`.

    `dtype` is "int8", "uint8", "int4" or "uint4". A 4-bit value takes one int8 or uint8.
    """
    full, balanced, reduced = _ranges(dtype)
    array = dense(floats("w", w))
    outer, channels, inner = _split(array.shape, axis)
    threads = thread_count(threads)
    kind = SIGNED_BYTE if full[0] else BYTE
    values, scale, zero_point = empty(array.shape, kind), empty((channels,), FLOAT), empty((channels,), kind)
    if array.size:
        split, bounds = (outer, channels, inner, threads), None
        if (bands := descriptor(BandBounds, *split).bands) > 1:
            bounds = empty((2 * bands, channels, inner), FLOAT)
            launch(BandBounds, split, threads, bounds, array)
        geometry = (*split, reduced if reduce_range else balanced if symmetric else full, full, bool(symmetric))
        launch(QuantizePerChannel, geometry, threads, values, scale, zero_point, array, bounds)
    else:
        scale[:], zero_point[:] = 1, 0
    return values, scale, zero_point


def dequantize_per_channel(
    codes: "ArrayLike",
    scale: "ArrayLike",
    zero_point: "ArrayLike",
    axis: int = 0,
    *,
    out: "Array | None" = None,
    threads: int | None = None,
) -> Array:
    """Return `(codes - zero_point) * scale` as float32, with one scale and zero point for each index along `axis`."""
    array = as_array("codes", codes)
    if array.dtype not in (SIGNED_BYTE, BYTE):
        raise InputError(f"codes must be int8 or uint8, but are {array.dtype}")
    outer, channels, inner = _split(array.shape, axis)
    threads = thread_count(threads)
    scales, zeros = floats("scale", scale), integers("zero_point", zero_point)
    for name, values in (("scale", scales), ("zero_point", zeros)):
        if values.shape != (channels,):
            raise InputError(
                f"{name} must be 1-D with one value for each of the {channels} channels on axis {axis}, "
                f"but has shape {show_shape(values.shape)}"
            )
    if zeros.dtype != array.dtype:
        given, zeros = zeros, zeros.astype(array.dtype)
        if (zeros != given).any():
            raise InputError(f"zero_point holds values that do not fit the codes' type, {array.dtype}")
    y = target(out, array.shape, FLOAT, (("codes", array), ("scale", scale), ("zero_point", zero_point)))
    if array.size:
        geometry = (outer, channels, inner, array.dtype == SIGNED_BYTE)
        launch(DequantizePerChannel, geometry, threads, y, dense(array), dense(scales), dense(zeros))
    return deliver(y, out)


def _ranges(dtype: Any) -> tuple[tuple[int, int], ...]:
    with suppress(TypeError, ValueError, KeyError):
        return RANGES[dtype if isinstance(dtype, str) else np.dtype(dtype).name]
    raise InputError(f'dtype must be "int8", "uint8", "int4" or "uint4", but is {printable(repr(dtype))}')


def _split(shape: Shape, axis: int) -> tuple[int, int, int]:
    axis = axis_of(axis, len(shape))
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
