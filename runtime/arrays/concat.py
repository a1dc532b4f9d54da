"""Concatenation with NumPy's result."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._kernels.concat import ConcatArrays, joined_length
from .._kernels.copy import Copy
from .._kernels.launch import execute
from .._kernels.stream import current_isa
from ..errors import InputError, show_shape
from ..graph import Array, DType
from .arguments import as_array, axis_of, check_apart, check_out, empty
from .launch import launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

SMALL_COPY = 16384
"""Below this many elements, NumPy has copied a part before a kernel would have started."""


def concat(
    arrays: "Iterable[ArrayLike]", axis: int | None = 0, *, out: "Array | None" = None, threads: int | None = None
) -> Array:
    """Join numeric arrays of any strides along an axis, as `numpy.concatenate` does. With None they are flattened."""
    try:
        parts: tuple[Any, ...] = tuple(arrays)
    except TypeError:
        raise InputError(f"arrays must be a sequence of arrays, but is {type(arrays).__name__}") from None
    if not parts:
        raise InputError("arrays is empty: there is nothing to join")
    if axis is None:
        parts, axis = tuple([array.reshape(-1) for array in _converted(parts)]), 0
    first = parts[0] if type(parts[0]) is np.ndarray else as_array("arrays[0]", parts[0])
    axis = axis_of(axis, first.ndim)
    length, dtype = joined_length(parts, axis), first.dtype
    if length < 0 or dtype.kind not in "biufc" or not dtype.isnative:
        parts = _converted(parts)
        length, dtype = _joined(parts, axis)
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    if out is not None:
        check_out(out, shape, dtype)
        y = np.asarray(out)
    elif first.flags.fnc and all(part.flags.f_contiguous for part in parts):
        y = empty(shape, dtype, "F")
    else:
        y = empty(shape, dtype)
    kernel = ConcatArrays(current_isa(), y, parts, axis)
    for index in kernel.near:
        check_apart(y, f"arrays[{index}]", parts[index])
    execute(kernel, threads, (y,))
    for index, start in kernel.others:
        _copy(y[(slice(None),) * axis + (slice(start, start + parts[index].shape[axis]),)], parts[index], threads)
    return y if out is None else out


def _converted(parts: tuple[Any, ...]) -> tuple[Array, ...]:
    return tuple([as_array(f"arrays[{index}]", part) for index, part in enumerate(parts)])


def _joined(parts: tuple[Array, ...], axis: int) -> tuple[int, DType]:
    """Check the parts one by one, and return the result's length on the axis and its type."""
    shape = parts[0].shape
    for index, part in enumerate(parts):
        if part.dtype.kind not in "biufc":
            raise InputError(f"arrays[{index}] must be numeric, but is {part.dtype}")
        if part.ndim != len(shape) or part.shape[:axis] != shape[:axis] or part.shape[axis + 1 :] != shape[axis + 1 :]:
            raise InputError(
                f"arrays[{index}] has shape {show_shape(part.shape)} and arrays[0] {show_shape(shape)}, "
                f"but they may differ only on axis {axis}"
            )
    dtype = np.result_type(*dict.fromkeys([part.dtype for part in parts]))
    return sum([part.shape[axis] for part in parts]), dtype.newbyteorder("=")


def _copy(y: Array, x: Array, threads: int | None) -> None:
    """Write a part that needs converting, or whose layout is not the result's."""
    size = y.itemsize
    plain = y.size >= SMALL_COPY and x.dtype == y.dtype and x.flags.aligned and y.flags.aligned and min(y.strides) >= 0
    if plain and not any(stride % size for stride in y.strides + x.strides):
        strides = [tuple([stride // size for stride in array.strides]) for array in (y, x)]
        launch(Copy, (size, y.shape, *strides), threads, y, x)
    else:
        y[...] = x
