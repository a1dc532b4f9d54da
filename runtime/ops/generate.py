"""Operators that make constants, sequences and masks."""

from math import ceil, isfinite
from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..lowering import typed
from ..lowering.elementwise import select
from ..lowering.indexing import positions
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT64, Tensor, derive, known
from .base import Operator, Type, axis_index
from .checks import check_numbers, checked_shape, integer, integers, number
from .shape import reshaped


class ConstantOfShape(Operator):
    names = ("ConstantOfShape",)
    stable_since = 13
    attributes = {"value": np.zeros((), FLOAT)}
    shape_inputs = (0,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        value = self.attrs["value"]
        if not isinstance(value, np.ndarray) or (value.size != 1 and value.dtype.kind != "V"):
            raise ModelError('attribute "value" must be a tensor of one element')
        self.value = value.reshape(()) if value.size else value
        self.output_types = (value.dtype,)

    def infer(self, shape: "Tensor | Array") -> Type:
        return self.value.dtype, checked_shape(integers(shape, "the shape"))

    def evaluate(self, shape: Array) -> Array:
        return np.full(integers(shape, "the shape"), self.value, self.value.dtype)

    def plan(self, builder: Builder, shape: Tensor) -> Tensor:
        return known(self.value).broadcast(self.infer(shape)[1])


def _count(first: Any, last: Any, step: Any) -> int:
    if step == 0 or not isfinite((last - first) / step):
        raise InputError(f"there is no range from {first} to {last} in steps of {step}")
    count: int = ceil((last - first) / step) if isinstance(first, float) else -((first - last) // step)
    return max(count, 0)


class Range(Operator):
    names = ("Range",)
    stable_since = 13
    added_in = {"stash_type": 27}
    attributes = {"stash_type": 1}
    arity = (3, 3)
    shape_inputs = (0, 1, 2)

    def _count(self, start: Any, limit: Any, delta: Any) -> int:
        first, last, step = number(start, "start"), number(limit, "limit"), number(delta, "delta")
        if start.dtype.kind != "f" and step == 1 and first <= last:
            size: int = last - first  # which can be seen to equal other sizes
            return size
        return derive(_count, first, last, step)

    def infer(self, start: Tensor, limit: Tensor, delta: Tensor) -> Type:
        check_numbers(start)
        if not start.dtype == limit.dtype == delta.dtype:
            raise InputError(f"expected three numbers of one type, got {start.dtype}, {limit.dtype} and {delta.dtype}")
        return start.dtype, checked_shape([self._count(start, limit, delta)])

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Array:
        result: Array = np.arange(self._count(start, limit, delta), dtype=start.dtype)
        result *= delta.reshape(())
        result += start.reshape(())
        return result

    def plan(self, builder: Builder, *bounds: Tensor) -> "Tensor | list[Tensor]":
        dtype, shape = self.infer(*bounds)
        if shape[0] * dtype.itemsize > limits.FOLD_BYTES:
            return self.plan_numpy(builder, *bounds)
        return known(derive(self.evaluate, *[x.value for x in bounds]), False, shape)


class OneHot(Operator):
    names = ("OneHot",)
    attributes = {"axis": -1}
    arity = (3, 3)
    shape_inputs = (1,)
    output_types = (2,)
    takes_strings = True

    def _shape(self, indices: Shape, depth: "Array | Tensor") -> tuple[int, Shape]:
        axis = axis_index(self.attrs["axis"], len(indices) + 1)
        return axis, checked_shape((*indices[:axis], integer(depth, "depth"), *indices[axis:]))

    def infer(self, indices: Tensor, depth: Tensor, values: Tensor) -> Type:
        check_numbers(indices)
        if values.shape != (2,):
            raise InputError(f"values must be two numbers, got shape {show_shape(values.shape)}")
        return values.dtype, self._shape(indices.shape, depth)[1]

    def evaluate(self, indices: Array, depth: Array, values: Array) -> Array:
        axis, shape = self._shape(indices.shape, depth)
        hot = np.expand_dims(indices.astype(np.int64), axis)
        places = np.arange(shape[axis]).reshape((-1,) + (1,) * (indices.ndim - axis))
        on: Array = np.where(hot < 0, hot + shape[axis], hot) == places
        return np.where(on, values[1:], values[:1])

    def plan(self, builder: Builder, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
        dtype, shape = self.infer(indices, depth, values)
        if 0 in shape:
            return builder.new(dtype, shape)
        axis = self.attrs["axis"] % len(shape)
        hot = builder.stored(typed.cast(builder, indices, INT64))
        from_end = typed.binary(builder, "less", hot, typed.scalar(0, INT64))
        hot = builder.stored(select(builder, from_end, typed.with_number(builder, "add", hot, shape[axis]), hot))
        hot = reshaped(builder, hot, (*shape[:axis], 1, *shape[axis + 1 :]))
        on = typed.binary(builder, "equal", hot, positions(shape[axis], INT64, indices.ndim - axis))
        return select(builder, on, values.narrow(0, 1, 1), values.narrow(0, 0, 1))


class Trilu(Operator):
    names = ("Trilu",)
    stable_since = 14
    attributes = {"upper": 1}
    arity = (1, 2)

    def infer(self, x: Tensor, k: Tensor | None = None) -> Type:
        if x.ndim < 2:
            raise InputError(f"expected matrices, got shape {show_shape(x.shape)}")
        if k is not None and k.size != 1:
            raise InputError(f"k must be one number, got shape {show_shape(k.shape)}")
        return x.dtype, x.shape

    def evaluate(self, x: Array, k: "Array | None" = None) -> Array:
        if not x.size:
            return x
        diagonal = 0 if k is None else max(-x.shape[-2], min(integer(k, "k"), x.shape[-1]))
        return np.triu(x, diagonal) if self.attrs["upper"] else np.tril(x, diagonal)

    def plan(self, builder: Builder, x: Tensor, k: Tensor | None = None) -> "Tensor | list[Tensor]":
        self.infer(x, k)
        if 0 in x.shape or (k is not None and k.dtype != INT64):
            return self.plan_numpy(builder, x, k)
        rows, columns = x.shape[-2:]
        diagonals = positions(rows + columns - 1, INT64, first=1 - rows)
        k = typed.scalar(0, INT64) if k is None else k.view((), ())
        least, most = (k, diagonals) if self.attrs["upper"] else (diagonals, k)
        kept = builder.stored(typed.binary(builder, "less_equal", least, most))
        # The mask is a Toeplitz matrix, and so a view of one flag for each diagonal.
        return select(builder, kept.view((rows, columns), (-1, 1), rows - 1), x, typed.scalar(0, x.dtype))
