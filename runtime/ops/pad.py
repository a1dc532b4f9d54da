"""Pad and CenterCropPad."""

from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.pad import MODES, pad, padded_order
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import INT64, Tensor, dense_strides, known, varies
from .base import Editor, Operator, Type
from .checks import attributes_to_inputs, checked_shape, choice, distinct_axes, elements, integers


class Extent(NamedTuple):
    """Along one axis, `kept` elements of the input from `start` on get a border `before` and a border `after` them."""

    start: int
    kept: int
    before: int
    after: int

    @property
    def size(self) -> int:
        return self.before + self.kept + self.after


class Pad(Operator):
    names = ("Pad",)
    stable_since = 13
    added_in = {("mode", "wrap"): 19}
    since = 2
    attributes = {"mode": "constant"}
    arity = (2, 4)
    shape_inputs = (1, 3)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.mode = choice(self.attrs, "mode", *MODES)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 11 <= target:
            attributes_to_inputs(node, editor, "pads")
            if value := node.attrs.pop("value", 0.0):
                node.inputs.append(editor.constant(np.array(value, np.float32)))
        return [node]

    def _extents(self, shape: Shape, pads: Any, axes: Any) -> list[Extent]:
        # ONNX Runtime also takes them as a matrix of one row.
        pads = elements(pads) if pads.shape[:-1] == (1,) and pads.dtype == INT64 else integers(pads, "pads")
        axes = range(len(shape)) if axes is None else distinct_axes(integers(axes, "axes"), len(shape))
        if len(pads) != 2 * len(axes):
            raise InputError(f"expected {2 * len(axes)} pads for shape {show_shape(shape)}, got {len(pads)}")
        extents = [Extent(0, size, 0, 0) for size in shape]
        for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
            # A negative pad crops. Only the signs are compared, so that pads of 0 share a symbolic plan with others.
            start, end = -before if before < 0 else 0, shape[axis] + (after if after < 0 else 0)
            total = shape[axis] + before + after
            if total < 0 or (end <= start and total and self.mode != "constant"):
                raise InputError(f"cannot pad axis {axis} of {show_shape(shape)} by {before} and {after}")
            if end > start:
                extents[axis] = Extent(start, end - start, 0 if before < 0 else before, 0 if after < 0 else after)
            else:
                extents[axis] = Extent(0, 0, total, 0)
        return extents

    def infer(self, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None) -> Type:
        if value is not None and value.size > 1:
            raise InputError(f"constant_value must be one number, got shape {show_shape(value.shape)}")
        return x.dtype, checked_shape(extent.size for extent in self._extents(x.shape, pads, axes))

    def _sources(self, extent: Extent) -> Array:
        """Return for each place along an axis of the result the kept element that it copies."""
        places, last = np.arange(-extent.before, extent.kept + extent.after), extent.kept - 1
        if self.mode == "reflect" and last:
            places = np.abs((places + last) % (2 * last) - last)
        return places % extent.kept if self.mode == "wrap" else places.clip(0, last)

    def evaluate(self, x: Array, pads: Array, value: "Array | None" = None, axes: "Array | None" = None) -> Array:
        extents = self._extents(x.shape, pads, axes)
        x = np.asarray(x[tuple([slice(start, start + kept) for start, kept, _, _ in extents])])
        if self.mode != "constant" and x.size and x.ndim:
            # Older NumPys' own pad is wrong where a border is wider than the data.
            return x[np.ix_(*map(self._sources, extents))]
        fill = 0 if value is None or not value.size else value.reshape(())
        result = np.full([extent.size for extent in extents], fill, x.dtype)
        result[tuple([slice(before, before + kept) for _, kept, before, _ in extents])] = x
        return result

    def plan(
        self, builder: Builder, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        _, shape = self.infer(x, pads, value, axes)
        if value is None or not value.size or self.mode != "constant":
            value = known(np.zeros((), x.dtype))
        if value.dtype != x.dtype:
            if not value.is_known:
                return self.plan_numpy(builder, x, pads, value, axes)
            value = known(value.data.astype(x.dtype))
        extents = self._extents(x.shape, pads, axes)
        for axis, extent in enumerate(extents):
            x = x.narrow(axis, extent.start, extent.kept)
        # Asking whether a symbolic border is empty would split the symbolic plan. So computed pads always copy, unless
        # they are plain zeros and the copy would lie just like the input.
        borders = [(extent.before, extent.after) for extent in extents]
        adds_nothing = not varies(borders) and not any(map(any, borders))
        if adds_nothing and (pads.buffer.shared or x.strides == dense_strides(shape, padded_order(x))):
            return x
        return pad(builder, x, borders, value, self.mode)


class CenterCropPad(Operator):
    names = ("CenterCropPad",)
    attributes = {"axes": None}
    arity = (2, 2)
    shape_inputs = (1,)

    def _shape(self, shape: Shape, wanted: "Array | Tensor") -> Shape:
        axes, sizes = distinct_axes(self.attrs["axes"] or range(len(shape)), len(shape)), integers(wanted, "the shape")
        if len(sizes) != len(axes):
            raise InputError(f"it has {len(sizes)} sizes for {len(axes)} axes")
        return checked_shape([sizes[axes.index(a)] if a in axes else size for a, size in enumerate(shape)])

    def infer(self, x: Tensor, wanted: Tensor) -> Type:
        return x.dtype, self._shape(x.shape, wanted)

    def evaluate(self, x: Array, wanted: Array) -> Array:
        y = np.zeros(self._shape(x.shape, wanted), x.dtype)
        _centre(y, x.shape)[...] = _centre(x, y.shape)
        return y


def _centre(x: Array, shape: Shape) -> Array:
    starts = [max(size - part, 0) // 2 for size, part in zip(x.shape, shape, strict=True)]
    return x[tuple([slice(start, start + part) for start, part in zip(starts, shape, strict=True)])]
