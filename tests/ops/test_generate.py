import numpy as np
import pytest

from tests.ops.checking import DTYPES, check, ints, refuses, sample


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_of_shape_and_trilu(rng, dtype):
    check(np.ones((70, 80), dtype), "ConstantOfShape", ints(70, 80), value=np.ones(1, dtype))
    x = sample(rng, 2, 3, 4, dtype=dtype)
    check(np.triu(x), "Trilu", x)
    check(np.tril(x, -1), "Trilu", x, np.int64(-1), upper=0)
    check(x, "Trilu", x, np.int64(-(2**63)))


def test_range():
    check(np.arange(5000), "Range", *ints(0, 5000, 1))
    check(np.int32([10, 7, 4]), "Range", *np.int32([10, 3, -3]))
    check(np.float32([1, 1.5]), "Range", *np.float32([1, 2, 0.5]))
    check(ints(), "Range", *ints(3, 0, 1))
    check(ints(2**62, 2**62 + 1), "Range", *ints(2**62, 2**62 + 2, 1))


def test_one_hot():
    want = np.float32([[5, 2, 2], [2, 2, 5], [2, 2, 2]])
    check(want, "OneHot", ints(0, -1, 3), np.int64(3), np.float32([2, 5]))
    check(want.T, "OneHot", np.float32([0, 2, -4]), np.float32([3]), np.float32([2, 5]), axis=0)


def test_errors():
    refuses("impossible", "ConstantOfShape", ints(-1))
    refuses("impossible", "ConstantOfShape", ints(2**40, 2**40))
    refuses("no range", "Range", *ints(0, 1, 0))
    refuses("no range", "Range", *np.float32([0, np.inf, 1]))
    refuses("two numbers", "OneHot", ints(0), np.int64(3), ints(1))
    refuses("matrices", "Trilu", ints(1))
