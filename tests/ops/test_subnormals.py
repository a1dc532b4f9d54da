"""Only sums of products flush subnormal numbers. What is fused with them keeps its own."""

import platform

import numpy as np
import pytest

from tests.support import build, node, normal, run, run_op

pytestmark = pytest.mark.skipif(platform.machine().startswith("arm"), reason="32-bit NEON always flushes")

TINY = np.float32(1e-38)
HUGE = np.float32(1) / TINY
CHANNELS = 16
SHAPE = (1, CHANNELS, 4, CHANNELS)
PRODUCERS = {
    "input": [node("Identity", "x", "a")],
    "convolution": [node("Conv", "x filters", "a", pads=[1] * 4)],
    "depthwise": [node("Conv", "x taps", "a", group=CHANNELS)],
    "deconvolution": [node("ConvTranspose", "x filters", "a", pads=[1] * 4)],
    "product": [node("MatMul", "x matrix", "a")],
    "rectified product": [node("MatMul", "x matrix", "b"), node("Relu", "b", "a")],
    "pool": [node("MaxPool", "x", "a", kernel_shape=[1, 1])],
}
# Each starts from zeros, and has its result.
FUNCTIONS = {
    "epsilon": ([node("Add", "a tiny", "c"), node("Div", "a c", "y")], 0),
    "reciprocal": ([node("Add", "a tiny", "c"), node("Reciprocal", "c", "y")], 1e38),
    "epsilon for each column": ([node("Add", "a tiny_row", "c"), node("Log", "c", "y")], np.log(1e-38)),
    "epsilon for each channel": ([node("Add", "a tiny_channels", "c"), node("Log", "c", "y")], np.log(1e-38)),
    "floor": ([node("Clip", "a tiny", "c"), node("Log", "c", "y")], np.log(1e-38)),
    "small divisor": ([node("Add", "a one", "c"), node("Div", "c tiny", "y")], 1e38),
    "large divisor": ([node("Add", "a one", "c"), node("Div", "c huge", "y")], 1e-38),
    "factor": ([node("Add", "a one", "c"), node("Mul", "c tiny", "y")], 1e-38),
    "exponential": ([node("Sub", "a ninety", "c"), node("Exp", "c", "d"), node("Log", "d", "y")], -90),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_functions_after_a_layer(rng, isa, producer):
    constants = {"filters": normal(rng, CHANNELS, CHANNELS, 3, 3), "taps": normal(rng, CHANNELS, 1, 1, 1)}
    constants |= {"matrix": normal(rng, CHANNELS, CHANNELS), "tiny": TINY, "huge": HUGE}
    constants |= {"tiny_row": np.full(CHANNELS, TINY), "tiny_channels": np.full((CHANNELS, 1, 1), TINY)}
    constants |= {"one": np.float32(1), "ninety": np.float32(90)}
    feed = {"x": np.zeros(SHAPE, np.float32)}
    for name, (nodes, want) in FUNCTIONS.items():
        (got,) = run(build(PRODUCERS[producer] + nodes, feed, "y", constants), feed)
        np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=name)


def test_arithmetic_that_is_fused_into_the_load_of_a_convolution(isa):
    feed = {"x": np.full(SHAPE, TINY)}
    nodes = [node("Mul", "x huge", "a"), node("Conv", "a ones", "y")]
    constants = {"huge": HUGE, "ones": np.ones((8, CHANNELS, 1, 1), np.float32)}
    np.testing.assert_allclose(run(build(nodes, feed, "y", constants), feed)[0], CHANNELS, rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Relu", (), {}),
        ("MaxPool", (), {"kernel_shape": [2, 2]}),
        ("AveragePool", (), {"kernel_shape": [2, 2]}),
        ("GlobalAveragePool", (), {}),
        ("ReduceMax", (), {}),
        ("ReduceMean", (), {}),
        ("Resize", (None, np.float32([1, 1, 2, 2])), {}),
        ("Resize", (None, np.float32([1, 1, 2, 2])), {"mode": "linear"}),
    ],
)
def test_what_multiplies_no_weights_keeps_them(isa, op, inputs, attrs):
    np.testing.assert_allclose(run_op(op, np.full(SHAPE, TINY), *inputs, **attrs), TINY, rtol=1e-5)


def test_what_underflows_altogether_is_zero(isa):
    masked = np.float32([0, -np.inf, -1e4] * 7)
    assert not run_op("Softmax", masked)[masked < 0].any()
    assert not run_op("Exp", masked)[masked < 0].any()
    assert not run_op("Gelu", np.float32([-15, -1e4])).any()


@pytest.mark.parametrize("scale", [TINY, np.float32(1e-41)])
@pytest.mark.parametrize("producer", ["input", "pool"])
def test_a_subnormal_quantization_scale(rng, isa, producer, scale):
    values = rng.integers(-100, 100, SHAPE).astype(np.int8)
    feed, constants = {"x": values * scale}, {"scale": scale, "zero": np.int8(0)}
    nodes = [node("QuantizeLinear", "a scale zero", "q"), node("DequantizeLinear", "q scale zero", "y")]
    model = build(PRODUCERS[producer] + nodes, feed, "y", constants)
    np.testing.assert_array_equal(run(model, feed)[0], feed["x"])
    np.testing.assert_array_equal(run(build(PRODUCERS[producer] + nodes[:1], feed, "q", constants), feed)[0], values)


@pytest.mark.parametrize("scale", [TINY, np.float32(1e-41)])
@pytest.mark.parametrize("op", ["QLinearConv", "QLinearMatMul"])
@pytest.mark.parametrize("tiny_operand", [0, 1])
def test_an_integer_layer_with_subnormal_scales(rng, isa, op, scale, tiny_operand):
    x, zero = rng.integers(-100, 100, SHAPE).astype(np.int8), np.int8(0)
    weights = np.eye(CHANNELS, dtype=np.int8).reshape(CHANNELS, CHANNELS, *[1, 1] * (op == "QLinearConv"))
    x_scale, w_scale = np.roll([scale, np.float32(1)], tiny_operand)
    got = run_op(op, x, x_scale, zero, weights, w_scale, zero, scale, zero, constant=range(1, 8))
    np.testing.assert_array_equal(got, x)
