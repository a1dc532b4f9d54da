"""Operators whose results are parts of their input, and so views of it."""

from itertools import accumulate
from typing import Any

import numpy as np

from ..errors import InputError, printable
from ..graph import Array, Node, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Editor, Operator, Type, axis_index
from .checks import attributes_to_inputs, distinct_axes, integers

# Exporters write the largest integer for "to the end", also where they step backwards.
_ENDLESS = (2**31 - 1, 2**63 - 1)


class Kept(NamedTuple):
    """The indices that a slice keeps along one axis. Unlike those of a `range`, its fields may be symbolic."""

    start: int
    size: int
    step: int


def _within(index: int, size: int, low: int, high: int) -> int:
    """Count from the start an index that may count from the end, and clamp it."""
    index = index + size if index < 0 else index
    return low if index < low else high if index > high else index


def _kept(start: int, stop: int, step: int) -> Kept:
    return Kept(start, max(0, -((start - stop) // step)), step)


class Slice(Operator):
    names = ("Slice",)
    stable_since = 13
    arity = (3, 5)
    shape_inputs = (1, 2, 3, 4)
    views = takes_sizes = takes_strings = True

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 10 <= target:
            attributes_to_inputs(node, editor, "starts", "ends", "axes")
        return [node]

    def _ranges(self, shape: Shape, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> dict[int, Kept]:
        """Return the indices that are kept along each sliced axis."""
        starts, ends = integers(starts, "starts"), integers(ends, "ends")
        axes = distinct_axes(range(len(starts)) if axes is None else integers(axes, "axes"), len(shape))
        steps = [1] * len(starts) if steps is None else integers(steps, "steps")
        if not len(starts) == len(ends) == len(axes) == len(steps):
            raise InputError("starts, ends, axes and steps differ in length")
        ranges = {}
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            size = shape[axis]
            if step > 0:
                ranges[axis] = _kept(_within(start, size, 0, size), _within(end, size, 0, size), step)
            elif step < 0:
                stop = -1 if end in _ENDLESS else _within(end, size, -1, size - 1)
                ranges[axis] = _kept(_within(start, size, 0, size - 1) if size else -1, stop, step)
            else:
                raise InputError("a step is 0")
        return ranges

    def infer(self, x: Tensor, *bounds: Tensor | None) -> Type:
        shape = list(x.shape)
        for axis, kept in self._ranges(x.shape, *bounds).items():
            shape[axis] = kept.size
        return x.dtype, tuple(shape)

    def evaluate(self, x: Array, *bounds: "Array | None") -> Array:
        index: list[Any] = [slice(None)] * x.ndim
        for axis, kept in self._ranges(x.shape, *bounds).items():
            stop = kept.start + kept.size * kept.step
            index[axis] = slice(kept.start, stop if stop >= 0 else None, kept.step) if kept.size else slice(0)
        return np.asarray(x[tuple(index)])

    def plan(self, builder: Builder, x: Tensor, *bounds: Tensor | None) -> Tensor:
        shape, strides, skip = list(x.shape), list(x.strides), 0
        for axis, kept in self._ranges(x.shape, *bounds).items():
            shape[axis] = kept.size
            if kept.size:
                skip += kept.start * strides[axis]
            if kept.step != 1 and kept.size > 1:
                strides[axis] *= kept.step
        return x.view(tuple(shape), tuple(strides), skip)


class Split(Operator):
    names = ("Split",)
    stable_since = 13
    added_in = {"num_outputs": 18}
    since = 2
    attributes = {"axis": 0, "num_outputs": None}
    arity = (1, 2)
    most_outputs = None
    shape_inputs = (1,)
    views = takes_sizes = takes_strings = True

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 13 <= target:
            attributes_to_inputs(node, editor, "split")
        if opset < 18 <= target and len(node.inputs) == 1:
            node.attrs["num_outputs"] = len(node.outputs)
        return [node]

    def _parts(self, shape: Shape, split: "Array | Tensor | None") -> tuple[int, list[tuple[int, int]]]:
        """Return the axis, and the start and the size of each part."""
        axis = axis_index(self.attrs["axis"], len(shape))
        total, count = shape[axis], len(self.node.outputs)
        if split is not None and split.size:
            sizes = integers(split, "split")
        elif self.attrs["num_outputs"] in (None, count):
            most = -(-total // count)
            sizes = [max(0, min(most, total - part * most)) for part in range(count)]
        else:
            raise InputError(f"num_outputs is {self.attrs['num_outputs']}, but it has {count} outputs")
        if len(sizes) != count or sum(sizes) != total or min(sizes) < 0:
            raise InputError(f"cannot split {total} into {count} parts of sizes {printable(str(sizes))}")
        return axis, list(zip(accumulate(sizes, initial=0), sizes, strict=False))

    def infer(self, x: Tensor, split: Tensor | None = None) -> list[Type]:
        axis, parts = self._parts(x.shape, split)
        return [(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for _, size in parts]

    def evaluate(self, x: Array, split: "Array | None" = None) -> list[Array]:
        axis, parts = self._parts(x.shape, split)
        return [x[(slice(None),) * axis + (slice(start, start + size),)] for start, size in parts]

    def plan(self, builder: Builder, x: Tensor, split: Tensor | None = None) -> list[Tensor]:
        axis, parts = self._parts(x.shape, split)
        return [x.narrow(axis, start if size else 0, size) for start, size in parts]
