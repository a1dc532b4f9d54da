"""Rounding floats to what their codes stand for, in a chain or as a step of its own."""

from typing import NamedTuple, TypeAlias

import numpy as np

from .._kernels import linear as kernels
from .._kernels import pixelwise
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .chain import MOST_STAGES, DeferredChain, StageSpec, has_adjacent_channels, is_image
from .chain_policy import loading_chain
from .quantize import without_gaps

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
    if x.deferred is None:
        return x.shape[1] > 1 and has_adjacent_channels(x)
    return (x.deferred.order(x) or (0,))[-1] == 1
