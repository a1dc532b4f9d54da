import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_op


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, np.bool_])
def test_any_axis(isa, rng, dtype):
    for axis in range(-3, 3):
        parts = [rng.integers(0, 9, np.roll([size, 3, 5], axis)).astype(dtype) for size in (1, 17, 0, 4)]
        np.testing.assert_array_equal(run_op("Concat", *parts, axis=axis), np.concatenate(parts, axis), strict=True)


@pytest.mark.parametrize("constant", [(), (0,), (0, 1)])
def test_cases_that_other_runtimes_got_wrong(constant):
    def concat(a, b, axis):
        return run_op("Concat", np.float32(a), np.float32(b), axis=axis, constant=constant)

    assert concat([], [1, 2], 0).tolist() == [1, 2]
    assert concat(np.empty((0, 2)), np.empty((0, 3)), 1).shape == (0, 5)
    assert concat([[1], [2]], [[3, 4], [5, 6]], -1).ravel().tolist() == [1, 3, 4, 2, 5, 6]


def test_one_input_and_the_same_input_twice(rng):
    feed = {"x": normal(rng, 2, 3)}
    model = weebill.load(build([node("Concat", "x", "y", axis=0), node("Concat", "x x", "z", axis=1)], feed, "y z"))
    y, z = model.run(feed).values()
    assert not np.shares_memory(y, feed["x"])
    np.testing.assert_array_equal(y, feed["x"])
    np.testing.assert_array_equal(z, np.tile(feed["x"], 2))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_convolutions_write_straight_into_their_slices(isa, rng, axis):
    feed, weights = {"x": normal(rng, 2, 3, 4, 5)}, {name: normal(rng, 6, 3, 1, 1) for name in "vw"}
    nodes = [node("Conv", "x v", "a"), node("Conv", "x w", "b"), node("Concat", "a b", "y", axis=axis)]
    model = build(nodes, feed, "y", weights)
    want = np.concatenate([np.einsum("nchw,mc->nmhw", feed["x"], w[:, :, 0, 0]) for w in weights.values()], axis)
    assert_close(run(model, feed)[0], want)
    assert len(kernels_of(model, feed)) == 2


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_copied_inputs_share_one_step_of_the_concat_kernel(isa, rng, axis):
    parts = [normal(rng, *np.roll([size, 20, 33], axis)) for size in [1] * 20 + [3, 70]]
    model, feed = one_node("Concat", *parts, constant=(4,), axis=axis)
    assert kernels_of(model, feed) == ["concat"]
    np.testing.assert_array_equal(run(model, feed)[0], np.concatenate(parts, axis))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_inputs_that_are_computed_copied_transposed_reversed_repeated_and_joined(isa, rng, axis):
    x = normal(rng, 18, 18, 18)
    nodes = [
        node("Relu", "x", "computed"),
        node("Transpose", "x", "transposed", perm=[2, 1, 0]),
        node("Slice", "x last before first last", "reversed"),
        node("Expand", "row shape", "repeated"),
        node("Concat", "x x", "joined", axis=axis),
        node("Concat", "x computed x transposed reversed repeated joined", "y", axis=axis),
    ]
    feed, constants = {"x": x, "row": x[0, 0]}, {"last": [-1], "before": [-99], "first": [0], "shape": x.shape}
    (y,) = run(build(nodes, feed, "y", {name: np.int64(value) for name, value in constants.items()}), feed)
    parts = [x, np.maximum(x, 0), x, x.T, x[::-1], np.broadcast_to(x[0, 0], x.shape), x, x]
    np.testing.assert_array_equal(y, np.concatenate(parts, axis))


def test_inputs_that_do_not_fit(rng):
    with pytest.raises(weebill.InputError, match="input 1 has shape 3x4, which does not fit 2x3"):
        run_op("Concat", normal(rng, 2, 3), normal(rng, 3, 4), axis=1)
    with pytest.raises(weebill.InputError, match="input 1 is int64"):
        run_op("Concat", normal(rng, 2), np.arange(2, dtype=np.int64), axis=0)


@pytest.mark.parametrize("constant", [(), (0, 1, 2)])
def test_an_empty_input_of_any_shape_is_skipped(constant):
    x, empty = np.arange(392, dtype="f").reshape(2, 7, 7, 4), np.zeros((0, 0, 0, 4), "f")
    np.testing.assert_array_equal(run_op("Concat", empty, x, np.zeros((3, 0), "f"), axis=2, constant=constant), x)
    assert run_op("Concat", np.zeros(0, "f"), empty, empty, axis=3, constant=constant).shape == (0, 0, 0, 8)
