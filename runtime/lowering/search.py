"""TopK and non-maximum suppression."""

import numpy as np

from .._kernels.search import Suppression, TopK
from .._kernels.search import list_kept as list_kept
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT32, INT64, Tensor, derive, known
from .along_axis import arg_extreme
from .reduce import REDUCE_MAX, reduced


def top_k(builder: Builder, x: Tensor, axis: int, shape: Shape, largest: bool) -> list[Tensor]:
    """Return the values and their positions. They have `shape`, which is not empty."""
    if largest and shape[axis] == 1:
        return [reduced(builder, REDUCE_MAX, x, (axis,)), arg_extreme(builder, "max", x, axis)]
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    x, results = builder.dense(x, order), [builder.new(dtype, shape, order) for dtype in (FLOAT, INT64)]
    builder.step(builder.descriptor(TopK, x.size // x.shape[axis], x.shape[axis], shape[axis], largest), *results, x)
    return results


def suppress(
    builder: Builder,
    most: int,
    centred: bool,
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
) -> Tensor:
    """Plan non-maximum suppression of float32 boxes, and return what `list_kept` takes."""
    if most < 1 or 0 in scores.shape:
        return known(np.zeros((0, 0, 1), INT32))
    images, classes, count = scores.shape
    most = derive(min, most, count)
    kept = builder.new(INT32, (images, classes, 1 + most))
    inputs = [x and builder.dense(x) for x in (boxes, scores, iou_threshold, score_threshold)]
    builder.step(builder.descriptor(Suppression, scores.shape, most, centred), kept, *inputs)
    return kept
