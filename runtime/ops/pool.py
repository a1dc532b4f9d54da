"""Max and average pooling, over windows or over a whole image."""

from math import prod
from typing import Any

import numpy as np

from .. import costs
from ..errors import InputError, UnsupportedError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.chain import LINK_TYPES, is_image
from ..lowering.pool import average_pool, max_pool
from ..lowering.reduce import REDUCE_MAX, REDUCE_SUM, reduced
from ..lowering.window import Window
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, INT64, Tensor, channels_last, derive, known
from ..system.memory import require_table
from . import create
from .base import REQUIRED, Operator, Type
from .window import Windowed


class Pool(Windowed):
    attributes = {**Windowed.attributes, "kernel_shape": REQUIRED, "ceil_mode": 0}
    takes_deferred = True
    kinds = "f"

    def place(self, x: "Tensor | Array") -> tuple[Window, Shape, Shape]:
        if x.dtype.kind not in self.kinds:
            raise InputError(f"it does not take {x.dtype}")
        # ONNX Runtime rounds the number of windows towards zero, and models count on it for small images.
        return self.slide(x.shape, self.attrs["kernel_shape"], bool(self.attrs["ceil_mode"]), overhang=True)

    def infer(self, x: Tensor) -> list[Type]:
        _, size, _ = self.place(x)
        shape = (*x.shape[:2], *size)
        return [(x.dtype, shape), (INT64, shape)][: len(self.node.outputs)]

    def cost(self, x: Tensor) -> float:
        window, size, _ = self.place(x)
        return prod(window.kernel) * (costs.NUMPY_CALL + costs.NUMPY_ELEMENT * prod(x.shape[:2]) * prod(size))


class MaxPool(Pool):
    names = ("MaxPool",)
    stable_since = 13
    added_in = {("ceil_mode", 1): 22}
    attributes = {**Pool.attributes, "storage_order": 0}
    most_outputs = 2
    kinds = "fiu"
    optional_outputs = True
    output_types = (0, INT64)

    def evaluate(self, x: Array) -> list[Array]:
        window, size, _ = self.place(x)
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        padded = window.padded(x, size, lowest)
        y = np.full((*x.shape[:2], *size), lowest, x.dtype)
        if not any(self.node.outputs[1:]):
            for _, index in window.taps(size):
                np.maximum(y, padded[index], out=y)
            return [y]
        order: Any = "F" if self.attrs["storage_order"] else "C"
        pixels = np.arange(prod(x.shape[2:]), dtype=INT64).reshape(x.shape[2:], order=order)
        planes = np.arange(prod(x.shape[:2]), dtype=INT64).reshape(x.shape[:2] + (1,) * len(size))
        places, found = window.padded(planes * pixels.size + pixels, size, -1), np.full(y.shape, -1, INT64)
        for _, index in window.taps(size):
            better = (padded[index] > y) | (found < 0)
            y, found = np.where(better, padded[index], y), np.where(better, places[index], found)
        return [y, found]

    def plan(self, builder: Builder, x: Tensor) -> Tensor | list[Tensor]:
        if not is_image(x, *LINK_TYPES):
            return self.plan_numpy(builder, x)
        window, size, _ = self.place(x)
        if not any(self.node.outputs[1:]):
            return max_pool(builder, x, window, (*x.shape[:2], *size))
        is_inside = all(span <= length for span, length in zip(window.spans(size), x.shape[2:], strict=True))
        if x.dtype != FLOAT or any(window.pads) or not is_inside or self.attrs["storage_order"]:
            return self.plan_numpy(builder, x)
        from ..lowering.pool_indices import max_pool_with_indices

        return max_pool_with_indices(builder, builder.stored(x), window, size)


