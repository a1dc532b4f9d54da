"""Observers of a model's tensors. They work inside the run, so no more tensors exist at once than usual."""

from collections.abc import Callable
from math import prod
from typing import Protocol

import numpy as np

from ..graph import Array, Node, Shape
from ..lowering.matmul import multiply
from ..ops.base import REQUIRED, Operator
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .editing import Editor, add_node
from .layers import Layer

ROWS = 512
"""How many rows of each input go into its Hessians."""
DEPTHWISE_ROWS = 64
"""A depthwise layer takes only so many rows, because its blocks are small and many."""


class Observer(Protocol):
    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        """Add the steps that observe a tensor, and return what its readers are to get."""


class Observe(Operator):
    """Hands its input to an `Observer`."""

    names = ("weebill.Observe",)
    attributes = {"observer": REQUIRED}

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        observer: Observer = self.attrs["observer"]
        return observer.plan(builder, x) if x.dtype == FLOAT and 0 not in x.shape else x


def observe_input(editor: Editor, original: Node, observer: Observer, index: int = 0) -> None:
    node = editor.copies[original]
    editor.set_input(
        node, index, add_node(editor, node, "weebill.Observe", [node.inputs[index]], {"observer": observer})
    )


def observe_output(editor: Editor, original: Node, observer: Observer) -> None:
    identity, y = editor.detach_output(original)
    editor.replace(identity, Node("weebill.Observe", [y], identity.outputs, {"observer": observer}, original.name))


def watch(builder: Builder, function: Callable[..., None], *tensors: Tensor) -> None:
    """Add a step that calls a function on the values of some tensors."""

    def call(*values: Array) -> Array:
        function(*values)
        return np.zeros((), FLOAT)

    builder.numpy(call, tensors, [builder.new(FLOAT, ())])


def reduce_channels(function: np.ufunc, x: Array, axis: int = 1) -> Array:
    """Reduce a tensor to one number for each channel."""
    x = np.moveaxis(x, axis, -1)
    for _ in range(x.ndim - 1):  # From the outside in, NumPy's inner loops are long.
        x = function.reduce(x, 0)
    return x


class Statistics:
    """Sums over a layer's inputs, whose size does not depend on how many there were."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.low = np.zeros(layer.channels, np.float32)
        self.high = np.zeros(layer.channels, np.float32)
        self.hessians = np.zeros((layer.channels * layer.taps // layer.block_size, *[layer.block_size] * 2), np.float32)
        """For each block, the sum of the rows' outer products."""
        self.rows = 0
        self._random = np.random.default_rng(0)

    def rows_shape(self, x: Shape) -> Shape | None:
        """Return the shape of `sample`'s result, or None for an empty or wrong input, which the layer then reports."""
        layer = self.layer
        if 0 in x or not -len(x) <= layer.channel_axis < len(x) or x[layer.channel_axis] != layer.channels:
            return None
        if not layer.is_matrix and len(x) != layer.values.ndim:
            return None
        return len(self.hessians), self._row_count(x), layer.block_size

    def _row_count(self, x: Shape) -> int:
        return min(prod(x) // self.layer.channels, ROWS if self.layer.group_channels > 1 else DEPTHWISE_ROWS)

    def sample(self, x: Array) -> Array:
        """Some of what the layer multiplies by its weights, as [block, row, input]."""
        count = self._row_count(x.shape)
        rows = self._rows(np.moveaxis(x, self.layer.channel_axis, -1), count)
        return rows.reshape(count, *self.hessians.shape[:2]).transpose(1, 0, 2)

    def add(self, x: Array, hessians: Array) -> None:
        """Take in an input, and the Hessians of a sample of it."""
        low, high = (reduce_channels(extreme, x, self.layer.channel_axis) for extreme in (np.minimum, np.maximum))
        hessians = self.hessians + hessians
        if np.isfinite(high - low).all() and np.isfinite(hessians).all():
            self.low, self.high, self.hessians = np.minimum(self.low, low), np.maximum(self.high, high), hessians
            self.rows += self._row_count(x.shape)

    def _rows(self, x: Array, wanted_rows: int) -> Array:
        """Return a sample of the layer's input rows, as [row, channel, tap]. `x` has its channels last."""
        x = x[None] if x.ndim == 1 else x
        count = prod(x.shape[:-1])
        chosen = np.arange(count) if count <= wanted_rows else self._random.integers(count, size=wanted_rows)
        batch, *places = (index[:, None] for index in np.unravel_index(chosen, x.shape[:-1]))
        if self.layer.taps == 1:
            return np.asarray(x[(batch, *places)])
        kernel = self.layer.values.shape[2:]
        dilations = self.layer.node.attrs.get("dilations") or (1,) * len(kernel)
        offsets = np.indices(kernel).reshape(len(kernel), -1)
        inside = np.ones((len(chosen), self.layer.taps), bool)
        for axis, (size, dilation) in enumerate(zip(kernel, dilations, strict=True)):
            wanted = places[axis] + (offsets[axis] - size // 2) * dilation
            places[axis] = wanted.clip(0, x.shape[axis + 1] - 1)
            inside &= places[axis] == wanted
        return np.asarray(x[(batch, *places)] * inside[..., None]).transpose(0, 2, 1)

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        """The Hessians come from our own kernel, because the threads of NumPy's BLAS would fight the model's."""
        if (shape := self.rows_shape(x.shape)) is not None:
            rows = builder.new(FLOAT, shape)
            builder.numpy(self.sample, [x], [rows])
            watch(builder, self.add, x, multiply(builder, rows.transpose((0, 2, 1)), rows))
        return x
