"""Sums, means, products and extremes over some of a tensor's axes."""

from math import prod
from typing import Any

import numpy as np

from ..errors import InputError
from ..graph import Array, Node, Shape
from ..lowering.reduce import (
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_PRODUCT,
    REDUCE_SIZES,
    REDUCE_SQUARES,
    REDUCE_SUM,
    reduced,
    reduced_shape,
)
from ..lowering.typed import TYPE_NAMES
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Editor, Operator, Type, axis_index
from .checks import attributes_to_inputs, integers

_KINDS = {
    "ReduceSum": REDUCE_SUM,
    "ReduceMean": REDUCE_SUM,
    "ReduceSumSquare": REDUCE_SQUARES,
    "ReduceL2": REDUCE_SQUARES,
    "ReduceL1": REDUCE_SIZES,
    "ReduceProd": REDUCE_PRODUCT,
    "ReduceMax": REDUCE_MAX,
    "ReduceMin": REDUCE_MIN,
}


class Reduce(Operator):
    """The axes are an input, or an attribute in a graph that is kept at an opset before 18."""

    names = tuple(_KINDS)
    stable_since = 13
    added_in = {"noop_with_empty_axes": 18}
    attributes = {"axes": None, "keepdims": 1, "noop_with_empty_axes": 0}
    arity = (1, 2)
    shape_inputs = (1,)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < (13 if node.op == "ReduceSum" else 18) <= target:
            attributes_to_inputs(node, editor, "axes")
        return [node]

    def _axes(self, ndim: int, axes: "Array | Tensor | None") -> Shape:
        listed = self.attrs["axes"] if axes is None else integers(axes, "axes")
        if listed:
            # As in PyTorch and ONNX Runtime, a scalar can be reduced along axis 0 or -1.
            return tuple({axis_index(axis, max(ndim, 1)) for axis in listed})[:ndim]
        return () if self.attrs["noop_with_empty_axes"] else tuple(range(ndim))

    def infer(self, x: Tensor, axes: Tensor | None = None) -> Type:
        if x.dtype.kind == "b" and self.node.op not in ("ReduceMax", "ReduceMin"):
            raise InputError("it takes numbers, not bool")
        over = self._axes(x.ndim, axes)
        if self.attrs["keepdims"]:
            return x.dtype, reduced_shape(x.shape, over)
        return x.dtype, tuple([size for axis, size in enumerate(x.shape) if axis not in over])

    def evaluate(self, x: Array, axes: "Array | None" = None) -> Any:
        op, kind, dtype = self.node.op, _KINDS[self.node.op], x.dtype
        over = self._axes(x.ndim, axes)
        options: dict[str, Any] = {"axis": over, "keepdims": bool(self.attrs["keepdims"])}
        if kind in (REDUCE_MAX, REDUCE_MIN):
            limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else None
            low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
            return x.max(initial=low, **options) if kind == REDUCE_MAX else x.min(initial=high, **options)
        if kind == REDUCE_PRODUCT:
            return x.prod(dtype=dtype, **options)
        if op == "ReduceL2":
            return np.sqrt(np.square(x, dtype=np.float64).sum(**options)).astype(dtype)
        total = (np.square(x) if kind == REDUCE_SQUARES else np.abs(x) if kind == REDUCE_SIZES else x).sum(**options)
        if op == "ReduceMean":
            # The mean of nothing is 0, as in ONNX Runtime. PyTorch's empty embedding bags count on that.
            total = total / np.float64(max(1, prod([x.shape[axis] for axis in over])))
        return total.astype(dtype)

    def plan(self, builder: Builder, x: Tensor, axes: Tensor | None = None) -> "Tensor | list[Tensor]":
        self.infer(x, axes)
        if not self.has_kernel(x) or 0 in x.shape:
            return self.plan_numpy(builder, x, axes)
        over = self._axes(x.ndim, axes)
        y = builder.stored(self.reduce(builder, x, over))
        return y if self.attrs["keepdims"] else y.transpose([axis for axis in range(x.ndim) if axis not in over])

    def has_kernel(self, x: Tensor) -> bool:
        return x.dtype in TYPE_NAMES

    def reduce(self, builder: Builder, x: Tensor, axes: Shape) -> Tensor:
        """Plan the reduction, and keep its axes at size 1."""
        op = self.node.op
        return reduced(builder, _KINDS[op], x, axes, mean=op == "ReduceMean", root=op == "ReduceL2")
