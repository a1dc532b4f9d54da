"""Data augmentation: other views of a picture, which are turned, magnified, blurred, faded, unevenly lit and noisy.

A few clean pictures leave many channels of a network inactive, and a range taken from them alone clips the first
photograph that comes. Calibration therefore also sees such views, and others steer the search.
"""

from collections.abc import Mapping

import numpy as np

from ..graph import Array


def _channel_axis(x: Array) -> int | None:
    """Return where a batch of pictures has its channels. None if the array is something else."""
    if x.ndim == 4 and x.size and (x.dtype.kind == "f" or x.dtype == np.uint8):
        for axis, sides in ((1, x.shape[2:]), (3, x.shape[1:3])):
            if x.shape[axis] in (1, 3) and min(sides) >= 16:
                return axis
    return None


def has_picture(feed: Mapping[str, Array]) -> bool:
    return any(_channel_axis(x) is not None for x in feed.values())


def augmented(feed: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Return a feed with a turned, magnified and degraded view in the place of each picture."""
    result = dict(feed)
    for name, x in feed.items():
        if (axis := _channel_axis(x)) is not None:
            random = np.random.default_rng(seed)
            pixels = np.moveaxis(x, axis, 1).astype(np.float32)
            low, high = pixels.min(), pixels.max()
            if high > low and np.isfinite(high - low):
                pixels = (pixels - low) / (high - low)
                pixels = _degraded(_warped(pixels, random), random)
                result[name] = np.moveaxis(pixels * (high - low) + low, 1, axis).astype(x.dtype)
    return result


def _warped(pixels: Array, random: np.random.Generator) -> Array:
    height, width = pixels.shape[2:]
    zoom, turn = np.exp(random.uniform(np.log(0.7), np.log(4))), random.uniform(-0.7, 0.7)
    down, across = np.arange(height)[:, None] - height / 2, np.arange(width) - width / 2
    rows = (np.cos(turn) * down - np.sin(turn) * across) / zoom + height * random.uniform(0.3, 0.7)
    columns = (np.sin(turn) * down + np.cos(turn) * across) / zoom + width * random.uniform(0.3, 0.7)
    pixels = _sampled(pixels, rows, columns)
    return 1 - pixels if random.random() < 0.25 else pixels


def _degraded(pixels: Array, random: np.random.Generator) -> Array:
    height, width = pixels.shape[2:]

    def noise(grain: int) -> Array:
        coarse = random.standard_normal((height // grain + 2, width // grain + 2), np.float32)
        return _sampled(coarse, np.arange(height)[:, None] / grain, np.arange(width) / grain)

    for _ in range(random.integers(3)):
        edged = np.pad(pixels, ((0, 0), (0, 0), (1, 1), (1, 1)), "edge")
        edged = edged[:, :, :-2] + 2 * edged[:, :, 1:-1] + edged[:, :, 2:]
        pixels = (edged[..., :-2] + 2 * edged[..., 1:-1] + edged[..., 2:]) / 16
    contrast = random.uniform(0.3, 1)
    pixels = (pixels * contrast + random.uniform(0, 1 - contrast) * 0.7) * np.clip(0.85 + 0.2 * noise(200), 0.3, 1)
    for grain in (1, 4, 16):
        pixels = pixels + random.uniform(0, 0.03) * noise(grain)
    return np.asarray(np.clip(pixels, 0, 1))


def _sampled(pixels: Array, rows: Array, columns: Array) -> Array:
    """Interpolate the last two axes, which are mirrored at their ends."""

    def split(places: Array, size: int) -> tuple[Array, Array]:
        places = size - 1 - np.abs(places % (2 * size - 2) - (size - 1))
        whole = np.minimum(places.astype(np.intp), size - 2)
        return whole, (places - whole).astype(np.float32)

    (top, down), (left, across) = split(rows, pixels.shape[-2]), split(columns, pixels.shape[-1])
    upper, lower = (pixels[..., y, left] * (1 - across) + pixels[..., y, left + 1] * across for y in (top, top + 1))
    return np.asarray(upper * (1 - down) + lower * down)
