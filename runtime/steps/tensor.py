"""Tensors as the planner sees them. They are compiled: see pyx/planning/tensor.pxi."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from .._kernels.planning import Buffer as Buffer
from .._kernels.planning import Tensor as Tensor
from .._kernels.planning import broadcast_shape as broadcast_shape
from .._kernels.planning import dense_strides as dense_strides
from .._kernels.planning import known as known
from ..graph import Shape

if TYPE_CHECKING:
    from .builder import Builder

FLOAT = np.dtype(np.float32)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)

# Where a buffer lives. A slot from 0 up is one of the arrays that a run is handed.
ARENA = -1
CONSTANT = -2


class Deferred(Protocol):
    """Work that has not become a step yet, so that its only reader can extend it or say where its result goes."""

    def emit(self, builder: "Builder", tensor: Tensor, destination: Tensor | None) -> Tensor:
        """Add the steps, and return the result: `destination` if its layout suits, else a new tensor."""


def channels_last(ndim: int) -> Shape:
    """The order of axes that images have inside a plan."""
    return (0, *range(2, ndim), 1)
