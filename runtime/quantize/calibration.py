"""What the layers' inputs look like. They are observed inside the run, so no more of them exist at once than usual."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..graph import Array, Graph, Node
from ..ops.base import REQUIRED, Operator, Type
from ..passes.rewrite import Rewriter
from ..tensor import Tensor
from .editing import edited
from .layers import Layer

ROWS = 512
"""How many rows of each input go into its moments."""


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
        self._random = np.random.default_rng(0)

    def add(self, x: Array) -> None:
        layer = self.layer
        x = np.moveaxis(x, layer.channel_axis, -1)
        if not x.size or x.shape[-1] != layer.channels:
            return  # The layer itself says what is wrong with the latter.
        pixels = tuple(range(x.ndim - 1))
        low, high = x.min(pixels), x.max(pixels)
        rows = self._rows(x).reshape(-1, *self.moments.shape[:2]).transpose(1, 0, 2)
        rows = np.ascontiguousarray(rows)
        moments = self.moments + rows.transpose(0, 2, 1) @ rows
        if np.isfinite(high - low).all() and np.isfinite(moments).all():
            self.low, self.high, self.moments = np.minimum(self.low, low), np.maximum(self.high, high), moments
            self.rows += rows.shape[1]
            skipped = prod(layer.node.attrs.get("strides") or ()) if layer.node.op == "Conv" else 1
            self.products += x.size / layer.channels * layer.values.size / skipped

    def _rows(self, x: Array) -> Array:
        """Some of what the layer multiplies by its weights, as [row, channel, tap]. `x` has its channels last."""
        x = x[None] if x.ndim == 1 else x
        count = prod(x.shape[:-1])
        chosen = np.arange(count) if count <= ROWS else self._random.integers(count, size=ROWS)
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
    random = True  # It must run every time.

    def infer(self, x: Tensor) -> Type:
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        self.attrs["statistics"].add(x)
        return x


def observed(graph: Graph, statistics: Sequence[Statistics]) -> Graph:
    """A copy of the graph that fills `statistics` as it runs."""

    def observe(editor: Rewriter, node: Node, each: Statistics) -> None:
        seen = editor.name()
        editor.insert(node, Node("weebill.Observe", node.inputs[:1], [seen], {"statistics": each}, node.name))
        editor.set_input(node, 0, seen)

    return edited(graph, [(each.layer.node, each) for each in statistics], observe)
