"""Padding. Pad runs as copies: the input into the middle, and then the borders of one axis after another."""

from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..steps.builder import Builder
from ..steps.tensor import INT64, Tensor, known
from .base import Editor, Operator, Type
from .checks import attributes_to_inputs, checked_shape, choice, distinct_axes, elements, integers

# For one axis: the first element kept, how many are, and what is added before and after them.
Extent = tuple[int, int, int, int]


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
        self.mode = choice(self.attrs, "mode", "constant", "reflect", "edge", "wrap")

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
        extents = [(0, size, 0, 0) for size in shape]
        for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
            total = shape[axis] + before + after
            kept = max(0, shape[axis] + min(before, 0) + min(after, 0))
            if total < 0 or (total and not kept and self.mode != "constant"):
                raise InputError(f"cannot pad axis {axis} of {show_shape(shape)} by {before} and {after}")
            first = max(before, 0) if kept else total
            extents[axis] = (max(-before, 0) if kept else 0, kept, first, total - kept - first)
        return extents

    def infer(self, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None) -> Type:
        if value is not None and value.size > 1:
            raise InputError(f"constant_value must be one number, got shape {show_shape(value.shape)}")
        return x.dtype, checked_shape(sum(extent[1:]) for extent in self._extents(x.shape, pads, axes))

    def evaluate(self, x: Array, pads: Array, value: "Array | None" = None, axes: "Array | None" = None) -> Array:
        extents = self._extents(x.shape, pads, axes)
        x = np.asarray(x[tuple([slice(start, start + kept) for start, kept, _, _ in extents])])
        if self.mode != "constant" and x.size and x.ndim:
            padded: Array = np.pad(x, [extent[2:] for extent in extents], self.mode)  # type: ignore[call-overload]
            return padded
        fill = 0 if value is None or not value.size else value.reshape(())
        result = np.full([sum(extent[1:]) for extent in extents], fill, x.dtype)
        result[tuple([slice(before, before + kept) for _, kept, before, _ in extents])] = x
        return result

    def plan(
        self, builder: Builder, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        extents = self._extents(x.shape, pads, axes)
        shape = checked_shape([sum(extent[1:]) for extent in extents])
        if value is None or not value.size or self.mode != "constant":
            value = known(np.zeros((), x.dtype))
        # A border that is wider than the data repeats it, which is no single copy.
        repeats = any(max(wide) > kept - (self.mode == "reflect") for _, kept, *wide in extents if any(wide))
        if value.dtype != x.dtype or value.size > 1 or (repeats and self.mode in ("reflect", "wrap")):
            return self.plan_numpy(builder, x, pads, value, axes)

        for axis, (start, kept, _, _) in enumerate(extents):
            if kept != x.shape[axis]:
                x = x.narrow(axis, start, kept)
        if x.shape == shape:
            return x
        result = builder.new(x.dtype, shape, None if 0 in x.strides else x.order())
        padded = [(axis, *extent[1:]) for axis, extent in enumerate(extents) if any(extent[2:])]
        regions = [result]
        for axis, kept, before, _ in padded:
            regions.append(regions[-1].narrow(axis, before, kept))
        builder.write(x, regions.pop())
        for (axis, kept, before, after), region in zip(reversed(padded), reversed(regions), strict=True):
            for start, size in ((0, before), (before + kept, after)):
                if size:
                    border = region.narrow(axis, start, size)
                    if self.mode == "constant":
                        builder.write(value.view(border.shape, (0,) * x.ndim), border)
                    else:
                        builder.write(self._source(region.narrow(axis, before, kept), axis, size, not start), border)
        return result

    def _source(self, data: Tensor, axis: int, size: int, leading: bool) -> Tensor:
        """The view of the data that a border of `size` holds."""
        last = data.shape[axis] - 1
        if self.mode == "edge":
            first, step = 0 if leading else last, 0
        elif self.mode == "reflect":
            first, step = size if leading else last - 1, -1
        else:
            first, step = last + 1 - size if leading else 0, 1
        view = data.narrow(axis, first, size)
        return view.view(view.shape, (*view.strides[:axis], view.strides[axis] * step, *view.strides[axis + 1 :]))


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
