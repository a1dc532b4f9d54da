"""Operators that make constants, sequences and masks."""

from math import ceil, isfinite
from typing import Any

import numpy as np

from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, derive, known
from .base import Operator, Type, axis_index
from .checks import check_numbers, checked_shape, integer, integers, number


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
        positions = np.arange(shape[axis]).reshape((-1,) + (1,) * (indices.ndim - axis))
        on: Array = np.where(hot < 0, hot + shape[axis], hot) == positions
        return np.where(on, values[1:], values[:1])


class Trilu(Operator):
    names = ("Trilu",)
    stable_since = 14
    attributes = {"upper": 1}
    arity = (1, 2)

    def infer(self, x: Tensor, k: Tensor | None = None) -> Type:
        if x.ndim < 2:
            raise InputError(f"expected matrices, got shape {show_shape(x.shape)}")
        return x.dtype, x.shape

    def evaluate(self, x: Array, k: "Array | None" = None) -> Array:
        if not x.size:
            return x
        diagonal = 0 if k is None else max(-x.shape[-2], min(integer(k, "k"), x.shape[-1]))
        return np.triu(x, diagonal) if self.attrs["upper"] else np.tril(x, diagonal)
