from itertools import combinations

import numpy as np
import pytest

from tests.ops.layouts import run_on_views
from tests.support import assert_close, build, node, normal, run, run_op
from weebill import InputError

REFERENCES = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceSumSquare": lambda x, **k: np.sum(x * x, **k),
    "ReduceL2": lambda x, **k: np.sqrt(np.sum(x * x, **k)),
    "ReduceL1": lambda x, **k: np.sum(np.abs(x), **k),
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
}


@pytest.mark.parametrize("op", REFERENCES)
def test_rows_and_columns(isa, rng, op):
    for shape in (1, 1), (3, 5), (16, 17), (70, 67):
        x = -1 + normal(rng, *shape) / 10
        for axis in 0, 1:
            got = run_op(op, x, np.int64([axis]), constant=[1], keepdims=0)
            assert_close(got, REFERENCES[op](x.astype(np.float64), axis=axis))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_any_axes_on_any_layout(rng, order):
    x = normal(rng, 3, 19, 2, 70)
    for axes in [axes for count in (1, 2, 3, 4) for axes in combinations(range(4), count)]:
        assert_close(run_on_views("ReduceSum", x, np.int64(axes), orders=[order]), x.sum(axes, keepdims=True))


@pytest.mark.parametrize("op", REFERENCES)
def test_large_images_take_two_steps(rng, op):
    x = 1 + normal(rng, 2, 70, 20, 15) / 100
    got = run_on_views(op, x, np.int64([2, 3]), orders=[(0, 2, 3, 1)])
    assert_close(got, REFERENCES[op](x.astype(np.float64), axis=(2, 3), keepdims=True))


def test_a_broadcast_input(rng):
    feed = {"x": normal(rng, 4, 1)}
    nodes = [node("Expand", "x shape", "wide"), node("ReduceSum", "wide axes", "y")]
    (y,) = run(build(nodes, feed, "y", {"shape": np.int64([4, 6]), "axes": np.int64([1])}), feed)
    assert_close(y, feed["x"] * 6)


def test_long_sums_stay_accurate(isa):
    x = np.full((300_000, 2), 0.1, np.float32)
    assert_close(run_op("ReduceMean", x, keepdims=0), np.float32(0.1), 2e-5)
    assert_close(run_op("ReduceMean", x, opset=13, axes=[0]), x[:1], 1e-4)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_nan_is_kept(isa, op):
    x = np.where(np.eye(70, 75), np.nan, 1).astype(np.float32)
    assert np.isnan(run_op(op, x, opset=13, axes=[1])).all()
    assert np.isnan(run_op(op, x, opset=13, axes=[0])).tolist() == [[True] * 70 + [False] * 5]


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
@pytest.mark.parametrize("op", REFERENCES)
def test_other_types(op, dtype):
    x = np.array([[3, -4, 9], [-1, -2, -2]], dtype)
    got = run_op(op, x, np.int64([-1]))
    assert got.dtype == dtype
    assert_close(got, REFERENCES[op](x, axis=1, keepdims=True).astype(dtype))


def test_no_axes_and_no_elements():
    x, none = np.float32([[1, -2], [3, 4]]), np.int64([])
    assert run_op("ReduceSum", x, none).tolist() == [[6]]
    assert run_op("ReduceL1", x, none, noop_with_empty_axes=1).tolist() == [[1, 2], [3, 4]]
    assert run_op("ReduceSum", np.float32(3)).tolist() == 3
    assert [run_op(op, x[:0], keepdims=0) for op in ("ReduceSum", "ReduceProd", "ReduceMax")] == [0, 1, -np.inf]
    assert run_op("ReduceMax", x > 3, keepdims=0)


def test_bad_axes():
    with pytest.raises(InputError, match="axis 2 is out of range"):
        run_op("ReduceSum", np.ones((2, 2), np.float32), np.int64([2]))


def test_an_axis_may_be_named_twice():
    x = np.arange(6, dtype="f").reshape(2, 1, 3)
    np.testing.assert_array_equal(run_op("ReduceMean", x, [2, -1, 2], keepdims=0), [[1], [4]])
    np.testing.assert_array_equal(run_op("ReduceMean", x, [2, -1], keepdims=0, constant=(0, 1)), [[1], [4]])
    np.testing.assert_array_equal(run_op("Squeeze", x, [1, -2]), x[:, 0])
