"""The rarer operators on sliding windows: pooling by a norm, and the ways back from windows to an image."""

from math import prod
from typing import Any

import numpy as np

from .. import costs
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.indexing import along_axis, has_kernel, scatter, zeros
from ..lowering.window import Window
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, derive, known
from .base import REQUIRED, Operator, Type
from .checks import check_floats, check_index_type, checked_shape, integers
from .gather import checked_indices
from .pool import Pool
from .shape import reshaped
from .window import Windowed


def _exponent(op: Operator) -> int:
    p: int = op.attrs["p"]
    if p < 1:
        raise ModelError(f"p must be 1 or more, but is {p}")
    return p


class LpPool(Pool):
    names = ("LpPool",)
    since = 2
    attributes = {**Pool.attributes, "p": 2}
    takes_deferred = False

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.p = _exponent(self)

    def evaluate(self, x: Array) -> Any:
        window, size, _ = self.place(x)
        powers = window.padded(np.abs(x, dtype=np.float64) ** self.p, size)
        return sum(powers[index] for _, index in window.taps(size)) ** (1 / self.p)


class GlobalLpPool(Operator):
    names = ("GlobalLpPool",)
    since = 2
    attributes = {"p": 2}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.p = _exponent(self)

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        if x.ndim < 3:
            raise InputError(f"input of shape {show_shape(x.shape)} has no spatial axis")
        return x.dtype, x.shape[:2] + (1,) * (x.ndim - 2)

    def evaluate(self, x: Array) -> Any:
        return (np.abs(x, dtype=np.float64) ** self.p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / self.p)


class MaxUnpool(Windowed):
    """The indices count the elements of the whole output, as those of MaxPool do."""

    names = ("MaxUnpool",)
    attributes = {**Windowed.attributes, "kernel_shape": REQUIRED}
    arity = (2, 3)
    shape_inputs = (2,)

    def _shape(self, shape: Shape, wanted: "Array | Tensor | None") -> Shape:
        kernel = self.attrs["kernel_shape"]
        strides, dilations, pads = self.steps(shape, kernel)
        if wanted is not None:
            return checked_shape(integers(wanted, "output_shape"))
        spans = Window(kernel, strides, dilations, ()).spans(shape[2:])
        return checked_shape([*shape[:2], *[n - pads[a] - pads[len(kernel) + a] for a, n in enumerate(spans)]])

    def infer(self, x: Tensor, indices: Tensor, wanted: Tensor | None = None) -> Type:
        check_index_type(indices)
        if indices.shape != x.shape:
            raise InputError(f"indices of shape {show_shape(indices.shape)} do not fit values {show_shape(x.shape)}")
        return x.dtype, self._shape(x.shape, wanted)

    def evaluate(self, x: Array, indices: Array, wanted: "Array | None" = None) -> Array:
        y = np.zeros(self._shape(x.shape, wanted), x.dtype)
        y.put(checked_indices(indices, y.size), x)
        return y

    def plan(
        self, builder: Builder, x: Tensor, indices: Tensor, wanted: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        y = zeros(builder, *self.infer(x, indices, wanted))
        flat, indexing = y.view((y.size,), (1,)), along_axis((y.size,), x.shape, 0)
        if not has_kernel(flat, indices, indexing):
            return self.plan_numpy(builder, x, indices, wanted)
        scatter(builder, flat, indices, x, indexing)
        return y


class Col2Im(Windowed):
    names = ("Col2Im",)
    arity = (3, 3)
    shape_inputs = (1, 2)

    def _geometry(
        self, columns: Shape, image: "Array | Tensor", block: "Array | Tensor"
    ) -> tuple[Window, Shape, Shape]:
        """Return the window, its positions along each axis, and the output's shape."""
        size, kernel = checked_shape(integers(image, "image_shape")), checked_shape(integers(block, "block_shape"))
        window, count, _ = self.slide((1, 1, *size), kernel)
        if len(columns) != 3 or columns[1] % prod(kernel) or columns[2] != prod(count):
            raise InputError(f"shape {show_shape(columns)} does not hold {prod(count)} blocks of {show_shape(kernel)}")
        return window, count, checked_shape((columns[0], columns[1] // prod(kernel), *size))

    def infer(self, x: Tensor, image: Tensor, block: Tensor) -> Type:
        return x.dtype, self._geometry(x.shape, image, block)[2]

    def cost(self, x: Tensor, image: Tensor, block: Tensor) -> float:
        return costs.NUMPY_CALL * prod(integers(block, "block_shape"))

    def evaluate(self, x: Array, image: Array, block: Array) -> Array:
        window, count, shape = self._geometry(x.shape, image, block)
        y, blocks = window.padded(np.zeros(shape, x.dtype), count), x.reshape(*shape[:2], *window.kernel, *count)
        for position, index in window.taps(count):
            y[index] += blocks[(slice(None), slice(None), *position)]
        return y[tuple([slice(pad, pad + size) for pad, size in zip((0, 0, *window.pads), shape, strict=True)])]

    def plan(self, builder: Builder, x: Tensor, image: Tensor, block: Tensor) -> "Tensor | list[Tensor]":
        """Add each tap's plane of blocks into a padded image, as a scatter with one index for each tap."""
        window, count, shape = self._geometry(x.shape, image, block)
        if x.dtype != FLOAT or 0 in shape:
            return self.plan_numpy(builder, x, image, block)
        ends = zip(window.spans(count), window.pads, shape[2:], strict=True)
        padded = zeros(builder, FLOAT, (*shape[:2], *[max(span, pad + size) for span, pad, size in ends]))
        batch_stride, plane, *strides = padded.strides
        offsets = known(derive(Window.tap_offsets, window, tuple(strides)), False, (prod(window.kernel),))
        steps = [stride * step for stride, step in zip(strides, window.strides, strict=True)]
        table = padded.view((*shape[:2], plane, *count), (batch_stride, plane, 1, *steps))
        indexing = along_axis(table.shape, offsets.shape, 2)
        scatter(builder, table, offsets, reshaped(builder, x, indexing.shape), indexing, "add")
        return padded.view(shape, padded.strides, sum([pad * n for pad, n in zip(window.pads, strides, strict=True)]))
