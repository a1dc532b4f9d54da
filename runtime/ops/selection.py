"""Operators that pick or reorder elements by their values."""

from typing import Any

import numpy as np

from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node
from ..steps.tensor import BOOL, INT64, Tensor
from .base import Operator, Type, axis_index
from .checks import check_index_type, check_range, check_tensor


class Compress(Operator):
    names = ("Compress",)
    attributes = {"axis": None}
    arity = (2, 2)
    dynamic = True

    def evaluate(self, x: Array, condition: Array) -> Array:
        if condition.dtype != BOOL:
            raise InputError(f"the condition must be bool, not {condition.dtype}")
        x, axis = _along(x, self.attrs["axis"])
        return x.compress(condition.ravel()[: x.shape[axis]], axis)


class Unique(Operator):
    names = ("Unique",)
    attributes = {"axis": None, "sorted": 1}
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
