"""What quantization costs, in the terms in which users read an output.

Each measure compares one output of a quantized model with the float model's, on one sample.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array
from .detections import read_detections
from .difference import is_blank, is_measured

MASK_THRESHOLDS = (0.3, 0.5)
LEAST_MASK = 0.01
"""A smaller mask counts as if it covered this share of its picture, or one stray pixel would decide its IoU."""
LEAST_CHANNEL = 16
"""A channel with fewer values is not judged on its own."""
FRAME = 512
"""The samples of sound in one spectrum."""
SPECTRUM_RANGE = 50
"""What is this many decibels below the loudest part of a sound counts as silence."""
_CHUNK = 1 << 20
"""A language model's logits are taken this many at a time."""


class Score(NamedTuple):
    """A measure's result for one output. The bound applies to its `error`.

    `loss` grows smoothly with the variance of the noise, and so tells layers apart even where no answer changes.
    """

    error: float
    loss: float


RUINED = Score(inf, inf)


class Measure(NamedTuple):
    name: str
    meaning: str
    score: Callable[[Array, Array], Score]
    """This function takes the quantized model's output and the float model's."""
    bounds: tuple[float, float]
    """The default bounds, with weights of 8 bits and of 4."""
    takes_worst: bool = False
    """Whether the worst sample counts, rather than the mean of all."""
    finds_nothing: Callable[[Array], bool] = is_blank
    """Whether the float model's output holds nothing that this measure reads."""
    any_shape: bool = False
    """Whether the two outputs may differ in shape, as lists of detections and sounds may."""


def is_distribution(y: Array, axis: int = -1) -> bool:
    """Return whether a tensor holds probabilities that sum to 1 along an axis."""
    return y.ndim > 0 and is_fraction(y) and bool((np.abs(y.sum(axis, np.float64) - 1) < 1e-2).all())


def is_fraction(y: Array) -> bool:
    """Return whether all of a tensor is from 0 to 1."""
    return bool(y.min(initial=0) >= 0 and y.max(initial=0) <= 1)


def class_axis(y: Array) -> int:
    """Return the axis of an output's classes: an image's channels, or else the last."""
    return 1 if y.ndim > 3 else -1


def _labels(found: Array, expected: Array) -> Score:
    """Measure the share of labels that differ. Of scores, the label is the best class."""
    if expected.dtype.kind == "f" and (expected != np.rint(expected)).any():
        axis = class_axis(expected)
        if not expected.ndim or expected.shape[axis] < 2:
            raise InputError(f"labels need a score for each class, but its shape is {show_shape(expected.shape)}")
        found, expected = found.argmax(axis), expected.argmax(axis)
    share = np.count_nonzero(found != expected) / max(expected.size, 1)
    return Score(share, share)


