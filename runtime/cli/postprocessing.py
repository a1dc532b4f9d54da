"""Post-processes outputs for a person to read, as the top classes or as a class map in colours."""

from collections.abc import Mapping
from colorsys import hsv_to_rgb

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array

Rows = list[tuple[str, ...]]


def class_scores(y: Array) -> "Array | None":
    """Return an output as [item, class] if it holds a score for each class."""
    while y.ndim > 2 and y.shape[-1] == 1:
        y = y[..., 0]
    while y.ndim > 2 and len(y) == 1 and y.shape[1] == 1:
        y = y[0]
    fits = y.ndim in (1, 2) and y.shape[-1] > 1 and (y.dtype.kind == "f" or y.dtype in (np.int8, np.uint8))
    return np.atleast_2d(y) if fits else None


def top_classes(scores: Array, count: int, names: Mapping[int, str]) -> Rows:
    """Return the id, label and score of one item's best classes. Logits also get their softmax."""
    values = scores.astype(np.float64)
    exponentials = np.exp(values - values.max())
    are_logits = scores.dtype.kind == "f" and not 0 <= values.min() <= values.max() <= 1
    rows: Rows = []
    for index in np.argsort(-values, kind="stable")[:count].tolist():
        probability = f"{exponentials[index] / exponentials.sum():.1%}" if are_logits else ""
        rows.append((str(index), names.get(index, ""), f"{values[index]:.4g}", probability))
    return rows


def class_map(y: Array, always: bool) -> "Array | None":
    """Return the class of each pixel, if `y` is one image of class numbers or of scores.

    An output that could be a picture as well, of bytes or with 3 or 4 channels, is taken for classes only if `always`.
    """
    while y.ndim > 2 and 1 in (len(y), y.shape[-1]):
        y = y[0] if len(y) == 1 else y[..., 0]
    if y.size and y.ndim == 2 and y.dtype.kind in "iu" and (always or y.dtype != np.uint8):
        return y
    if y.size and y.ndim == 2 and always and (y == np.rint(y)).all() and np.abs(y).max() < 2**31:
        return y.astype(np.int64)
    if y.size and y.ndim == 3 and (always or not {len(y), y.shape[2]} & {3, 4}) and not np.isnan(y).any():
        first, middle, last = y.shape
        # The classes lie along the end axis that spoils a square, or else along the shorter one.
        is_channels_last = middle != last and (first == middle or last < first)
        return np.asarray(y.argmax(2 if is_channels_last else 0))
    if always:
        raise InputError(f"expected one image of class numbers or of scores, but it is {y.dtype} {show_shape(y.shape)}")
    return None


def coloured(classes: Array, names: Mapping[int, str]) -> tuple[Array, Rows]:
    """Return RGB pixels, and a legend with each class's id, label, colour and share."""
    present, places, counts = np.unique(classes, return_inverse=True, return_counts=True)
    colours = np.array([_colour(index) for index in present.tolist()], np.uint8)
    legend: Rows = [
        (
            str(index),
            names.get(index, ""),
            f"#{rgb.tobytes().hex()}",
            f"{share:.1%}",
        )
        for index, rgb, share in zip(present.tolist(), colours, counts / classes.size, strict=True)
    ]
    return colours[places.reshape(classes.shape)], legend


def _colour(index: int) -> list[int]:
    """Class 0, the background, is black. Steps of the golden ratio keep the hues of any few classes apart."""
    shade = hsv_to_rgb(index * 0.618034 % 1, (0.6, 0.9)[index % 2], (0.7, 1.0, 0.85)[index % 3])
    return [round(255 * part) if index else 0 for part in shade]
