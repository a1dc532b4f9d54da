import operator

import numpy as np
import pytest

from tests.support import normal, run_op
from weebill import InputError


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
@pytest.mark.parametrize(
    ("op", "name"),
    [("Equal", "eq"), ("Less", "lt"), ("LessOrEqual", "le"), ("Greater", "gt"), ("GreaterOrEqual", "ge")],
)
def test_comparisons(op, name, dtype):
    x = np.arange(3, dtype=dtype)
    assert run_op(op, x[:, None], x).tolist() == [[getattr(operator, name)(a, b) for b in range(3)] for a in range(3)]


def test_boolean_operators():
    a, b = np.array([False, False, True, True]), np.array([False, True, False, True])
    assert [run_op(op, a, b).tolist() for op in ("And", "Or", "Xor")] == [[0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0]]
    assert run_op("Not", b).tolist() == [1, 0, 1, 0]


def test_nan_and_infinity():
    x = np.float32([np.nan, np.inf, -np.inf, 1])
    assert run_op("IsNaN", x).tolist() == [1, 0, 0, 0]
    assert run_op("IsInf", x).tolist() == [0, 1, 1, 0]
    assert run_op("IsInf", x, detect_negative=0).tolist() == [0, 1, 0, 0]
    assert run_op("IsInf", x, detect_positive=0).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("shapes", [[(3, 50)] * 3, [(3, 1), (), (900,)], [(40, 70), (), ()], [(), (2,), (3, 1)]])
def test_where(rng, shapes, dtype):
    condition, a, b = (np.asarray(normal(rng, *shape) * 9, dtype) for shape in shapes)
    np.testing.assert_array_equal(run_op("Where", condition > 0, a, b), np.where(condition > 0, a, b))


def test_where_ignores_the_other_side():
    assert run_op("Where", np.array([True, False]), np.float32([1, np.nan]), np.float32([np.inf, 2])).tolist() == [1, 2]


def test_refusals():
    x = np.float32([1])
    with pytest.raises(InputError, match="condition must be bool"):
        run_op("Where", x, x, x)
    with pytest.raises(InputError, match="does not take float32"):
        run_op("And", x, x)
