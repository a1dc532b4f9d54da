"""Pictures as a model's input, and a model's output as a picture. Pillow is imported only when it is used."""

import warnings
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from ..arrays.images import prepare_pixels
from ..errors import InputError, pass_on, printable, show_shape
from ..graph import Array, DType, ValueInfo

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class PictureOptions(NamedTuple):
    """How a picture becomes numbers: resized to `size` (width first), scaled to 0..1, then `(x - mean) / std`.

    `mean` and `std` hold one number, or one for each channel in the model's order. With `letterbox`, a picture
    keeps its proportions, in the middle of a grey one of `size` or of the size that the model fixes.
    """

    size: tuple[int, int] | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    letterbox: bool = False


def require_pillow() -> None:
    try:
        import PIL  # noqa: F401
    except ImportError:
        raise InputError("pictures need Pillow, from the extra `cli`: pip install pillow") from None


def open_picture(file: BinaryIO, channels: int = 3) -> "Image":
    """Decode a picture as a viewer shows it: upright, and on white unless there are four channels.

    A grey picture deeper than 8 bits comes in the mode F, from 0 to 255, unless it needs a channel for transparency.
    """
    require_pillow()
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About odd metadata.
            picture: Image.Image = Image.open(file)
            picture = ImageOps.exif_transpose(picture) or picture
            if picture.mode[0] in "IF":
                grey, clear = _deep_grey(np.asarray(picture)), np.asarray(picture) == picture.info.get("transparency")
                if channels != 4 or not clear.any():
                    return Image.fromarray(np.where(clear, np.float32(255), grey))
                picture = Image.fromarray(np.rint(np.dstack([grey, 255 * ~clear])).astype(np.uint8))
            if channels != 4 and (picture.mode.endswith(("A", "a")) or "transparency" in picture.info):
                picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
            return picture.convert(_MODES[channels])
    except UnidentifiedImageError:
        raise InputError("expected a picture, a WAV, a .npy or a .npz file, but it is none of those") from None
    except InputError:
        raise
    except Exception as error:  # Each decoder has its own errors.
        pass_on(error)
        raise InputError(f"cannot decode the picture: {error}") from error


def _deep_grey(pixels: Array) -> Array:
    white = 1 if pixels.dtype.kind == "f" else 65535
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise InputError(f"expected pixels from 0 to {white}, but they are from {pixels.min()} to {pixels.max()}")
    return pixels.astype(np.float32) / np.float32(white / 255)


def layout(info: ValueInfo) -> tuple[str, dict[str, int]]:
    """Return the axes of an input that takes pictures, such as NCHW, and those of their sizes that are fixed."""
    shape = (None,) * 4 if info.shape is None else info.shape
    layouts = {2: ["HW"], 3: ["CHW", "HWC"], 4: ["NCHW", "NHWC"]}.get(len(shape), [])
    found = [(axes, {a: n for a, n in zip(axes, shape, strict=True) if isinstance(n, int)}) for axes in layouts]
    for axes, fixed in sorted(found, key=lambda pair: pair[1].get("C") not in _MODES):
        if fixed.get("C", 3) in _MODES:
            return axes, fixed
    raise InputError(
        f'input "{printable(info.name)}" has the shape {show_shape(shape)}, '
        "but a picture needs a height, a width and 1, 3 or 4 channels"
    )


def to_input(file: BinaryIO, info: ValueInfo, options: PictureOptions) -> Array:
    """Read a picture in the layout and type of a model's input. An integer input gets pixels from 0 to 255."""
    axes, fixed = layout(info)
    channels = fixed.get("C", 3 if "C" in axes else 1)
    picture = open_picture(file, channels)
    width, height = options.size or picture.size
    needed = fixed.get("W", width), fixed.get("H", height)
    if options.letterbox and not options.size:
        if not {"W", "H"} <= fixed.keys():
            raise InputError(f'--letterbox needs --size, since input "{printable(info.name)}" takes many sizes')
        width, height = needed
    if needed != (width, height):
        raise InputError(
            f'the picture is {width}x{height}, but input "{printable(info.name)}" has the shape '
            f"{show_shape(info.shape or ())}; resize it with --size {show_shape(needed)}, or --letterbox"
        )
    if needed != picture.size:
        from PIL import Image

        if width * height > (Image.MAX_IMAGE_PIXELS or np.inf):
            raise InputError(f"--size {width}x{height} is over Pillow's limit of {Image.MAX_IMAGE_PIXELS:,} pixels")
    pixels = np.asarray(picture)
    if picture.mode == "F" and channels > 1:
        pixels = np.dstack([pixels, pixels, pixels, np.full_like(pixels, 255)][:channels])
    dtype = np.dtype(np.float32) if info.dtype is None else info.dtype
    _check_scaling(info, dtype, channels, options)
    std = options.std if dtype.kind == "f" else 1 / 255
    x, _, _ = prepare_pixels(
        pixels, needed, options.letterbox, options.bgr, options.mean, std, None, channels_last=not axes.endswith("CHW")
    )
    x = x if "N" in axes else x[0] if "C" in axes else x[0, ..., 0]
    return (x if dtype.kind == "f" else np.rint(x)).astype(dtype, copy=False)


def _check_scaling(info: ValueInfo, dtype: DType, channels: int, options: PictureOptions) -> None:
    if dtype.kind != "f":
        if dtype.kind not in "iu" or dtype == np.int8:
            raise InputError(f'input "{printable(info.name)}" is {dtype}, which cannot hold pixels from 0 to 255')
        if any(options.mean) or set(options.std) != {1}:
            raise InputError(f'--mean and --std need a float input, but "{printable(info.name)}" is {dtype}')
    for name, values in (("mean", options.mean), ("std", options.std)):
        if len(values) not in (1, channels):
            raise InputError(f"--{name} has {len(values)} numbers, but the input's channels are {channels}")
    if not np.isfinite([*options.mean, *options.std]).all() or 0 in options.std:
        raise InputError("--mean and --std must be finite, and --std must not be zero")


def from_output(y: Array, bgr: bool = False) -> "Image":
    """Make a picture of an output. uint8 is kept, floats from about 0 to 1 are scaled, and any other is stretched."""
    require_pillow()
    from PIL import Image

    pixels = y
    while pixels.ndim > 2 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and len(pixels) in _MODES and pixels.shape[2] != 1:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in _MODES or not pixels.size:
        raise InputError(
            f"its shape is {show_shape(y.shape)}, but a picture is one image of 1, 3 or 4 channels; save it as .npy"
        )
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float64)
        if not np.isfinite(pixels).all():
            raise InputError("it holds NaN or infinity, which a picture cannot show; save it as .npy")
        low, high = pixels.min(), pixels.max()
        if low < -0.25 or high > 1.25:  # Networks that make pictures overshoot a little.
            pixels = (pixels - low) / (high - low or 1)
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    if bgr and pixels.shape[2] >= 3:
        pixels = np.concatenate([pixels[..., 2::-1], pixels[..., 3:]], 2)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else np.ascontiguousarray(pixels))
