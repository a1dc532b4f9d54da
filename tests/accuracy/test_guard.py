"""Each measure against a value worked out by hand, and the choice among them."""

import numpy as np
import pytest

from tests.support import normal
from weebill import InputError
from weebill.accuracy.guard import Guard, check_choice

PICTURE = {"x": np.zeros((1, 3, 8, 8), np.float32)}
TOKENS = {"ids": np.zeros((1, 8), np.int64)}


def error(measure, found, expected):
    found, expected = {"y": np.asarray(found)}, {"y": np.asarray(expected)}
    (finding,) = Guard([(PICTURE, expected)], measure).judge([(found, expected)])
    return finding.error


def head(*candidates):
    """A YOLO's output of two classes, from rows of a centre, a size and two scores."""
    return np.float32([*candidates, *[[300, 300, 20, 20, 0.01, 0.01]] * 9]).T[None]


def square(side, value=1.0):
    mask = np.zeros((1, 1, 20, 20), np.float32)
    mask[..., :10, :side] = value
    return mask


TONE = np.float32(np.sin(np.arange(8000) / 5) / 2)[None]
CAT = [50, 50, 40, 40, 0.8, 0.0]


@pytest.mark.parametrize(
    ("measure", "found", "expected", "wanted"),
    [
        ("kl", [[0.25, 0.75]], [[0.5, 0.5]], np.log(4 / 3) / 2),
        ("kl", [[7, 7 + np.log(3)]], [[2.0, 2.0]], np.log(4 / 3) / 2),
        ("kl", [[np.log(3)]], [[0.0]], np.log(4 / 3) / 2),
        ("kl", [[0, np.log(3), -np.inf]], [[0, 0, -np.inf]], np.log(4 / 3) / 2),
        ("cosine", [[3.0, 4.0], [0, 0]], [[0.0, 9.0], [0, 0]], 0.1),
        ("cosine", [[0.0, 0.0]], [[0.0, 9.0]], 1),
        ("pooled-cosine", [[[1.0, 0], [0, 1]]], [[[0.0, 1], [1, 0]]], 0),
        ("labels", [7, 900, 2, 1], [7, 8, 2, 1], 0.25),
        ("labels", [[0.3, 0.7], [0.4, 0.6]], [[0.2, 0.8], [0.6, 0.4]], 0.5),
        ("labels", [[1.0, 2.0]], [[1.0, 3.0]], 0.5),
        ("relative", [7, 900, 2, 1], [7, 8, 2, 1], 0.5),
        ("relative", [3.0, 5.0], [3.0, 4.0], 0.2),
        ("relative", [3.0, -np.inf, -1e9], [2.0, -np.inf, -1e9], 0.5),
        ("relative", [np.nan, 4.0], [3.0, 4.0], np.inf),
        ("relative", [3.0], [3.0, 4.0], np.inf),
        ("relative", [[300.0] * 900, [0.25] * 900], [[300.0] * 900, [0.5] * 900], 0.5 / 1.1),
        ("relative", [[0.4] * 900, [4e-6] * 900], [[0.4] * 900, [0.0] * 900], 1.6e-5 / 1.1),
        ("iou", square(9), square(10), 0.1),
        ("iou", square(10, 0.4), square(10), 1),
        ("iou", square(9) * 20 - 10, square(10) * 20 - 10, 0.1),
        ("iou", square(8).astype(np.int64), square(10).astype(np.int64), 0.2),
        ("boxes", head([51, 50, 40, 40, 0.77, 0]), head(CAT), 0.03),
        ("boxes", head([70, 50, 40, 40, 0.8, 0]), head(CAT), 0.8),
        ("boxes", head([50, 50, 40, 40, 0, 0.8]), head(CAT), 0.8),
        ("boxes", head(CAT, [150, 50, 9, 9, 0.5, 0]), head(CAT, [150, 50, 9, 9, 0.1, 0]), 0.4),
        ("boxes", head(CAT, [52, 50, 40, 40, 0.3, 0]), head(CAT, [52, 50, 40, 40, 0.7, 0]), 0),
        ("boxes", [[9, 9, 50, 50, 0.6, 3], [0, 0, 9, 9, 0.9, 1]], [[0, 0, 9, 9, 0.8, 1], [9, 9, 50, 50, 0.6, 3]], 0.1),
        ("boxes", np.zeros((0, 6)), [[0, 0, 9, 9, 0.8, 1]], 0.8),
        ("spectrum", -TONE, TONE, 0),
    ],
)
def test_measures(measure, found, expected, wanted):
    assert error(measure, found, expected) == pytest.approx(wanted, abs=1e-6)


def test_a_spectrum_hears_hiss_and_loudness_but_not_phase(rng):
    hiss = normal(rng, 1, 8000)
    assert error("spectrum", hiss * 2, hiss) == pytest.approx(6, abs=0.1)
    assert error("spectrum", TONE + hiss * 0.03, TONE) > 1 > error("spectrum", np.roll(TONE, 3), TONE)


@pytest.mark.parametrize(
    ("name", "y", "feed", "measure"),
    [
        ("y", np.int64([3]), PICTURE, "labels"),
        ("output0", head(CAT), PICTURE, "boxes"),
        ("output0", head(CAT).swapaxes(1, 2), PICTURE, "boxes"),
        ("y", square(10), PICTURE, "iou"),
        ("y", square(10) / 2 + 0.25, PICTURE, "relative"),
        ("logits", np.float32([[1, -2]]), TOKENS, "kl"),
        ("y", np.float32([[0.2, 0.8]]), PICTURE, "kl"),
        ("last_hidden_state", np.ones((1, 8, 4)), TOKENS, "pooled-cosine"),
        ("last_hidden_state", np.ones((1, 8, 4)), PICTURE, "cosine"),
        ("y", TONE, TOKENS, "spectrum"),
        ("y", np.float32([[1, -2]]), PICTURE, "relative"),
    ],
)
def test_default_measures(name, y, feed, measure):
    results = {name: y, "present.0.key": np.ones(3)}
    assert [finding[:3] for finding in Guard([(feed, results)]).judge([(results, results)])] == [(name, measure, 0)]


def test_a_function_sees_all_outputs_and_its_errors_are_averaged():
    def gap(found, expected):
        return abs(found["a"] - expected["b"]).max()

    samples = [{"a": np.float32([a]), "b": np.float32([1])} for a in (2, 4)]
    (finding,) = Guard([(PICTURE, samples[0])], gap, 4).judge(zip(samples, samples, strict=True))
    assert (finding.measure, finding.error, finding.excess) == ("gap", 2, 0.5)
    with pytest.raises(InputError, match="must return a number"):
        Guard([(PICTURE, samples[0])], lambda *_: None, 1).judge([(samples[0], samples[0])])
    with pytest.raises(InputError, match="give max_error"):
        check_choice(gap, None)
