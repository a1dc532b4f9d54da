"""Rounding floats to what their codes stand for, in a chain or as a step of its own."""

from typing import NamedTuple, TypeAlias

import numpy as np

from .._kernels import linear as kernels
from .._kernels import pixelwise
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .chain import StageSpec
from .chain_policy import chain_to_change
from .codes import lies_as_image
from .quantize import without_gaps

Steps: TypeAlias = tuple[float, int, int]
"""The scale, and the lowest and the highest code less the zero point."""


class LinkSpec(NamedTuple):
    first: int
    last: int
    parameters: Steps


def as_floats(builder: Builder, x: Tensor) -> Tensor:
    """QuantizeLinear takes other types too."""
    if x.dtype == FLOAT:
        return x
    y = builder.new(FLOAT, x.shape)
    builder.numpy(np.asarray, [x], [y])
    return y


def requantize_image(
    builder: Builder, x: Tensor, parameters: Steps, table: Tensor | None = None, factors: Tensor | None = None
) -> Tensor:
    """As a stage of a chain, which can first multiply each channel by a factor."""
    chain = chain_to_change(builder, x)
    chain.append(StageSpec(pixelwise.RequantizeStage, LinkSpec(0, x.shape[1], parameters), table, factors))
    return chain.tensor(x.shape)


def requantize(builder: Builder, x: Tensor, parameters: Steps, table: Tensor | None = None) -> Tensor:
    x = as_floats(builder, x)
    if lies_as_image(x):
        return requantize_image(builder, x, parameters, table)
    x = without_gaps(builder, x)
    y = builder.new(FLOAT, x.shape, x.order())
    if x.size:
        builder.step(
            builder.descriptor(kernels.RequantizeKernel, x.size, parameters), y, x, table, in_place=table is None
        )
    return y
