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


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize("count", [1, 3, 4, 1023, 1024, 1025, 9000])
def test_each_kind_of_gather_at_the_edges_of_a_block(rng, dtype, count):
    x, indices = sample(rng, 5, 7, dtype=dtype), rng.integers(-5, 5, (count, 2), np.int32 if count % 2 else np.int64)
    check(x[indices], "Gather", x, indices)
    check(x[:, indices[:, 0]], "Gather", x, indices[:, 0], axis=1)
    check(np.take_along_axis(x[:2], indices.T, 1), "GatherElements", x, indices.T, axis=1)
    check(x[indices[:, 0], indices[:, 1]], "GatherND", x, indices)
    long_rows = sample(rng, 3, count, dtype=dtype)
    check(long_rows[[2, 0, 0, 1]], "Gather", long_rows, ints(2, 0, 0, 1))


@pytest.mark.parametrize(
    ("indices", "is_regular"),
    [
        ([1, 3, 5], True),
        ([-1, -2], True),
        ([[0, 1, 2], [2, 3, 4]], True),
        ([4, 4], True),
        ([-1, 0], False),
        ([0, 2, 2, 3], False),
        ([0, 1, 3, 3], False),
    ],
)
def test_regular_constant_indices_are_a_view(rng, indices, is_regular):
    x = sample(rng, 2, 6, 3)
    check(x[:, indices], "Gather", x, np.int64(indices), axis=1)
    assert ("gather" not in kernels_of(*one_node("Gather", x, np.int64(indices), axis=1, constant=[1]))) == is_regular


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
