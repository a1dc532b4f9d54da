"""Operators that read elements by index. Every index is checked."""

from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..lowering.indexing import Indexing, along_axis, by_elements, by_tuples, gather, has_kernel
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Operator, Type, axis_index
from .checks import check_index_type, checked_shape

FEW_INDICES = 64


def _position(index: int, size: int) -> int:
    if not -size <= index < size:
        raise InputError(f"index {index} is out of range for an axis of size {size}")
    return index + size if index < 0 else index


def checked_indices(indices: Array, size: int) -> Any:
    """Return indices into an axis of `size`, of the type that NumPy indexes with."""
    if indices.size:
        # NumPy takes microseconds to start a reduction.
        few = indices.ravel().tolist() if indices.size <= FEW_INDICES else [int(indices.min()), int(indices.max())]
        _position(min(few), size)
        _position(max(few), size)
    return indices.astype(np.intp, copy=False)


def element_index(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """Return the NumPy index of GatherElements and ScatterElements."""
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = checked_indices(indices, shape[axis])
    return tuple(index)


def check_element_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    check_index_type(indices)
    axis = axis_index(axis, x.ndim)
    if x.ndim != indices.ndim or any(indices.shape[a] > x.shape[a] for a in range(x.ndim) if a != axis):
        raise InputError(f"indices of shape {show_shape(indices.shape)} do not fit data of shape {show_shape(x.shape)}")


def tuple_index(shape: Shape, indices: Array) -> tuple[Array, ...]:
    """Return the NumPy index of GatherND and ScatterND, whose last axis of indices holds coordinates."""
    return tuple(checked_indices(indices[..., axis], shape[axis]) for axis in range(indices.shape[-1]))


class _Gather(Operator):
    arity = (2, 2)
    takes_strings = True

    def plan_indexed(self, builder: Builder, x: Tensor, indices: Tensor, indexing: Indexing) -> "Tensor | list[Tensor]":
        if has_kernel(x, indices, indexing):
            return gather(builder, x, indices, indexing)
        return self.plan_numpy(builder, x, indices)


class Gather(_Gather):
    names = ("Gather",)
    stable_since = 13
    attributes = {"axis": 0}
    views = takes_sizes = True

    def infer(self, x: Tensor, indices: Tensor) -> Type:
        check_index_type(indices)
        axis = axis_index(self.attrs["axis"], len(x.shape))
        shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        return x.dtype, checked_shape(shape) if len(indices.shape) > 1 else shape

    def evaluate(self, x: Array, indices: Array) -> Array:
        axis = self.attrs["axis"]
        index = checked_indices(indices, x.shape[axis])
        return np.asarray(
            x.take(index, axis) if x.flags.c_contiguous else x[(slice(None),) * (axis % x.ndim) + (index,)]
        )

    def plan(self, builder: Builder, x: Tensor, indices: Tensor) -> "Tensor | list[Tensor]":
        shape, axis = self.infer(x, indices)[1], self.attrs["axis"] % x.ndim
        size = x.shape[axis]
        if indices.is_known and indices.size == 1:
            index = _position(indices.tolist()[0], size)
            strides = x.strides[:axis] + (x.strides[axis],) * indices.ndim + x.strides[axis + 1 :]
            return x.view(shape, strides, index * x.strides[axis])
        return self.plan_indexed(builder, x, indices, along_axis(x.shape, indices.shape, axis))


class GatherElements(_Gather):
    names = ("GatherElements",)
    stable_since = 13
    attributes = {"axis": 0}

    def infer(self, x: Tensor, indices: Tensor) -> Type:
        check_element_indices(x, indices, self.attrs["axis"])
        return x.dtype, indices.shape

    def evaluate(self, x: Array, indices: Array) -> Array:
        return x[element_index(x.shape, indices, self.attrs["axis"])]

    def plan(self, builder: Builder, x: Tensor, indices: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x, indices)
        return self.plan_indexed(builder, x, indices, by_elements(indices.shape, self.attrs["axis"] % x.ndim))


class GatherND(_Gather):
    names = ("GatherND",)
    stable_since = 13
    attributes = {"batch_dims": 0}

    def infer(self, x: Tensor, indices: Tensor) -> Type:
        check_index_type(indices)
        batch = self.attrs["batch_dims"]
        fits = 0 <= batch < indices.ndim and 1 <= indices.shape[-1] <= x.ndim - batch
        if not fits or x.shape[:batch] != indices.shape[:batch]:
            raise InputError(
                f"indices of shape {show_shape(indices.shape)} do not fit data of shape {show_shape(x.shape)} "
                f"with batch_dims {batch}"
            )
        return x.dtype, checked_shape(indices.shape[:-1] + x.shape[batch + indices.shape[-1] :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        batch = self.attrs["batch_dims"]
        leading = tuple(np.indices(indices.shape[:-1], sparse=True))[:batch] if batch else ()
        return np.asarray(x[leading + tuple_index(x.shape[batch:], indices)])

    def plan(self, builder: Builder, x: Tensor, indices: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x, indices)
        return self.plan_indexed(builder, x, indices, by_tuples(x.shape, indices.shape, self.attrs["batch_dims"]))
