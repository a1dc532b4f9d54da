"""Operators that repeat or rearrange blocks. Each is one copy between views that have extra axes."""

import numpy as np

from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor, channels_last
from .base import REQUIRED, Operator, Type
from .checks import checked_shape, choice, integers
from .shape import reshaped


class Tile(Operator):
    names = ("Tile",)
    stable_since = 13
    since = 6
    arity = (2, 2)
    shape_inputs = (1,)
    takes_strings = True

    def infer(self, x: Tensor, repeats: Tensor) -> Type:
        counts = integers(repeats, "repeats")
        if len(counts) != x.ndim or min(counts, default=0) < 0:
            raise InputError(f"cannot repeat {show_shape(x.shape)} by {show_shape(counts[:40])}")
        return x.dtype, checked_shape([size * count for size, count in zip(x.shape, counts, strict=True)])

    def evaluate(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, integers(repeats, "repeats"))

    def plan(self, builder: Builder, x: Tensor, repeats: Tensor) -> Tensor:
        dtype, shape = self.infer(x, repeats)
        counts = integers(repeats, "repeats")
        if all(count == 1 or size == 1 for count, size in zip(counts, x.shape, strict=True)):
            return x.broadcast(shape)
        result, axes = builder.new(dtype, shape), []
        for count, size, stride in zip(counts, x.shape, x.strides, strict=True):
            axes += [pair for pair in ((count, 0), (size, stride)) if pair[0] != 1]
        source = x.view(tuple([size for size, _ in axes]), tuple([stride for _, stride in axes]))
        builder.write(source, reshaped(builder, result, source.shape))
        return result


class _Blocks(Operator):
    attributes = {"blocksize": REQUIRED, "mode": "DCR"}
    takes_strings = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.depth_first = choice(self.attrs, "mode", "DCR", "CRD") == "DCR"
        self.block: int = self.attrs["blocksize"]
        if self.block < 1:
            raise ModelError(f"blocksize must be positive, got {self.block}")

    def _layout(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """Return the input's shape split into six axes, their new order, and the result's shape."""
        raise NotImplementedError

    def infer(self, x: Tensor) -> Type:
        if x.ndim != 4:
            raise InputError(f"expected 4 dimensions, got shape {show_shape(x.shape)}")
        return x.dtype, checked_shape(self._layout(x.shape)[2])

    def evaluate(self, x: Array) -> Array:
        split, order, shape = self._layout(x.shape)
        return x.reshape(split).transpose(order).reshape(shape)

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        result = builder.new(*self.infer(x), channels_last(4) if x.strides[1] == 1 else None)
        split, order, _ = self._layout(x.shape)
        source = reshaped(builder, x, split).transpose(order)
        builder.write(source, reshaped(builder, result, source.shape))
        return result


class DepthToSpace(_Blocks):
    names = ("DepthToSpace",)
    stable_since = 13

    def _layout(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        (n, c, h, w), b = shape, self.block
        if c % (b * b):
            raise InputError(f"{c} channels do not divide into blocks of {b}x{b}")
        c //= b * b
        if self.depth_first:
            return (n, b, b, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * b, w * b)
        return (n, c, b, b, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * b, w * b)


class SpaceToDepth(_Blocks):
    names = ("SpaceToDepth",)
    stable_since = 13
    added_in = {"mode": 28}

    def _layout(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        (n, c, h, w), b = shape, self.block
        if h % b or w % b:
            raise InputError(f"{h}x{w} pixels do not divide into blocks of {b}x{b}")
        order = (0, 3, 5, 1, 2, 4) if self.depth_first else (0, 1, 3, 5, 2, 4)
        return (n, c, h // b, b, w // b, b), order, (n, c * b * b, h // b, w // b)
