"""Operators that pick or reorder elements by their values."""

from typing import Any

import numpy as np

from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node
from ..lowering import typed
from ..lowering.elementwise import select
from ..lowering.indexing import Indexing, gather, positions
from ..steps.builder import Builder
from ..steps.tensor import BOOL, INT64, Tensor
from .base import Operator, Type, axis_index
from .checks import check_index_type, check_range, check_tensor

_FEW_ELEMENTS = 256


class NonZero(Operator):
    names = ("NonZero",)
    stable_since = 13
    dynamic = True
    output_types = (INT64,)

    def evaluate(self, x: Array) -> Array:
        check_tensor(x)
        if not x.ndim or not x.size:
            return np.empty((x.ndim, np.count_nonzero(x)), INT64)
        if x.size <= _FEW_ELEMENTS:
            return np.array(x.nonzero(), INT64)
        # NumPy searches a vector of bool many times faster than any other array.
        found = np.flatnonzero(x.astype(BOOL, copy=False))
        return np.array(np.unravel_index(found, x.shape), INT64)


class Compress(Operator):
    names = ("Compress",)
    attributes = {"axis": None}
    arity = (2, 2)
    dynamic = True

    def evaluate(self, x: Array, condition: Array) -> Array:
        if condition.dtype != BOOL:
            raise InputError(f"the condition must be bool, not {condition.dtype}")
        x, axis = _along(x, self.attrs["axis"])
        return x.take(condition.ravel()[: x.shape[axis]].nonzero()[0], axis)


class Unique(Operator):
    names = ("Unique",)
    attributes = {"axis": None, "sorted": 1}
    most_outputs = 4
    dynamic = True
    output_types = (0, INT64)

    def evaluate(self, x: Array) -> list[Array]:
        x, axis = _along(x, self.attrs["axis"])
        # Slices are compared by the ranks of their elements, which makes NaN equal to NaN.
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape) if x.ndim > 1 else x
        _, first, inverse, counts = np.unique(ranks, True, True, True, axis if x.ndim > 1 else None)
        if not self.attrs["sorted"]:
            order = first.argsort()
            first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
        return [x.take(first, axis), *[part.astype(INT64).ravel() for part in (first, inverse, counts)]]


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    check_tensor(x)
    return (x.ravel(), 0) if axis is None else (x, axis_index(axis, x.ndim))


class ReverseSequence(Operator):
    names = ("ReverseSequence",)
    attributes = {"batch_axis": 1, "time_axis": 0}
    arity = (2, 2)
    takes_strings = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if {self.attrs["batch_axis"], self.attrs["time_axis"]} != {0, 1}:
            raise ModelError("one of batch_axis and time_axis must be 0, and the other 1")

    def infer(self, x: Tensor, lengths: Tensor) -> Type:
        check_index_type(lengths)
        if x.ndim < 2 or lengths.shape != (x.shape[self.attrs["batch_axis"]],):
            raise InputError(f"lengths of shape {show_shape(lengths.shape)} do not fit {show_shape(x.shape)}")
        return x.dtype, x.shape

    def evaluate(self, x: Array, lengths: Array) -> Any:
        x = x.swapaxes(0, self.attrs["time_axis"])
        check_range("length", lengths, len(x) + 1)
        steps = np.arange(len(x))[:, None]
        y = x[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(len(lengths))]
        return y.swapaxes(0, self.attrs["time_axis"])

    def plan(self, builder: Builder, x: Tensor, lengths: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x, lengths)
        if 0 in x.shape:
            return self.plan_numpy(builder, x, lengths)
        time, batch = self.attrs["time_axis"], self.attrs["batch_axis"]
        lengths = builder.stored(typed.cast(builder, lengths, INT64))
        steps = positions(x.shape[time], INT64, 1)
        # A length that is too long leads to an index that is out of range. A negative one is made to do the same.
        negative = typed.binary(builder, "less", lengths, typed.scalar(0, INT64))
        last = select(builder, negative, typed.scalar(1 << 62, INT64), typed.with_number(builder, "sub", lengths, 1))
        last = builder.stored(last)
        is_reversed = typed.binary(builder, "less_equal", steps, last)
        sources = builder.stored(select(builder, is_reversed, typed.binary(builder, "sub", last, steps), steps))
        table_axes = tuple([None if axis == time else axis for axis in range(x.ndim)])
        return gather(
            builder, x, sources, Indexing(x.shape, table_axes, (time, batch, *[None] * (x.ndim - 2)), (time,))
        )