def _relative(found: Array, expected: Array) -> Score:
    """Return the norm of the error over that of the output, in the worst channel along the shortest axis."""
    if not is_measured(expected):
        share = _labels(found, expected).error
        return Score(sqrt(share), share)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    # A negative value that does not change is a mask, which would swamp the norm of the scores beside it.
    judged = np.isfinite(expected) & ~((expected < 0) & np.isclose(found, expected, rtol=1e-4, atol=0))
    expected = np.where(judged, expected, 0)
    noise, signal = np.square(np.where(judged, found, 0) - expected), np.square(expected)
    if not noise.any():
        return Score(0, 0)
    shares = noise.sum() / signal.sum()
    sizes = {axis: size for axis, size in enumerate(expected.shape) if 1 < size <= expected.size // LEAST_CHANNEL}
    if sizes and expected.size > max(expected.shape):
        shortest = min(sizes, key=sizes.__getitem__)
        others = tuple(axis for axis in range(expected.ndim) if axis != shortest)
        # A quiet channel is judged against the whole, but never against more than a score from 0 to 1 could be.
        floor = min(signal.mean(), 0.25**2)
        worst = (noise.mean(others) / np.maximum(signal.mean(others), floor)).max()
        # The worst of many short channels is partly so by chance, which three standard errors allow for.
        shares = max(shares, worst / (1 + 3 / sqrt(expected.size / sizes[shortest])) ** 2)
    return Score(sqrt(shares), float(shares))


def _kl(found: Array, expected: Array) -> Score:
    """Return the mean KL divergence of the quantized model's distributions from the float model's, in nats."""
    axis = class_axis(expected)
    ours, theirs = (np.moveaxis(np.atleast_1d(y), axis, -1) for y in (found, expected))
    classes = theirs.shape[-1]
    are_probabilities = is_distribution(theirs) and classes > 1
    ours, theirs = ours.reshape(-1, classes), theirs.reshape(-1, classes)
    total, step = 0.0, max(_CHUNK // classes, 1)
    for start in range(0, len(theirs), step):
        q, p = (_log_probabilities(y[start : start + step], are_probabilities) for y in (ours, theirs))
        total += float((np.exp(p) * (p - q)).sum(where=p > -inf))
    divergence = abs(total) / len(theirs)
    return Score(divergence, divergence)


def _log_probabilities(rows: Array, are_probabilities: bool) -> Array:
    """Return the logarithms of each row's probabilities. A row of one logit stands for two classes."""
    rows = rows.astype(np.float64)
    if are_probabilities:
        rows = np.log(np.maximum(rows, 1e-30))
    elif rows.shape[1] == 1:
        rows = np.hstack([rows, np.zeros_like(rows)])
    rows -= rows.max(1, keepdims=True)
    return np.asarray(rows - np.log(np.exp(rows).sum(1, keepdims=True)))


def _cosine(found: Array, expected: Array) -> Score:
    """Return 1 minus the mean cosine between the vectors of the two outputs."""
    axis = class_axis(expected)
    found, expected = (np.atleast_1d(y).astype(np.float64) for y in (found, expected))
    lengths = np.linalg.norm(found, axis=axis) * np.linalg.norm(expected, axis=axis)
    cosines = np.where(lengths > 0, (found * expected).sum(axis) / lengths, 0)
    distance = float(np.where((found == expected).all(axis), 0, np.abs(1 - cosines)).mean())
    return Score(distance, distance)


def _pooled_cosine(found: Array, expected: Array) -> Score:
    """Return 1 minus the mean cosine between embeddings, each of which is the mean of a text's tokens."""
    if expected.ndim != 3:
        return _cosine(found, expected)
    return _cosine(found.mean(1, np.float64), expected.mean(1, np.float64))


def _boxes(found: Array, expected: Array) -> Score:
    """Return the largest change in the score of a detection or of a class's best candidate."""
    pairs = read_detections(found, expected)
    error = max(ours.score_change(theirs) for ours, theirs in pairs)
    return Score(error, sum(ours.loss(theirs) for ours, theirs in pairs) / len(pairs))


def _finds_no_boxes(y: Array) -> bool:
    return not any(each.detected().size for each, _ in read_detections(y, y))


def _iou(found: Array, expected: Array) -> Score:
    """Return 1 minus the intersection over the union of two masks, or of two maps of classes."""
    if not is_measured(expected):
        return _class_iou(found, expected, _labels(found, expected).loss)
    found, expected = found.astype(np.float32), expected.astype(np.float32)
    if expected.ndim == 4 and expected.shape[1] > 1 and (is_distribution(expected, 1) or not is_fraction(expected)):
        return _class_iou(found.argmax(1), expected.argmax(1), _kl(found, expected).loss)
    if not is_fraction(expected):
        found, expected = (1 / (1 + np.exp(-logits)) for logits in (found, expected))
    least, error = LEAST_MASK * expected.size, 0.0
    for threshold in MASK_THRESHOLDS:
        ours, theirs = found > threshold, expected > threshold
        error = max(error, int((ours ^ theirs).sum()) / max(int((ours | theirs).sum()), least))
    return Score(error, float(np.square(found - expected).sum() / max(float(expected.sum()), least)))


def _class_iou(found: Array, expected: Array, loss: float) -> Score:
    """Class 0 is the background, and the masks of the others count together."""
    intersection = int(((found == expected) & (expected != 0)).sum())
    union = int(np.count_nonzero(found) + np.count_nonzero(expected)) - intersection
    return Score((union - intersection) / max(union, LEAST_MASK * expected.size), loss)


def _finds_no_mask(y: Array) -> bool:
    return not (y > (min(MASK_THRESHOLDS) if is_fraction(y) else 0)).any()


def _spectrum(found: Array, expected: Array) -> Score:
    """Return the log-spectral distance between two sounds, in decibels. The shorter one is padded with silence."""
    if expected.size < FRAME:
        raise InputError(f"a spectrum needs {FRAME} samples of sound, but its shape is {show_shape(expected.shape)}")
    length = max(found.size, expected.size)
    ours, theirs = (_power_spectra(np.pad(y.ravel(), (0, length - y.size))) for y in (found, expected))
    silence = max(theirs.max() * 10 ** (-SPECTRUM_RANGE / 10), 1e-30)
    square = float(np.square(10 * np.log10((ours + silence) / (theirs + silence))).mean())
    return Score(sqrt(square), square)


def _power_spectra(sound: Array) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(sound, FRAME)[:: FRAME // 4]
    return np.asarray(np.square(np.abs(np.fft.rfft(frames * np.hanning(FRAME)))))


MEASURES = {
    measure.name: measure
    for measure in [
        Measure("kl", "KL divergence", _kl, (0.01, 0.15)),
        Measure("cosine", "1 - cosine", _cosine, (0.001, 0.02)),
        Measure("pooled-cosine", "1 - cosine of the tokens' mean", _pooled_cosine, (0.001, 0.02)),
        Measure("boxes", "change in a matched box's score", _boxes, (0.05, 0.1), True, _finds_no_boxes, any_shape=True),
        Measure("iou", "1 - IoU of the masks", _iou, (0.025, 0.05), True, _finds_no_mask),
        Measure("spectrum", "log-spectral distance in dB", _spectrum, (1.0, 2.0), any_shape=True),
        Measure("labels", "share of labels that differ", _labels, (0.01, 0.05)),
        Measure("relative", "relative error", _relative, (0.03, 0.1)),
    ]
}
