"""A camera's frame as the input of a model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._kernels.resample import ResampleImage
from ..errors import InputError, printable, show_shape
from ..graph import Array, Shape
from ..lowering.resample import Columns, Rows, tiling
from .arguments import BYTE, FLOAT, as_array, deliver, target, whole
from .launch import launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_GREY = (114, 114, 114, 255)
"""The border that YOLO models are trained with. It is opaque."""
_WIDEST_PIXEL = 16
"""A frame whose pixels lie further apart than this many elements is copied first."""


class _Method(NamedTuple):
    """All that follows from the layout of a frame and from the options."""

    rows: Rows
    columns: Columns
    tables: tuple[Array, ...]
    border: Array
    """One row of the border, as the result holds it."""


def prepare_image(
    frame: "ArrayLike",
    size: Sequence[int],
    letterbox: bool = False,
    swap_rb: bool = False,
    mean: "ArrayLike" = 0,
    std: "ArrayLike" = 1,
    threads: int | None = None,
    *,
    channels_last: bool = False,
    out: "Array | None" = None,
) -> tuple[Array, Array, tuple[int, int]]:
    """Resize a uint8 frame to `size`, width first, and return `(pixel / 255 - mean) / std` as float32 1xCxHxW.

    The frame is HxW, HxWxC or a batch NxHxWxC, with 1 to 4 channels. `mean` and `std` are one number, or one for each
    channel of the result. With `letterbox` the frame keeps its proportions, in the middle of a grey border.

    Return that array, a scale and an offset. A point (x, y) of the array is `(point - offset) / scale` in the frame.
    """
    array = as_array("frame", frame)
    if array.dtype != BYTE:
        raise InputError(f"frame must be uint8, but is {array.dtype}")
    return prepare_pixels(array, size, letterbox, swap_rb, mean, std, threads, channels_last, out)


def prepare_pixels(
    frame: Array,
    size: Sequence[int],
    letterbox: bool,
    swap_rb: bool,
    mean: "ArrayLike",
    std: "ArrayLike",
    threads: int | None,
    channels_last: bool,
    out: "Array | None" = None,
) -> tuple[Array, Array, tuple[int, int]]:
    """Do as `prepare_image` does, for pixels from 0 to 255 that are uint8 or float32."""
    frames = _as_batch(frame)
    count, source_height, source_width, channels = frames.shape
    size = width, height = _checked_size(size)
    shape = (count, height, width, channels) if channels_last else (count, channels, height, width)
    means, deviations = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    if 0 in deviations:
        raise InputError("std must not be zero")
    result = target(out, shape, FLOAT, (("frame", frame),))
    box = fitted((source_width, source_height), size) if letterbox else (0, 0, width, height)
    left, top, inner_width, inner_height = box
    strides = tuple([stride // frames.itemsize for stride in frames.strides[1:]])
    options = bool(swap_rb), bool(channels_last), means, deviations
    method = _method(frames.shape[1:], strides, frames.itemsize, size, (inner_width, inner_height), *options)
    right, bottom = left + inner_width, top + inner_height
    images = result if channels_last else result.transpose(0, 2, 3, 1)
    for image, source in zip(images, frames, strict=True):
        if inner_height < height:
            image[:top] = image[bottom:] = method.border
        if inner_width < width:
            image[:, :left], image[:, right:] = method.border[:left], method.border[right:]
        launch(ResampleImage, (method.rows, method.columns), threads, image[top:, left:], source, *method.tables)
    return deliver(result, out), np.array([inner_width / source_width, inner_height / source_height]), (left, top)


def fitted(size: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of a picture that is as large as fits, in the middle of a frame."""
    scale = min(frame[0] / size[0], frame[1] / size[1])
    width, height = (max(round(side * scale), 1) for side in size)
    return (frame[0] - width) // 2, (frame[1] - height) // 2, width, height


