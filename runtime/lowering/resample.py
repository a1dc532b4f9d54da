"""Images that are read at other places than their pixels: along axes by tables, on a grid, or over boxes."""

from math import prod

import numpy as np

from .._kernels import resample as kernels
from ..graph import Array, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT64, Tensor, channels_last, derive, known

FARTHEST = kernels.FARTHEST
"""The pixels by which a box may be larger than its image, where the number of samples grows with the box."""
FEW_CHANNELS = 15
"""A pixel with so few channels does not fill a vector, and the columns are resampled on transposed lines."""
LONGEST_GRID_AXIS = 1 << 24
"""The kernel holds the position of a pixel as a float."""
_TILE_ELEMENTS = 768
"""About so many elements of a source row, or of a row of the result, make a tile."""
_PADDINGS = {"zeros": kernels.ZEROS, "border": kernels.BORDER, "reflection": kernels.REFLECTION}
_UNITS = {"edges": kernels.EDGES, "centres": kernels.CENTRES, "pixels": kernels.PIXELS}
_GRID_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Rows(NamedTuple):
    """The rows of a source, and how many each image of the result has. Strides count elements, and may be negative."""

    images: int
    height: int
    taps: int
    itemsize: int
    image_stride: int
    row_stride: int


class Columns(NamedTuple):
    """The pixels in a row of a source, and those of the result."""

    width: int
    taps: int
    pixel_stride: int
    channels: tuple[tuple[int, float, float], ...]
    """For each channel of the result: where it lies in a source pixel, its scale and its shift."""
    tile_width: int
    widest_span: int
    """The most source pixels that one tile reads."""
    y_line_stride: int
    y_channel_stride: int
    """This stride is 1 if the result's channels are adjacent. Otherwise its pixels are."""


class Taps(NamedTuple):
    """For each output along an axis: the indices of its inputs, their weights, and a number to add."""

    indices: Tensor
    weights: Tensor
    offsets: Tensor


_UNCHANGED: tuple[Array, ...] = np.zeros((1, 1), INT64), np.ones((1, 1), FLOAT), np.full(1, -0.0, FLOAT)
"""The tables of an axis of size 1 that stays as it is."""


def tiling(indices: Array, pixel_elements: int) -> tuple[int, int, Array]:
    """Cut the columns into tiles. Return their width, `widest_span`, and the first and last pixel that each reads."""
    shrinkage = max(1.0, float(indices.max() + 1 - indices.min()) / len(indices))
    width = 16 * max(1, int(_TILE_ELEMENTS / (pixel_elements * shrinkage * 16)))
    starts = np.arange(0, indices.size, width * indices.shape[1])
    spans = np.stack([extreme.reduceat(indices.ravel(), starts) for extreme in (np.minimum, np.maximum)], 1)
    return width, int(np.ptp(spans, 1).max()) + 1, spans


def inner_size(shape: Shape, order: Shape, axis: int) -> int:
    """Return the number of elements that lie inside one index of `axis`."""
    return prod([shape[other] for other in order[order.index(axis) + 1 :]])


def _resized(shape: Shape, axis: int, taps: Taps) -> Shape:
    return *shape[:axis], taps.indices.shape[0], *shape[axis + 1 :]


def _rows(x: Tensor, length: int, row_elements: int, taps: Taps) -> Rows:
    height, count = taps.indices.shape
    image = length * row_elements
    return Rows(x.size // image, height, count, x.dtype.itemsize, image, row_elements)


def resample_rows(builder: Builder, x: Tensor, order: Shape, axis: int, taps: Taps) -> Tensor:
    """Resample float32 or uint8 along one axis, to float32. `x` is dense in `order`, as the result will be."""
    y, inner = builder.new(FLOAT, _resized(x.shape, axis, taps), order), inner_size(x.shape, order, axis)
    builder.step(builder.descriptor(kernels.ResampleRows, _rows(x, x.shape[axis], inner, taps), inner), y, x, *taps)
    return y


def resample_columns(
    builder: Builder, x: Tensor, order: Shape, axis: int, taps: Taps, rows: tuple[int, Taps] | None
) -> Tensor:
    """Do the same along an axis with FEW_CHANNELS inside it, and also along the `rows`, which lie just outside it."""
    channels, (width, count) = int(inner_size(x.shape, order, axis)), taps.indices.shape
    shape = _resized(x.shape, axis, taps)
    if rows is None:
        length, row_taps = 1, Taps(*map(known, _UNCHANGED))
    else:
        row_axis, row_taps = rows
        length, shape = x.shape[row_axis], _resized(shape, row_axis, row_taps)
    tile_width, widest_span, spans = derive(tiling, taps.indices.value, channels)
    unchanged = tuple([(channel, 1.0, -0.0) for channel in range(channels)])
    columns = Columns(width, count, channels, unchanged, tile_width, widest_span, width * channels, 1)
    kernel = builder.descriptor(kernels.ResampleImage, _rows(x, length, x.shape[axis] * channels, row_taps), columns)
    y = builder.new(FLOAT, shape, order)
    builder.step(kernel, y, x, *row_taps, *taps, known(spans))
    return y


def sample_grid(builder: Builder, x: Tensor, grid: Tensor, mode: str, padding: str, unit: str) -> Tensor:
    """Interpolate images of float32, which have two spatial axes, at the points of a grid.

    pyx/simd/resample.h describes each `unit` of the coordinates.
    """
    x, grid = builder.dense(x, channels_last(4)), builder.dense(grid)
    y = builder.new(FLOAT, x.shape[:2] + grid.shape[1:3], channels_last(4))
    geometry = x.shape, prod(y.shape[2:]), _GRID_TAPS[mode], _PADDINGS[padding], _UNITS[unit]
    builder.step(builder.descriptor(kernels.GridSample, *geometry), y, x, grid)
    return y


def align_regions(
    builder: Builder, x: Tensor, boxes: Tensor, images: Tensor, shape: Shape, samples: int, scale: float, centred: bool
) -> Tensor:
    """Average images of float32 over the bins of boxes, as RoiAlign does. `images` are int64."""
    operands = builder.dense(x, channels_last(4)), builder.dense(boxes), builder.dense(images)
    y = builder.new(FLOAT, shape, channels_last(4))
    builder.step(builder.descriptor(kernels.RoiAlign, x.shape, shape, samples, scale, centred), y, *operands)
    return y
