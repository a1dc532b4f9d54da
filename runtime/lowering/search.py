"""The best elements along an axis, and the best boxes."""

import numpy as np

from .._kernels.search import Suppression, TopK
from .._kernels.search import list_kept as list_kept
from ..graph import DType, Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT32, INT64, Tensor, derive, known

LONGEST_ROW = (1 << 31) - 1
"""The kernels keep a position in 32 bits."""


def top_k(builder: Builder, x: Tensor, axis: int, shape: Shape, largest: bool) -> list[Tensor]:
    """The values and their positions, of `shape`, which is not empty."""
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    x, results = builder.dense(x, order), [builder.new(dtype, shape, order) for dtype in (FLOAT, INT64)]
    builder.step(builder.descriptor(TopK, x.size // x.shape[axis], x.shape[axis], shape[axis], largest), *results, x)
    return results


def suppress(builder: Builder, most: int, centred: bool, boxes: Tensor, scores: Tensor, *bars: Tensor | None) -> Tensor:
    """What `list_kept` takes. All is float32, and `bars` are the thresholds of the overlap and of the score."""
    if most < 1 or 0 in scores.shape:
        return known(np.zeros((0, 0, 1), INT32))
    most = derive(min, most, scores.shape[2])
    kept = builder.new(INT32, (*scores.shape[:2], 1 + most))
    kernel = builder.descriptor(Suppression, scores.shape, most, centred)
    builder.step(kernel, kept, *[x and builder.dense(x) for x in (boxes, scores, *bars)])
    return kept


def converted(builder: Builder, x: Tensor, dtype: DType) -> Tensor:
    """`x` in the type that a kernel takes."""
    if x.dtype == dtype:
        return x
    y = builder.new(dtype, x.shape)
    builder.numpy(np.asarray, [x], [y])
    return y
