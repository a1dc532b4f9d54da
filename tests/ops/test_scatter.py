import numpy as np
import pytest

import weebill
from tests.ops.checking import check, ints, refuses

CASES = {"add": [1, 9, 8], "mul": [1, 24, 15], "max": [1, 4, 5], "min": [1, 2, 3], "mean": [1, 3, 4]}


@pytest.mark.parametrize("reduction", CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_reductions_see_every_update(reduction, dtype):
    x, updates, want = dtype([1, 2, 3]), dtype([3, 4, 5]), dtype(CASES[reduction])
    check(want, "ScatterElements", x, ints(1, -2, 2), updates, reduction=reduction)
    check(want, "ScatterND", x, ints([1], [-2], [2]), updates, reduction=reduction)


def test_plain_updates():
    x = np.zeros((2, 3), np.float32)
    want = np.float32([[0, 0, 7], [0, 0, 0]])
    check(want, "ScatterElements", x, ints([2]), np.float32([[7]]), axis=1)
    check(want, "Scatter", x, ints([2]), np.float32([[7]]), axis=1, opset=9)
    check(want, "ScatterND", x, ints([0]), want[:1])
    check(want, "ScatterND", x, np.empty((1, 0), np.int64), want[None])


def test_errors():
    x = np.zeros(3, np.float32)
    refuses("index 3 is out of range", "ScatterND", x, ints([3]), x[:1])
    refuses("index -4 is out of range", "ScatterElements", x, ints(-4), x[:1])
    refuses("updates must be float32 of shape 2", "ScatterND", x, ints([0], [1]), x[:1])
    refuses('"xor"', "ScatterND", x, ints([0]), x[:1], reduction="xor", error=weebill.UnsupportedError)
