"""Sums, means, products and extremes over some of a tensor's axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from .._kernels import reduce as kernels
from ..errors import InputError
from ..graph import Array, Node, Shape
from ..lowering.elementwise import apply
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .activation import SQRT
from .base import Editor, Operator, Type
from .checks import attributes_to_inputs, distinct_axes, integers

SUM, SQUARES, SIZES, PRODUCT, MAX, MIN = range(6)  # as in simd/reduce.h

_KINDS = {
    "ReduceSum": SUM,
    "ReduceMean": SUM,
    "ReduceSumSquare": SQUARES,
    "ReduceL2": SQUARES,
    "ReduceL1": SIZES,
    "ReduceProd": PRODUCT,
    "ReduceMax": MAX,
    "ReduceMin": MIN,
}


def reduced_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def reduced(
    builder: Builder, kind: int, x: Tensor, axes: Sequence[int], mean: bool = False, centre: Tensor | None = None
) -> Tensor:
    """Reduce a float32 tensor that is not empty. The axes stay, at size 1. `centre` broadcasts to the result."""
    x = builder.stored(x)
    if min([stride for size, stride in zip(x.shape, x.strides, strict=True) if size != 1], default=1) != 1:
        x = builder.dense(x, x.order())
    order = x.order()
    long = [axis for axis in order if axis in axes and x.shape[axis] > 1]
    count = prod([x.shape[axis] for axis in long])
    if len(long) > 1 and count >= 256 and x.size > 1 << 15 and (x.strides[long[-1]] > 1 or x.size < 8 * count):
        # Threads share out results, so the outermost axis waits for a second step: each then reads its own part.
        x = reduced(builder, kind, x, long[1:], centre=centre)
        kind, centre = kind if kind >= PRODUCT else SUM, None
    y = builder.new(FLOAT, reduced_shape(x.shape, axes), order)
    if centre is not None:
        centre = builder.dense(builder.stored(centre).broadcast(y.shape), order)
    kernel = builder.descriptor(kernels.Reduce, kind, count if mean else 1, x.shape, y.shape, y.strides, x.strides)
    builder.step(kernel, y, x, centre)
    return y


class Reduce(Operator):
    """The axes are an input, or an attribute in a graph that is kept at an opset before 18."""

    names = tuple(_KINDS)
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
            return tuple(distinct_axes(listed, ndim))
        return () if self.attrs["noop_with_empty_axes"] else tuple(range(ndim))

    def infer(self, x: Tensor, axes: Tensor | None = None) -> Type:
        if x.dtype.kind == "b" and _KINDS[self.node.op] < MAX:
            raise InputError("it takes numbers, not bool")
        over = self._axes(x.ndim, axes)
        if self.attrs["keepdims"]:
            return x.dtype, reduced_shape(x.shape, over)
        return x.dtype, tuple([size for axis, size in enumerate(x.shape) if axis not in over])

    def evaluate(self, x: Array, axes: "Array | None" = None) -> Any:
        op, kind, dtype = self.node.op, _KINDS[self.node.op], x.dtype
        over = self._axes(x.ndim, axes)
        options: dict[str, Any] = {"axis": over, "keepdims": bool(self.attrs["keepdims"])}
        if kind >= MAX:
            limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else None
            low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
            return x.max(initial=low, **options) if kind == MAX else x.min(initial=high, **options)
        if kind == PRODUCT:
            return x.prod(dtype=dtype, **options)
        if op == "ReduceL2":
            return np.sqrt(np.square(x, dtype=np.float64).sum(**options)).astype(dtype)
        total = (np.square(x) if kind == SQUARES else np.abs(x) if kind == SIZES else x).sum(**options)
        if op == "ReduceMean":
            total = total / np.float64(prod([x.shape[axis] for axis in over]))
        return total.astype(dtype)

    def plan(self, builder: Builder, x: Tensor, axes: Tensor | None = None) -> "Tensor | list[Tensor]":
        if x.dtype != FLOAT or 0 in x.shape:
            return self.plan_numpy(builder, x, axes)
        op, over = self.node.op, self._axes(x.ndim, axes)
        y = reduced(builder, _KINDS[op], x, over, mean=op == "ReduceMean")
        if not self.attrs["keepdims"]:
            kept = [axis for axis in range(x.ndim) if axis not in over]
            y = y.transpose(kept)
        return apply(builder, y, (SQRT, 0.0, 0.0)) if op == "ReduceL2" else y
