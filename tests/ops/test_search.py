import numpy as np
import pytest

from tests.ops.checking import check, ints, refuses, sample
from tests.support import one_node, run_peer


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
    for limits in [(ints(5), np.float32([0.3]), np.float32([0.5])), (ints(100), np.float32([0.1])), (ints(0),)]:
        (want,) = run_peer(*one_node("NonMaxSuppression", boxes, scores, *limits, center_point_box=center))
        check(want, "NonMaxSuppression", boxes, scores, *limits, center_point_box=center)


def test_errors(rng):
    refuses("k is 4", "TopK", sample(rng, 3), ints(4), outputs=2)
    refuses("is empty", "ArgMax", sample(rng, 0, 2))
    refuses("do not fit", "NonMaxSuppression", sample(rng, 1, 3, 4), sample(rng, 1, 1, 2))
