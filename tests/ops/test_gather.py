import numpy as np
import pytest

from tests.ops.checking import DTYPES, check, ints, refuses, sample
from tests.support import kernels_of, one_node


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather(rng, dtype):
    x = sample(rng, 3, 5, 4, dtype=dtype)
    for axis in (0, 1, -1):
        for indices in (np.int64(-1), np.int32([[2]]), np.int32([[0, -3], [2, 2]]), ints(1, 0, -1), ints()):
            check(np.take(x, indices, axis), "Gather", x, indices, axis=axis)


def test_gather_of_many_rows(rng):
    x, indices = sample(rng, 2, 300, 70), rng.integers(-300, 300, (9, 111))
    check(x[:, indices], "Gather", x, indices, axis=1)
    assert kernels_of(*one_node("Gather", x, indices, axis=1)) == ["gather"]


def test_gather_elements(rng):
    x, indices = sample(rng, 3, 5, 4), rng.integers(-5, 5, (2, 7, 4))
    check(np.take_along_axis(x[:2], indices, 1), "GatherElements", x, indices, axis=-2)


def test_gather_nd(rng):
    x = sample(rng, 2, 3, 4)
    check(np.stack([x[1, 2], x[0, -1]]), "GatherND", x, ints([1, 2], [0, -1]))
    check(x[1, 2, 3], "GatherND", x, ints(1, 2, 3))
    check(np.stack([x[0, [2, 0]], x[1, [1, 1]]]), "GatherND", x, ints([[2], [0]], [[1], [1]]), batch_dims=1)


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
def test_indices_are_checked(rng, index):
    x = sample(rng, 3, 3)
    refuses("out of range for an axis of size 3", "Gather", x, ints(0, index))
    refuses("out of range for an axis of size 3", "Gather", x, np.int64(index))
    refuses("out of range for an axis of size 3", "GatherElements", x, ints([0, index]))
    refuses("out of range for an axis of size 3", "GatherND", x, ints([0, index]))


def test_errors(rng):
    x = sample(rng, 3, 3)
    refuses("int32 or int64", "Gather", x, np.float32(0))
    refuses("axis 2", "Gather", x, np.int64(0), axis=2)
    refuses("do not fit", "GatherElements", x, ints([0, 0, 0, 0]))
    refuses("do not fit", "GatherND", x, ints(0, 0, 0))