def _taps_inside(
    outputs: int, taps: int, stride: int, dilation: int, pad: int, low: int, high: int, later: int
) -> Array:
    """Count the taps of each output that lie from `low` to `high`, along an axis with `later` axes after it."""
    require_table(outputs)
    starts = np.arange(outputs, dtype=INT64) * stride - pad
    first, stop = (np.clip(-((starts - edge) // dilation), 0, taps) for edge in (low, high))
    counts: Array = np.maximum(stop - first, 1).reshape(-1, *[1] * later)
    return counts


class AveragePool(Pool):
    names = ("AveragePool",)
    stable_since = 13
    added_in = {"dilations": 19, ("ceil_mode", 1): 22}
    attributes = {**Pool.attributes, "count_include_pad": 0}

    def _counts(self, shape: Shape, window: Window, size: Shape, after: Shape) -> list["int | Array"]:
        """Return for each axis the taps that count at each output, as one number or as an array that broadcasts."""
        counts: list[int | Array] = []
        axes = zip(window.kernel, window.strides, window.dilations, window.pads, strict=True)
        for axis, (taps, stride, dilation, pad) in enumerate(axes):
            low, high = 0, shape[2 + axis]
            if self.attrs["count_include_pad"]:
                low, high = -pad, high + after[axis]
            if -pad >= low and window.spans(size)[axis] - pad <= high:
                counts.append(taps)
                continue
            if dilation > 1 and self.attrs["count_include_pad"]:
                # ONNX's tests count the taps past the end here, and ONNX Runtime does not.
                raise UnsupportedError("count_include_pad is not supported where ceil_mode adds a dilated window")
            counts.append(
                derive(_taps_inside, size[axis], taps, stride, dilation, pad, low, high, len(size) - 1 - axis)
            )
        return counts

    def evaluate(self, x: Array) -> Array:
        window, size, after = self.place(x)
        padded, y = window.padded(x, size), np.zeros((*x.shape[:2], *size), x.dtype)
        for _, index in window.taps(size):
            y += padded[index]
        for count in self._counts(x.shape, window, size, after):
            y /= count
        return y

    def plan(self, builder: Builder, x: Tensor) -> Tensor | list[Tensor]:
        if not is_image(x, FLOAT, HALF):
            return self.plan_numpy(builder, x)
        window, size, after = self.place(x)
        is_untouched = (window.kernel[-1], window.strides[-1], window.pads[-1], after[-1]) == (1, 1, 0, 0)
        if x.ndim < 4 or x.shape[1] != 1 or not is_untouched:
            return average_pool(builder, x, window, (*x.shape[:2], *size), self._counts(x.shape, window, size, after))
        # One channel would leave the vectors empty, so the last axis takes its place. PyTorch exports LRN in this way.
        swap, size = (0, x.ndim - 1, *range(2, x.ndim - 1)), size[:-1]
        x = builder.stored(x).transpose(swap)
        window = Window(window.kernel[:-1], window.strides[:-1], window.dilations[:-1], window.pads[:-1])
        y = average_pool(builder, x, window, (*x.shape[:2], *size), self._counts(x.shape, window, size, after))
        y = builder.stored(y).transpose(channels_last(y.ndim))
        return y.view((y.shape[0], 1, *y.shape[1:]), (y.strides[0], *y.strides))


class GlobalPool(Operator):
    """A reduction over the spatial axes."""

    names = ("GlobalAveragePool", "GlobalMaxPool")
    stable_since = 13

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        op = "ReduceMean" if node.op == "GlobalAveragePool" else "ReduceMax"
        self._reduction = create(Node(op, [*node.inputs, "axes"], node.outputs, name=node.name))

    def plan(self, builder: Builder, x: Tensor) -> Tensor | list[Tensor]:
        if x.ndim < 3:
            raise InputError(f"input of shape {show_shape(x.shape)} has no spatial axis")
        if x.dtype == FLOAT and 0 not in x.shape:
            mean = self.node.op == "GlobalAveragePool"
            return reduced(builder, REDUCE_SUM if mean else REDUCE_MAX, x, range(2, x.ndim), mean)
        return self._reduction.plan(builder, x, known(np.arange(2, x.ndim, dtype=INT64)))
