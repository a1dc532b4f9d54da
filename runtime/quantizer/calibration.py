"""What the layers' inputs look like. They are observed inside the run, so no more of them exist at once than usual."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..graph import Array, Graph, Node, Shape
from ..lowering.matmul import multiply
from ..ops.base import REQUIRED, Operator
from ..passes.rewrite import Rewriter
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .editing import edited
from .layers import Layer

ROWS = 512
"""How many rows of each input go into its moments."""
DEPTHWISE_ROWS = 64
"""A depthwise layer's blocks are small, and many."""


class Statistics:
    """Sums over a layer's inputs, whose size does not depend on how many there were."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.low = np.zeros(layer.channels, np.float32)
        self.high = np.zeros(layer.channels, np.float32)
        self.moments = np.zeros((layer.channels * layer.taps // layer.block_size, *[layer.block_size] * 2), np.float32)
        """For each block, the sum of the rows' outer products."""
        self.rows = 0
        self.products = 0.0
        """The layer's multiplications."""
        self.headroom = 1.0
        """How much further than usual other inputs may reach."""
        self._random = np.random.default_rng(0)

    def rows_shape(self, x: Shape) -> Shape | None:
        """That of `sample`'s result. None if the input is empty or wrong, which the layer itself then says."""
        layer = self.layer
        if 0 in x or not -len(x) <= layer.channel_axis < len(x) or x[layer.channel_axis] != layer.channels:
            return None
        if not layer.is_matrix and len(x) != layer.values.ndim:
            return None
        return len(self.moments), self._row_count(x), layer.block_size

    def _row_count(self, x: Shape) -> int:
        return min(prod(x) // self.layer.channels, ROWS if self.layer.group_channels > 1 else DEPTHWISE_ROWS)

    def sample(self, x: Array) -> Array:
        """Some of what the layer multiplies by its weights, as [block, row, input]."""
        count = self._row_count(x.shape)
        rows = self._rows(np.moveaxis(x, self.layer.channel_axis, -1), count)
        return rows.reshape(count, *self.moments.shape[:2]).transpose(1, 0, 2)

    def add(self, x: Array, moments: Array) -> None:
        """Take in an input, and the moments of a sample of it."""
        layer = self.layer
        x = np.moveaxis(x, layer.channel_axis, -1)
        low, high = x, x
        for _ in range(x.ndim - 1):  # From the outside in, NumPy's inner loops are long.
            low, high = low.min(0), high.max(0)
        moments = self.moments + moments
        if np.isfinite(high - low).all() and np.isfinite(moments).all():
            self.low, self.high, self.moments = np.minimum(self.low, low), np.maximum(self.high, high), moments
            self.rows += self._row_count(x.shape)
            skipped = prod(layer.node.attrs.get("strides") or ()) if layer.node.op == "Conv" else 1
            self.products += x.size / layer.channels * layer.values.size / skipped

    def _rows(self, x: Array, wanted_rows: int) -> Array:
        """As [row, channel, tap]. `x` has its channels last."""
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


class Observe(Operator):
    """Passes its input on, and adds it to a layer's statistics."""

    names = ("weebill.Observe",)
    attributes = {"statistics": REQUIRED}

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        """The moments come from our own kernel: NumPy's BLAS may be slow, or fight the model's threads for cores."""
        statistics: Statistics = self.attrs["statistics"]
        shape = statistics.rows_shape(x.shape)
        if shape is not None and x.dtype == FLOAT:
            rows = builder.new(FLOAT, shape)

            def add(x: Array, moments: Array) -> Array:
                statistics.add(x, moments)
                return np.zeros((), FLOAT)

            builder.numpy(statistics.sample, [x], [rows])
            builder.numpy(add, [x, multiply(builder, rows.transpose((0, 2, 1)), rows)], [builder.new(FLOAT, ())])
        return x


def observed(graph: Graph, statistics: Sequence[Statistics]) -> Graph:
    """A copy of the graph that fills `statistics` as it runs."""

    def observe(editor: Rewriter, node: Node, each: Statistics) -> None:
        seen = editor.name()
        editor.insert(node, Node("weebill.Observe", node.inputs[:1], [seen], {"statistics": each}, node.name))
        editor.set_input(node, 0, seen)

    return edited(graph, [(each.layer.node, each) for each in statistics], observe)
