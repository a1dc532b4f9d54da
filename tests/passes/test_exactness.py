"""A rewrite may change the last bits. It may not lose a cancellation or a factor, or make or unmake an infinity."""

import numpy as np
import pytest

from tests.support import build, kernels_of, node, run, run_op

INF = float("inf")
FUNCTIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
RUNS = [
    [("Sub", 0.3), ("Mul", 1e9)],
    [("Mul", -1), ("Add", 0.3), ("Mul", -1e9)],
    [("Mul", 3), ("Sub", np.float32(0.3) * np.float32(3)), ("Mul", 1e9)],
    [("Add", 1e9), ("Sub", 1e9)],
    [("Mul", -INF)],
    [("Add", 1), ("Mul", INF)],
    [("Add", INF), ("Mul", 2)],
    [("Mul", 1e30), ("Mul", 1e30), ("Mul", 1e-30)],
    [("Mul", 1e-30), ("Mul", 1e30), ("Mul", 1e30)],
    [("Mul", 1e-30), ("Mul", 1e-30), ("Mul", 1e30)],
    [("Div", 3), ("Sub", np.float32(0.3) / np.float32(3)), ("Div", 1e-9)],
    [("Add", 12582912), ("Sub", 12582912)],
    [("Div", 0)],
]
ONE = np.ones((1, 1, 1, 1), "f")
LAYERS = {
    "MaxPool": (node("MaxPool", "x", "t0", kernel_shape=[3, 3]), {}),
    "Conv": (node("Conv", "x w", "t0"), {"w": ONE}),
    "learned Conv": (node("Conv", "x w", "t0", strides=[3, 3]), {"w": np.full((1, 1, 1, 2), 0.5, "f")}),
    "ConvTranspose": (node("ConvTranspose", "x w", "t0"), {"w": ONE}),
    "MatMul": (node("MatMul", "x w", "t0"), {"w": np.eye(3, dtype="f")}),
    "Relu": (node("Relu", "x", "t0"), {}),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("steps", RUNS, ids=str)
def test_scalar_steps_after_a_layer_are_taken_one_by_one(layer, steps, isa):
    first, constants = LAYERS[layer]
    x, want = np.full((1, 1, 3, 3), 0.3, "f"), np.float32(0.3)
    nodes = [first, *[node(op, f"t{i} c{i}", f"t{i + 1}") for i, (op, _) in enumerate(steps)]]
    constants = constants | {f"c{i}": np.float32(c) for i, (_, c) in enumerate(steps)}
    with np.errstate(all="ignore"):
        for op, c in steps:
            want = FUNCTIONS[op](want, np.float32(c))
    (got,) = run(build(nodes, {"x": x}, f"t{len(steps)}", constants), {"x": x})
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("attrs", [{}, {"pads": [5] * 4}, {"pads": [0, 3, 0, 3]}, {"strides": [4, 4], "ceil_mode": 1}])
@pytest.mark.parametrize("kernel", [[11, 11], [7, 7], [8, 8]])
def test_the_average_of_a_flat_level_is_that_level(kernel, attrs, isa):
    levels = np.arange(256, dtype="f").reshape(1, -1, 1, 1)
    y = run_op("AveragePool", levels + np.zeros((13, 13), "f"), kernel_shape=kernel, **attrs)
    assert (y == levels).all()


def test_a_mask_from_an_average(isa):
    x = np.ones((1, 2, 5, 5), "f")
    pool = node("AveragePool", "x", "a", kernel_shape=[3, 3], pads=[1] * 4)
    nodes = [pool, node("Sub", "one a", "b"), node("Mul", "b far", "y")]
    assert not run(build(nodes, {"x": x}, "y", {"one": np.float32(1), "far": np.float32(-1e9)}), {"x": x})[0].any()


def test_a_box_filter_keeps_its_exact_sums(isa):
    levels = np.arange(256, dtype="f").reshape(-1, 1, 1, 1)
    feed, constants = {"x": levels + np.zeros((11, 11), "f")}, {"w": np.ones((1, 1, 11, 11), "f"), "n": np.float32(121)}
    assert (
        run(build([node("Conv", "x w", "s"), node("Div", "s n", "y")], feed, "y", constants), feed)[0] == levels
    ).all()


def test_pointwise_convolutions_with_a_huge_weight_stay_apart():
    feed, constants = {"x": ONE * 0.3}, {"w": ONE * 0.5, "b": np.float32([-0.3]) / 2, "v": ONE * 1.1e9}
    assert not run(build([node("Conv", "x w b", "a"), node("Conv", "a v", "y")], feed, "y", constants), feed)[0].any()


def gated(gate, factor, shape=()):
    """x * factor, times a decomposed gate of x."""
    gates = {
        "swish": [node("Sigmoid", "x", "gate")],
        "hard swish": [node("Add", "x three", "a"), node("Clip", "a zero six", "gate")],
        "gelu": [node("Div", "x root", "a"), node("Erf", "a", "b"), node("Add", "b one", "gate")],
    }
    values = {"three": 3, "root": 2**0.5, "one": 1, "factor": factor}
    constants = {name: np.full(shape, value, "f") for name, value in values.items()}
    nodes = [*gates[gate], node("Mul", "x factor", "scaled"), node("Mul", "scaled gate", "y")]
    return build(nodes, {"x": (np.float32, None)}, "y", constants | {"zero": np.float32(0), "six": np.float32(6)})


@pytest.mark.parametrize(("gate", "top"), [("swish", 1), ("hard swish", 6), ("gelu", 2)])
class TestDecomposedActivations:
    @pytest.mark.parametrize("off", [1.0004, 0.9999, 1.00001])
    def test_a_factor_that_is_nearly_right_is_kept(self, gate, top, off):
        np.testing.assert_allclose(run(gated(gate, off / top), {"x": np.float32([100])})[0], 100 * off, rtol=1e-6)

    @pytest.mark.parametrize("shape", [(), (1,)])
    def test_constants_keep_their_say_in_the_shape(self, gate, top, shape):
        model = gated(gate, 1 / top, shape)
        assert run(model, {"x": np.float32(2)})[0].shape == shape
        assert kernels_of(model, {"x": np.ones(9, "f")}) == ["elementwise"]


@pytest.mark.parametrize("scale", [1e-20, 1e-30, 1, 1e20, 1e30, 0])
@pytest.mark.parametrize("axis", [0, 1])
def test_lengths_whose_squares_leave_the_range(scale, axis, isa):
    rows = np.array([[3 * scale, -4 * scale], [5, 12], [0, scale]], "f")
    x, lengths = rows if axis else rows.T.copy(), np.array([5 * scale, 13, scale])
    for constant in (), (0,):
        got = run_op("ReduceL2", x, [axis], keepdims=0, constant=(*constant, 1))
        np.testing.assert_allclose(got, lengths, rtol=1e-6)
        y = run_op("LpNormalization", x, axis=axis, constant=constant)
        np.testing.assert_allclose(y if axis else y.T, rows / np.maximum(lengths, 1e-99)[:, None], rtol=1e-6)


def test_a_long_length_of_tiny_numbers():
    np.testing.assert_allclose(run_op("ReduceL2", np.full((4, 100, 100), 1e-25, "f")[..., :81]), 180e-25, rtol=1e-5)


@pytest.mark.parametrize("layer", ["learned Conv", "MaxPool"])
@pytest.mark.parametrize(("scale", "variance"), [(1e9, 1), (1, 0)])
def test_a_batch_normalization_of_its_own_mean_gives_its_bias(layer, scale, variance):
    (first, constants), feed = LAYERS[layer], {"x": np.full((1, 1, 3, 3), 0.3, "f")}
    constants = constants | dict(zip("sbmv", np.float32([[scale], [2], [0.3], [variance]]), strict=True))
    nodes = [first, node("BatchNormalization", "t0 s b m v", "y", epsilon=1e-18)]
    assert (run(build(nodes, feed, "y", constants), feed)[0] == 2).all()


def test_the_scales_of_attention_do_not_overflow_together():
    eye = np.eye(4, dtype="f")
    feed, constants = {"q": eye * 1e-10, "k": eye, "v": eye}, {"a": np.float32(1e9), "b": np.float32(1e30)}
    nodes = [node("MatMul", "q k", "s"), node("Mul", "s a", "t"), node("Mul", "t b", "u"), node("Softmax", "u", "p")]
    np.testing.assert_allclose(
        run(build([*nodes, node("MatMul", "p v", "y")], feed, "y", constants), feed)[0], eye, atol=1e-9
    )
