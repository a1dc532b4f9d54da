"""Checks the arguments of the array functions, and brings them to the forms that kernels take."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from operator import index
from typing import Any, Literal

import numpy as np

from .._kernels.stream import overlap
from ..engine.feed import C_ALIGNED
from ..errors import InputError, MemoryLimitError, printable, show_shape
from ..graph import Array, DType, Shape

FLOAT = np.dtype(np.float32)
HALF = np.dtype(np.float16)
BYTE = np.dtype(np.uint8)


def as_array(name: str, value: Any) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{name} is not a regular array: {printable(str(error))}") from error


def floats(name: str, value: Any, half: bool = False) -> Array:
    """Return an array of float32, or with `half` of float16 too. Other floats and lists of numbers are converted."""
    if type(value) is np.ndarray and value.dtype is FLOAT:
        return value
    array = as_array(name, value)
    if array.dtype == FLOAT or (half and array.dtype == HALF):
        return array
    if array.dtype.kind != "f" and not (array.dtype.kind in "biu" and isinstance(value, list | tuple)):
        raise InputError(f"{name} must hold floats, but is {array.dtype}")
    with np.errstate(all="ignore"):
        return array.astype(FLOAT, order="C")


def integers(name: str, value: Any) -> Array:
    array = as_array(name, value)
    if array.dtype.kind not in "iu" and array.size:
        raise InputError(f"{name} must hold integers, but is {array.dtype}")
    return array


def packed_bytes(value: Any) -> Array:
    array = value if type(value) is np.ndarray else as_array("packed", value)
    if array.dtype is not BYTE and array.dtype != BYTE:
        raise InputError(f"packed must be uint8, but is {array.dtype}")
    return array


def dense(array: Array) -> Array:
    return array if array.flags.num & C_ALIGNED == C_ALIGNED else array.copy()


def rows_of(name: str, array: Array) -> tuple[Array, int, int, int]:
    """Return the array as rows along its last axis, their number, their length, and the elements from one to the next.

    Rows with gaps between them, as in a slice of a wider table, are not copied.
    """
    shape = array.shape
    if len(shape) == 2 and array.flags.num & C_ALIGNED == C_ALIGNED:
        return array, shape[0], shape[1], shape[1]
    if not shape:
        raise InputError(f"{name} must have at least one dimension, but is a scalar")
    rows, columns = prod(shape[:-1]), shape[-1]
    array = array.reshape(rows, columns)
    stride, step = array.strides
    if array.flags.aligned and step == array.itemsize and stride >= 0 and rows > 1:
        return array, rows, columns, stride // step
    return dense(array), rows, columns, columns


def whole(name: str, value: Any) -> int:
    if not isinstance(value, bool | np.bool_):
        with suppress(TypeError):
            return index(value)
    raise InputError(f"{name} must be a whole number, but is {printable(repr(value))}")


def bit_width(bits: Any, allowed: tuple[int, ...]) -> int:
    width: int = bits if type(bits) is int else whole("bits", bits)
    if width not in allowed:
        raise InputError(f"bits must be {', '.join(map(str, allowed[:-1]))} or {allowed[-1]}, but is {width}")
    return width


def axis_of(axis: Any, ndim: int) -> int:
    number: int = axis if type(axis) is int else whole("axis", axis)
    if not -ndim <= number < ndim:
        raise InputError(f"axis {number} is out of range for {ndim} dimensions")
    return number % ndim


def empty(shape: Shape, dtype: DType, order: Literal["C", "F"] = "C") -> Array:
    try:
        return np.empty(shape, dtype, order)
    except (MemoryError, ValueError) as error:
        raise MemoryLimitError(f"no memory for a result of shape {show_shape(shape)}: {error}") from error


def check_out(out: Any, shape: Shape, dtype: DType) -> None:
    if not isinstance(out, np.ndarray):
        raise InputError(f"out must be a NumPy array, but is {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise InputError(
            f"out must be {dtype} of shape {show_shape(shape)}, but is {out.dtype} of shape {show_shape(out.shape)}"
        )
    if not out.flags.writeable:
        raise InputError("out must be writeable, but is read-only")


def check_apart(out: Array, name: str, array: Any) -> None:
    if not isinstance(array, np.ndarray) or not overlap(out, array):
        return
    # Slices of one array can interleave without sharing an element.
    if np.may_share_memory(out, array, max_work=10_000):  # type: ignore[arg-type, unused-ignore]
        raise InputError(f"out overlaps {name}")


def target(out: "Array | None", shape: Shape, dtype: DType, inputs: Sequence[tuple[str, Any]]) -> Array:
    """Return the dense array that a kernel writes: `out` itself where it can be.

    `inputs` are the caller's own, by name.
    """
    if out is not None:
        check_out(out, shape, dtype)
        for name, array in inputs:
            check_apart(out, name, array)
        if out.flags.num & C_ALIGNED == C_ALIGNED:
            return out
    return empty(shape, dtype)


def deliver(result: Array, out: "Array | None") -> Array:
    """Return what a function returns once its `target` is filled."""
    if out is None or out is result:
        return result
    out[...] = result
    return out
