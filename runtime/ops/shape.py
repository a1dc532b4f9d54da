"""Operators that read a shape or give data a new one. They are views wherever strides allow."""

from math import prod
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError, UnsupportedError, show_shape
from ..graph import Array, Node, Shape
from ..steps.builder import Builder
from ..steps.tensor import BOOL, INT64, Tensor, channels_last, dense_strides, known
from .base import Editor, Operator, Type, axis_index
from .checks import attributes_to_inputs, checked_shape, distinct_axes, integers, number


def reshaped_view(x: Tensor, shape: Shape) -> Tensor | None:
    """Return a view of `x` with another shape of the same size, or None if its strides allow none."""
    if 0 in shape:
        return x.view(shape, dense_strides(shape))
    # From the last axis on, cut the new axes out of runs of old ones that follow each other in memory.
    old = [pair for pair in zip(x.shape, x.strides, strict=True) if pair[0] != 1]
    strides = []
    left = step = 1
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = old.pop()
        while left % size:
            outer, stride = old.pop()
            if stride != left * step:
                return None
            left *= outer
        strides.append(step)
        left //= size
        step *= size
    return x.view(shape, tuple(strides[::-1]))


def reshaped(builder: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Give a stored tensor another shape of the same size, as a view or else as a copy."""
    view = reshaped_view(x, shape)
    if view is not None:
        return view
    # Shuffled channels of a channels-last image stay channels-last.
    image = len(shape) == 4 and shape[2:] == x.shape[-2:] and shape[0] == x.shape[0] and x.strides[-1] > 1
    result = builder.new(x.dtype, shape, channels_last(4) if image else None)
    destination = reshaped_view(result, x.shape)
    assert destination is not None
    builder.write(x, destination)
    return result


class Reshaping(Operator):
    """An operator that keeps the elements and their order. A subclass gives the new `shape`."""

    views = reshapes = takes_sizes = takes_strings = True

    def shape(self, old: Shape, argument: Any = None, /) -> Shape:
        raise NotImplementedError

    def infer(self, x: Tensor, argument: Tensor | None = None) -> Type:
        return x.dtype, self.shape(x.shape, argument)

    def evaluate(self, x: Array, argument: "Array | None" = None) -> Array:
        return x.reshape(self.shape(x.shape, argument))

    def plan(self, builder: Builder, x: Tensor, argument: Tensor | None = None) -> Tensor:
        return reshaped(builder, x, self.shape(x.shape, argument))


class Reshape(Reshaping):
    names = ("Reshape",)
    stable_since = 13
    added_in = {"allowzero": 14}
    since = 5
    attributes = {"allowzero": 0}
    arity = (2, 2)
    shape_inputs = (1,)

    def shape(self, old: Shape, wanted: Any = None, /) -> Shape:
        sizes = integers(wanted, "the shape")
        if 0 in sizes and not self.attrs["allowzero"]:
            if 0 in sizes[len(old) :]:
                raise InputError(f"shape {show_shape(sizes)} copies a size that {show_shape(old)} does not have")
            sizes = [size or old[axis] for axis, size in enumerate(sizes)]
        free = sizes.index(-1) if -1 in sizes else None
        if free is not None:
            sizes[free] = 1
        fixed, total = prod(checked_shape(sizes)), prod(old)
        if free is not None and fixed and total % fixed == 0:
            sizes[free] = total // fixed
        elif free is not None or fixed != total:
            raise InputError(f"cannot reshape {show_shape(old)} to {show_shape(integers(wanted, 'the shape'))}")
        return tuple(sizes)


class Flatten(Reshaping):
    names = ("Flatten",)
    stable_since = 13
    attributes = {"axis": 1}

    def shape(self, old: Shape, _: Any = None, /) -> Shape:
        axis = self.attrs["axis"]
        if not -len(old) <= axis <= len(old):
            raise InputError(f"axis {axis} is out of range for {len(old)} dimensions")
        return prod(old[:axis]), prod(old[axis:])


class Squeeze(Reshaping):
    names: ClassVar[tuple[str, ...]] = ("Squeeze",)
    stable_since = 13
    arity = (1, 2)
    shape_inputs = (1,)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 13 <= target:
            attributes_to_inputs(node, editor, "axes")
        return [node]

    def shape(self, old: Shape, axes: Any = None, /) -> Shape:
        # ONNX Runtime reads an empty list as no list, and exporters rely on it.
        if axes is None or not axes.size:
            return tuple([size for size in old if size != 1])
        dropped = [axis_index(axis, len(old)) for axis in integers(axes, "axes")]
        for axis in dropped:
            if old[axis] != 1:
                raise InputError(f"axis {axis} of {show_shape(old)} is not of size 1")
        return tuple([size for axis, size in enumerate(old) if axis not in dropped])


class Unsqueeze(Squeeze):
    names = ("Unsqueeze",)
    stable_since = 13
    arity = (2, 2)

    def shape(self, old: Shape, axes: Any = None, /) -> Shape:
        added = integers(axes, "axes")
        checked_shape((1,) * (len(old) + len(added)))
        sizes = list(old)
        for axis in sorted(distinct_axes(added, len(old) + len(added))):
            sizes.insert(axis, 1)
        return tuple(sizes)


class Identity(Operator):
    names = ("Identity",)
    takes_sizes = True
    stable_since = 13

    def infer(self, x: Tensor) -> Type:
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        return x

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        return x


class Dropout(Operator):
    """In inference the output is the input, and the mask is all true."""

    names = ("Dropout",)
    since = 7
    attributes = {"seed": 0}
    arity = (1, 3)
    most_outputs = 2
    shape_inputs = (1, 2)
    optional_outputs = True
    output_types = (0, BOOL)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 12 <= target:
            node.attrs.pop("ratio", None)
        return [node]

    def infer(self, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> list[Type]:
        if training is not None and number(training, "training_mode") and (ratio is None or number(ratio, "ratio")):
            raise UnsupportedError("training mode is not supported")
        return [(x.dtype, x.shape), (BOOL, x.shape)][: len(self.node.outputs)]

    def plan(self, builder: Builder, x: Tensor, *_: Tensor | None) -> list[Tensor]:
        return [x, known(np.array(True)).broadcast(x.shape)][: len(self.infer(x, *_))]


class Transpose(Operator):
    names = ("Transpose",)
    stable_since = 13
    attributes = {"perm": None}
    views = takes_sizes = takes_strings = True

    def _order(self, ndim: int) -> Shape:
        order: Shape | None = self.attrs["perm"]
        if order is None:
            return tuple(range(ndim))[::-1]
        if sorted(order) != list(range(ndim)):
            raise InputError(f"perm {show_shape(order[:40])} is not an order of {ndim} axes")
        return order

    def infer(self, x: Tensor) -> Type:
        return x.dtype, tuple([x.shape[axis] for axis in self._order(x.ndim)])

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self._order(x.ndim))

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        return x.transpose(self._order(x.ndim))


class Expand(Operator):
    names = ("Expand",)
    stable_since = 13
    arity = (2, 2)
    shape_inputs = (1,)
    views = takes_sizes = takes_strings = True

    def _shape(self, old: Shape, wanted: "Array | Tensor") -> Shape:
        sizes = integers(wanted, "the shape")
        sizes[:0] = [1] * (len(old) - len(sizes))
        for axis, size in enumerate(old, len(sizes) - len(old)):
            if sizes[axis] == 1:
                sizes[axis] = size
            elif size not in (1, sizes[axis]):
                raise InputError(f"cannot expand {show_shape(old)} to {show_shape(integers(wanted, 'the shape'))}")
        return checked_shape(sizes)

    def infer(self, x: Tensor, shape: Tensor) -> Type:
        return x.dtype, self._shape(x.shape, shape)

    def evaluate(self, x: Array, shape: Array) -> Array:
        result = np.empty(self._shape(x.shape, shape), x.dtype)
        result[...] = x
        return result

    def plan(self, builder: Builder, x: Tensor, shape: Tensor) -> Tensor:
        return x.broadcast(self._shape(x.shape, shape))


class ShapeOf(Operator):
    names = ("Shape",)
    stable_since = 13
    added_in = {"start": 15, "end": 15}
    attributes = {"start": 0, "end": None}
    reads_data = False
    output_types = (INT64,)
    takes_strings = True

    def infer(self, x: Tensor) -> Type:
        return INT64, (len(x.shape[self.attrs["start"] : self.attrs["end"]]),)

    def evaluate(self, x: "Array | Tensor") -> Array:
        return np.array(x.shape[self.attrs["start"] : self.attrs["end"]], object)


class Size(Operator):
    names = ("Size",)
    stable_since = 13
    reads_data = False
    output_types = (INT64,)
    takes_strings = True

    def infer(self, x: Tensor) -> Type:
        return INT64, ()

    def evaluate(self, x: "Array | Tensor") -> Array:
        return np.array(prod(x.shape), object)