def _as_batch(frame: Array) -> Array:
    """Return a frame as NxHxWxC, with the elements of each row close enough together to be read in one run."""
    frames = frame[None, :, :, None] if frame.ndim == 2 else frame[None] if frame.ndim == 3 else frame
    if frames.ndim != 4 or not 1 <= frames.shape[3] <= 4 or 0 in frames.shape[1:]:
        raise InputError(
            f"frame must be HxW, HxWxC or NxHxWxC, with pixels of 1 to 4 channels, but is {show_shape(frame.shape)}"
        )
    *_, pixel_stride, channel_stride = frames.strides
    pixel_bytes = max(abs(pixel_stride), abs(channel_stride) * (frames.shape[3] - 1))
    return frames if pixel_bytes <= _WIDEST_PIXEL * frames.itemsize else frames.copy()


def _checked_size(size: Any) -> tuple[int, int]:
    if not (len(size) == 2 if isinstance(size, Sequence) else isinstance(size, np.ndarray) and size.shape == (2,)):
        raise InputError(f"size must be a width and a height, but is {printable(repr(size))}")
    width, height = whole("the width", size[0]), whole("the height", size[1])
    if min(width, height) < 1:
        raise InputError(f"size must be positive, but is {width}x{height}")
    return width, height


def _per_channel(name: str, value: Any, channels: int) -> tuple[float, ...]:
    numbers = as_array(name, value)
    if numbers.dtype.kind not in "fiu" or not np.isfinite(numbers).all():
        raise InputError(f"{name} must hold finite numbers, but is {printable(repr(value))}")
    if numbers.size not in (1, channels):
        raise InputError(f"{name} has {numbers.size} numbers, but the frame's channels are {channels}")
    return tuple(numbers.ravel().tolist()) * (channels // numbers.size)


def _bilinear(length: int, size: int) -> tuple[Array, Array, Array]:
    """Return the tables of one axis. As in OpenCV, the centres of pixels are aligned, and there is no antialiasing."""
    sources = np.clip((np.arange(size) + 0.5) * length / size - 0.5, 0, length - 1)
    first = np.floor(sources)
    indices = np.stack([first, np.ceil(sources)], 1).astype(np.int64)
    return indices, np.stack([1 - (sources - first), sources - first], 1).astype(FLOAT), np.zeros(size, FLOAT)


@lru_cache(16)
def _method(
    shape: Shape,
    strides: Shape,
    itemsize: int,
    size: tuple[int, int],
    inner_size: tuple[int, int],
    swap_rb: bool,
    channels_last: bool,
    means: tuple[float, ...],
    deviations: tuple[float, ...],
) -> _Method:
    (source_height, source_width, channels), (row_stride, pixel_stride, channel_stride) = shape, strides
    (width, height), (inner_width, inner_height) = size, inner_size
    sources = [2, 1, 0, 3][:channels] if swap_rb and channels >= 3 else range(channels)
    conversions = tuple([
        (source * channel_stride, 1 / (255 * deviation), -mean / deviation)
        for source, mean, deviation in zip(sources, means, deviations, strict=True)
    ])  # fmt: skip
    row_tables, column_tables = _bilinear(source_height, inner_height), _bilinear(source_width, inner_width)
    tile_width, widest_span, spans = tiling(column_tables[0], max(channels, abs(pixel_stride)))
    y_strides = (width * channels, 1) if channels_last else (width, width * height)
    border = np.empty((width, channels), FLOAT, "C" if channels_last else "F")
    with np.errstate(over="ignore"):
        border[:] = [grey * scale + shift for grey, (_, scale, shift) in zip(_GREY, conversions, strict=False)]
    return _Method(
        Rows(1, inner_height, 2, itemsize, 0, row_stride),
        Columns(inner_width, 2, pixel_stride, conversions, tile_width, widest_span, *y_strides),
        (*row_tables, *column_tables, spans),
        border,
    )
