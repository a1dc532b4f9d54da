"""The steps between floats and 8-bit codes."""

import numpy as np

from .._kernels import linear as kernels
from ..graph import DType
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, known


def without_gaps(builder: Builder, x: Tensor) -> Tensor:
    """The tensor stored without gaps, its axes in whichever order they have."""
    x = builder.stored(x)
    return builder.dense(x, x.order())


def convert(builder: Builder, x: Tensor, dtype: DType, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    """Plan the step from floats to 8-bit codes of one scale, or back."""
    x = without_gaps(builder, x)
    y = builder.new(dtype, x.shape, x.order())
    if x.size:
        kernel = builder.descriptor(kernels.Coding, x.size, dtype != FLOAT, "i" in (dtype.kind, x.dtype.kind))
        builder.step(kernel, y, x, scale, zero_point)
    return y


def fit_range(builder: Builder, x: Tensor) -> list[Tensor]:
    """Plan the search for the scale and the uint8 zero point that cover a tensor."""
    parameters = [builder.new(FLOAT, ()), builder.new(np.dtype(np.uint8), ())]
    x = without_gaps(builder, x) if x.size else known(np.zeros(1, FLOAT))
    extents = builder.descriptor(kernels.Extents, x.size)
    if builder.threads > 1 and extents.tasks > 2:
        parts = builder.new(FLOAT, (extents.tasks, 2))
        builder.step(extents, parts, x)
        x = parts
    builder.step(builder.descriptor(kernels.FitRange, x.size), *parameters, x)
    return parameters
