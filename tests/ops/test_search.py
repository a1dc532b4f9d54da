import time

import numpy as np
import pytest

import weebill
from tests.ops.checking import check, ints, refuses, sample
from tests.support import normal, one_node, run_op, run_peer
from weebill import limits

ODD = [0.0, -0.0, 1e-45, np.inf, -np.inf, np.nan, -np.nan]


def test_arg_max_and_min():
    x = np.float32([[1, 5, 5], [2, 2, 7]])
    check(ints([1, 0, 1]), "ArgMax", x)
    check(ints(2, 2), "ArgMax", x, axis=-1, keepdims=0, select_last_index=1)
    check(ints([0], [0]), "ArgMin", x, axis=1)
    check(np.int64(0), "ArgMin", x[0], keepdims=0)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_prefers_the_first_of_equals(rng, dtype, largest):
    x = sample(rng, 2, 300, 3, dtype=dtype)
    for k in (0, 1, 7, 200, 300):
        best = np.argsort(x.astype(float) * (-1 if largest else 1), 1, kind="stable")[:, :k].astype(np.int64)
        check([np.take_along_axis(x, best, 1), best], "TopK", x, ints(k), axis=1, largest=largest)


def test_top_k_old_form_and_nan():
    x = np.float32([1, np.nan, 3] + [0] * 30)
    check([x[1:3], ints(1, 2)], "TopK", x, k=2, opset=9)


def test_non_zero():
    check(ints([0, 1], [1, 0]), "NonZero", np.float32([[0, 2], [-1, 0]]))
    check(np.empty((1, 0), np.int64), "NonZero", np.zeros(3, bool))


@pytest.mark.parametrize("center", [0, 1])
def test_non_max_suppression_matches_the_peer(rng, center):
    boxes, scores = rng.random((2, 60, 4), np.float32), rng.random((2, 3, 60), np.float32)
    for bounds in [(ints(5), np.float32([0.3]), np.float32([0.5])), (ints(100), np.float32([0.1])), (ints(0),)]:
        (want,) = run_peer(*one_node("NonMaxSuppression", boxes, scores, *bounds, center_point_box=center))
        check(want, "NonMaxSuppression", boxes, scores, *bounds, center_point_box=center)


def test_errors(rng):
    refuses("k is 4", "TopK", sample(rng, 3), ints(4), outputs=2)
    refuses("is empty", "ArgMax", sample(rng, 0, 2))
    refuses("do not fit", "NonMaxSuppression", sample(rng, 1, 3, 4), sample(rng, 1, 1, 2))


@pytest.mark.parametrize("largest", [0, 1])
def test_the_top_k_kernel_on_ties_zeros_and_nan(rng, isa, largest):
    for size, k in [(1, 1), (15, 4), (33, 32), (33, 33), (64, 40), (65, 65), (1000, 1), (1000, 33), (3001, 300)]:
        x = np.stack([normal(rng, size), np.arange(size), -np.arange(size), rng.choice(ODD, size)]).astype(np.float32)
        wide = x.astype(np.float64)  # On 32-bit ARM, NumPy compares float32's subnormals as zeros.
        ranks = np.unique(wide, return_inverse=True)[1].reshape(x.shape)
        best = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        values, positions = run_op("TopK", x, ints(k), outputs=2, largest=largest)
        np.testing.assert_array_equal(positions, best)
        np.testing.assert_array_equal(values, np.take_along_axis(x, best, 1))


def suppressed(boxes, scores, most, overlap, least):
    low, high, kept = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:]), []
    areas = (high - low).prod(1)
    for at in np.argsort(-scores, kind="stable"):
        shared = np.maximum(np.minimum(high[kept], high[at]) - np.maximum(low[kept], low[at]), 0).prod(1)
        if (
            len(kept) < most
            and scores[at] > least
            and not (shared / (areas[kept] + areas[at] - shared) > overlap).any()
        ):
            kept.append(at)
    return kept


@pytest.mark.parametrize(
    ("count", "most", "overlap"),
    [(1, 5, 0.5), (17, 3, 0.0), (400, 1 << 62, 0.5), (400, 30, 1 / 3), (300, 300, 1.0), (900, 9, 0)],
)
def test_the_suppression_kernel_on_ties_and_odd_boxes(rng, isa, count, most, overlap):
    """On a coarse grid, many overlaps are exactly the threshold, and many boxes are empty."""
    boxes, scores = rng.integers(0, 12, (count, 4)).astype(np.float32), rng.integers(0, 50, count).astype(np.float32)
    boxes[5::97, 1], boxes[7::97, 2], scores[3::50] = np.nan, np.inf, np.nan
    bounds = ints(most), np.float32([overlap]), np.float32([4])
    with np.errstate(all="ignore"):
        want = suppressed(boxes, scores, most, np.float32(overlap), 4)
    assert run_op("NonMaxSuppression", boxes[None], scores[None, None], *bounds).tolist() == [[0, 0, at] for at in want]


def test_suppression_is_not_refused_for_work_that_the_scores_spare(monkeypatch):
    monkeypatch.setattr(limits, "RUN_SECONDS", 0.05)
    boxes, scores = np.zeros((1, 100_000, 4), np.float32), np.zeros((1, 4, 100_000), np.float32)
    scores[0, 2, 77] = 1
    kept = run_op("NonMaxSuppression", boxes, scores, ints(1 << 40), np.float32([0.5]), np.float32([0.5]))
    assert kept.tolist() == [[0, 2, 77]]


def test_suppression_of_many_boxes_can_be_interrupted(rng):
    """No two boxes overlap, so each is compared with all before it, which would take a minute."""
    boxes = np.arange(1_000_000, dtype=np.float32)[None, :, None] * np.float32([0, 2, 0, 2]) + np.float32([0, 0, 1, 1])
    model, feed = one_node("NonMaxSuppression", boxes, normal(rng, 1, 1, boxes.shape[1]), ints(1 << 40))
    model, start = weebill.load(model, threads=1), time.thread_time()
    with pytest.raises(weebill.CancelledError):
        model.run(feed, timeout=0.2)
    assert time.thread_time() - start < 2


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 300_001), 1), ((1100, 520), 0), ((2, 200_000, 3), 1)])
@pytest.mark.parametrize("last", [0, 1])
def test_a_search_along_lines_that_are_taken_in_pieces(rng, op, shape, axis, last):
    """Each extreme occurs about three times in a line, so pieces tie."""
    x = rng.integers(shape[axis] // 3, size=shape).astype(np.float32)
    want = getattr(np, op.lower())(np.flip(x, axis) if last else x, axis)
    got = run_op(op, x, axis=axis, keepdims=0, select_last_index=last)
    np.testing.assert_array_equal(got, shape[axis] - 1 - want if last else want)
