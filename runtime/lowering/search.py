"""The best elements along an axis, and the best boxes."""

import numpy as np

from .._kernels.search import TopK, suppress
from .._kernels.stream import current_isa
from ..graph import Array, Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT64, Tensor

LONGEST_ROW = (1 << 31) - 1
"""The kernels keep a position in 32 bits."""


def top_k(builder: Builder, x: Tensor, axis: int, shape: Shape, largest: bool) -> list[Tensor]:
    """The values and their positions, of `shape`, which is not empty."""
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    x, results = builder.dense(x, order), [builder.new(dtype, shape, order) for dtype in (FLOAT, INT64)]
    builder.step(builder.descriptor(TopK, x.size // x.shape[axis], x.shape[axis], shape[axis], largest), *results, x)
    return results


def best_boxes(boxes: Array, scores: Array, most: int, overlap: float, least: float | None, centred: bool) -> Array:
    if most < 1 or not scores.size:
        return np.empty((0, 3), INT64)
    boxes, scores = np.asarray(boxes, FLOAT, "C"), np.asarray(scores, FLOAT, "C")
    return suppress(current_isa(), boxes, scores, min(most, scores.shape[2]), overlap, least, centred)
