"""A QuantizeLinear and the DequantizeLinear after it, as one step from floats to floats."""

from typing import NamedTuple, TypeAlias

import numpy as np

from ..._kernels import linear as kernels
from ..._kernels import pixelwise
from ...graph import Array
from ...lowering.chain import MOST_STAGES, DeferredChain, StageSpec, has_adjacent_channels, is_image
from ...lowering.chain_policy import loading_chain
from ...lowering.elementwise import DeferredElementwise
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor
from ..base import REQUIRED, Operator, Type
from ..concat import DeferredConcat
from .linear import without_gaps

Grid: TypeAlias = tuple[float, int, int]
"""The scale, and the lowest and the highest code less the zero point."""


class LinkSpec(NamedTuple):
    first: int
    last: int
    grid: Grid


def as_floats(builder: Builder, x: Tensor) -> Tensor:
    """QuantizeLinear takes other types too."""
    if x.dtype == FLOAT:
        return x
    y = builder.new(FLOAT, x.shape)
    builder.numpy(np.asarray, [x], [y])
    return y


def requantize_image(
    builder: Builder, x: Tensor, grid: Grid, table: Tensor | None = None, factors: Tensor | None = None
) -> Tensor:
    """As a stage of a chain, which can first multiply each channel by a factor."""
    chain = x.deferred
    if not isinstance(chain, DeferredChain) or chain.stage_count >= MOST_STAGES:
        chain = loading_chain(builder, x)
    chain.append(StageSpec(pixelwise.RequantizeStage, LinkSpec(0, x.shape[1], grid), table, factors))
    return chain.tensor(x.shape)


def requantize(builder: Builder, x: Tensor, grid: Grid, table: Tensor | None = None) -> Tensor:
    x = as_floats(builder, x)
    if is_image(x) and _is_channels_last(x):
        return requantize_image(builder, x, grid, table)
    x = without_gaps(builder, x)
    y = builder.new(FLOAT, x.shape, x.order())
    if x.size:
        builder.step(builder.descriptor(kernels.RequantizeKernel, x.size, grid), y, x, table, in_place=table is None)
    return y


def _is_channels_last(x: Tensor) -> bool:
    """Or, while it is deferred, whether it is going to be."""
    if isinstance(x.deferred, DeferredConcat):
        return any(map(_is_channels_last, x.deferred.parts))
    if isinstance(x.deferred, DeferredElementwise):
        return any(leaf.shape == x.shape and _is_channels_last(leaf) for leaf in x.deferred.leaves)
    return isinstance(x.deferred, DeferredChain) or (x.deferred is None and x.shape[1] > 1 and has_adjacent_channels(x))


class Requantize(Operator):
    """With a table, each code gives its entry there, and the result has at least `rank` dimensions."""

    names = ("weebill.Requantize",)
    attributes = {"grid": REQUIRED, "rank": 0}
    arity = (1, 2)
    takes_deferred = True

    def infer(self, x: Tensor, table: Tensor | None = None) -> Type:
        return FLOAT, (1,) * (self.attrs["rank"] - x.ndim) + x.shape

    def evaluate(self, x: Array, table: "Array | None" = None) -> Array:
        scale, low, high = self.attrs["grid"]
        x = x.astype(FLOAT).reshape((1,) * (self.attrs["rank"] - x.ndim) + x.shape)
        steps = np.fmin(np.fmax(np.rint(x / np.float32(scale)), low), high)
        return np.asarray(steps * np.float32(scale) + 0 if table is None else table[(steps - low).astype(np.intp)])

    def plan(self, builder: Builder, x: Tensor, table: Tensor | None = None) -> Tensor:
        _, shape = self.infer(x)
        y = requantize(builder, x, self.attrs["grid"], table)
        return y if y.shape == shape else builder.stored(y).broadcast(shape)
