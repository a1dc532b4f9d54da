import numpy as np
import pytest

from tests.ops.checking import check, refuses

SUMS = {(0, 0): [1, 3, 6], (1, 0): [0, 1, 3], (0, 1): [6, 5, 3], (1, 1): [5, 3, 0]}


@pytest.mark.parametrize(("exclusive", "reverse"), SUMS)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_cumsum(dtype, exclusive, reverse):
    want = dtype([SUMS[exclusive, reverse]])
    check(want, "CumSum", dtype([[1, 2, 3]]), np.int32(-1), exclusive=exclusive, reverse=reverse)


def test_the_axis_is_checked():
    refuses("axis 1", "CumSum", np.float32([1]), np.int64(1))
