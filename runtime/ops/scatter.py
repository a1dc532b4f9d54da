"""Operators that write elements by index. Every index is checked."""

from typing import Any

import numpy as np

from ..dtypes import type_name
from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.indexing import Indexing, by_elements, by_tuples, has_kernel, scatter, writable_copy
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Editor, Operator, Type
from .checks import check_index_type, choice
from .gather import check_element_indices, element_index, tuple_index

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class _Scatter(Operator):
    arity = (3, 3)
    takes_strings = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.reduction = choice(self.attrs, "reduction", "none", "mean", *_REDUCTIONS)

    def indexing(self, x: Shape, indices: Shape) -> Indexing:
        raise NotImplementedError

    def plan(self, builder: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x, indices, updates)
        indexing = self.indexing(x.shape, indices.shape)
        if not has_kernel(x, indices, indexing, self.reduction):
            return self.plan_numpy(builder, x, indices, updates)
        result = writable_copy(builder, x)
        scatter(builder, result, indices, updates, indexing, self.reduction)
        return result

    def _check(self, x: Tensor, updates: Tensor, shape: Shape) -> Type:
        if (updates.dtype, updates.shape) != (x.dtype, shape):
            raise InputError(
                f"updates must be {x.dtype} of shape {show_shape(shape)}, "
                f"got {updates.dtype} of shape {show_shape(updates.shape)}"
            )
        if (self.reduction == "mean" and x.dtype.kind == "b") or (self.reduction != "none" and x.dtype.hasobject):
            raise InputError(f"{type_name(x.dtype)} has no {self.reduction}")
        return x.dtype, x.shape

    def _scatter(self, x: Array, index: Any, updates: Array) -> Array:
        if self.reduction == "mean":
            # Python's integers, so that no sum overflows.
            wide: Any = np.float64 if x.dtype.kind == "f" else object
            sums, counts = x.astype(wide), np.ones(x.shape, wide)
            np.add.at(sums, index, updates.astype(wide))
            np.add.at(counts, index, 1)
            return np.asarray(sums // counts if wide is object else sums / counts).astype(x.dtype)
        result = x.copy()
        if self.reduction == "none":
            result[index] = updates
        else:
            _REDUCTIONS[self.reduction].at(result, index, updates)
        return result


class ScatterElements(_Scatter):
    names = ("ScatterElements", "Scatter")
    attributes = {"axis": 0, "reduction": "none"}

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if target >= 11:
            node.op = "ScatterElements"
        return [node]

    def infer(self, x: Tensor, indices: Tensor, updates: Tensor) -> Type:
        check_element_indices(x, indices, self.attrs["axis"])
        return self._check(x, updates, indices.shape)

    def indexing(self, x: Shape, indices: Shape) -> Indexing:
        return by_elements(indices, self.attrs["axis"] % len(x))

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        return self._scatter(x, element_index(x.shape, indices, self.attrs["axis"]), updates)


class ScatterND(_Scatter):
    names = ("ScatterND",)
    attributes = {"reduction": "none"}

    def infer(self, x: Tensor, indices: Tensor, updates: Tensor) -> Type:
        check_index_type(indices)
        if not indices.ndim or indices.shape[-1] > x.ndim:
            raise InputError(f"indices of shape {show_shape(indices.shape)} do not fit data of {x.ndim} dimensions")
        return self._check(x, updates, indices.shape[:-1] + x.shape[indices.shape[-1] :])

    def indexing(self, x: Shape, indices: Shape) -> Indexing:
        return by_tuples(x, indices)

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        if indices.shape[-1] == 0:
            # Each empty tuple addresses the whole tensor.
            return np.asarray(self._scatter(x[None], np.zeros(indices.shape[:-1], np.intp), updates)[0])
        return self._scatter(x, tuple_index(x.shape, indices), updates)
