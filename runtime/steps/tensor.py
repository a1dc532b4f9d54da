"""Tensors as the planner sees them. They are compiled: see pyx/planning/tensor.pxi."""

import numpy as np

from .._kernels.planning import Buffer as Buffer
from .._kernels.planning import Tensor as Tensor
from .._kernels.planning import broadcast_shape as broadcast_shape
from .._kernels.planning import dense_strides as dense_strides
from .._kernels.planning import derive as derive
from .._kernels.planning import known as known
from .._kernels.planning import known_sizes as known_sizes
from .._kernels.planning import pinned as pinned
from .._kernels.planning import varies as varies
from .._kernels.stream import ARENA as ARENA
from .._kernels.stream import CONSTANT as CONSTANT
from ..graph import Shape

FLOAT = np.dtype(np.float32)
HALF = np.dtype(np.float16)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)


def channels_last(ndim: int) -> Shape:
    """Return the order of axes that images have inside a plan."""
    return (0, *range(2, ndim), 1)


def bucketed(size: int) -> int:
    """Return the nearest power of two. Choices that rest on it change together, so few symbolic plans are needed."""
    return derive(_nearest_power, size)


def _nearest_power(size: int) -> int:
    return 1 << (size * size).bit_length() // 2
