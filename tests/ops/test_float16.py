"""Layers under precision="float16", against the same model in float32. They need a CPU that computes in it."""

import pickle

import numpy as np
import pytest

import weebill
from tests.ops.test_conv import random_case
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run

TOLERANCE = 5e-3
"""Of the largest result. One rounding to float16 makes a tenth of this."""


@pytest.fixture(autouse=True)
def half(isa):
    model, _ = one_node("Relu", np.float32([0]))
    if weebill.load(model, precision="float16").precision != "float16":
        pytest.skip(f"{isa} does not compute in float16")


def check(model, feed, tolerance=TOLERANCE):
    """Returns the names of the kernels."""
    loaded = weebill.load(model, threads=1, precision="float16")
    results = loaded.run(feed).values()
    wanted, threaded = run(model, feed, precision="float32"), run(model, feed, threads=3, precision="float16")
    for got, want, again in zip(results, wanted, threaded, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, tolerance)
        np.testing.assert_array_equal(got, again)
    kernels = kernels_of(loaded, feed)
    assert "to float32" in "+".join(kernels)
    return kernels


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_random_convolutions(isa, rng, op, count):
    for trial in range(8):
        x, w, b, attrs = random_case(rng, count, op == "ConvTranspose")
        check(*one_node(op, x, w, b, constant=(1, 2) if trial % 4 else (1,), **attrs))


def test_every_edge_of_the_tile_is_exact_on_small_integers(isa, rng):
    for rows, columns in enumerate([1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 25, 32, 49], 1):
        for depth in (1, 4, 7, 10):
            x, w, b = (
                rng.integers(-5, 6, s).astype(np.float32) for s in ((1, depth, rows), (columns, depth, 1), columns)
            )
            check(*one_node("Conv", x, w, b, constant=(1, 2)), tolerance=0)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (2, 1)])
def test_depthwise(isa, rng, size, stride):
    for width, channels in (1, 3), (4, 7), (5, 8), (9, 14), (17, 33):
        x, w = normal(rng, 1, channels, 5, width * stride), normal(rng, channels, 1, size, size)
        attrs = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": channels}
        check(*one_node("Conv", x, w, normal(rng, channels), constant=(1, 2), **attrs))


@pytest.mark.parametrize(
    ("shape", "out_channels"), [((2, 17, 13, 14), 12), ((1, 24, 3, 61), 50), ((1, 200, 7, 7), 170)]
)
def test_winograd(isa, rng, shape, out_channels):
    x, w = normal(rng, *shape), normal(rng, out_channels, shape[1], 3, 3)
    kernels = check(*one_node("Conv", x, w, normal(rng, out_channels), constant=(1, 2), pads=[1] * 4), 2 * TOLERANCE)
    assert any("winograd" in name for name in kernels)


@pytest.mark.parametrize("out_channels", [1, 3, 24])
def test_deconvolution_into_blocks(isa, rng, out_channels):
    x, w = normal(rng, 1, 24, 9, 11), normal(rng, 24, out_channels, 2, 2)
    check(*one_node("ConvTranspose", x, w, normal(rng, out_channels), constant=(1, 2), strides=[2, 2]))


@pytest.mark.parametrize(
    ("op", "x", "w", "attrs"),
    [
        ("MatMul", (3, 9000), (9000, 26), {}),
        ("MatMul", (50, 401), (401, 5), {}),
        ("Conv", (1, 600, 5, 7), (2, 600, 3, 3), {"pads": [1] * 4}),
        ("Conv", (1, 100, 3, 105), (9, 100, 3, 5), {"strides": [2, 2], "pads": [1] * 4}),
    ],
)
def test_long_sums_do_not_stall(isa, rng, op, x, w, attrs):
    """In float16 alone, a sum stops growing at some two thousand times its terms. These parts are exact."""
    x, w = (np.float32(rng.random(shape) < 0.9) for shape in (x, w))
    check(*one_node(op, x, w, constant=(1,), **attrs), 1e-3)


@pytest.mark.parametrize("function", ["Relu", "HardSwish", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "Exp"])
def test_products_with_their_epilogues(isa, rng, function):
    for rows in (1, 14):
        feed = {"x": normal(rng, 2, rows, 40), "r": normal(rng, 2, rows, 75) / 4}
        nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "q"), node("Add", "q r", "s"), node(function, "s", "y")]
        check(build(nodes, feed, "y", {"w": normal(rng, 40, 75) / 20, "b": normal(rng, 75) / 4}), feed)


@pytest.mark.parametrize("swish", [False, True])
def test_sigmoid_of_every_size(isa, swish):
    x = np.concatenate([np.linspace(-20, 20, 2001), [-6e4, -100, 100, 6e4, np.nan]]).astype(np.float16)
    feed = {"x": x.astype(np.float32).reshape(1, 1, -1)}
    nodes = [node("Conv", "x w", "c"), node("Sigmoid", "c", "s"), node("Mul", "c s", "y")][: 2 + swish]
    model = build(nodes, feed, nodes[-1].outputs, {"w": np.ones((1, 1, 1), np.float32)})
    got, want = (run(model, feed, precision=precision)[0] for precision in ("float16", "float32"))
    np.testing.assert_allclose(got, want, rtol=3e-3, atol=3e-4)


def network(rng):
    """Its tensors have several readers, and are split, pooled, gated, upsampled and joined."""
    nodes = [
        node("Conv", "x w0", "a", pads=[1] * 4),
        node("Split", "a", "left right", axis=1, num_outputs=2),
        node("MaxPool", "left", "low", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "low w1", "mixed"),
        node("AveragePool", "mixed", "mean", kernel_shape=[3, 3], pads=[1] * 4),
        node("Resize", ["mean", "", "twice"], "high", mode="nearest"),
        node("Add", "high right", "sum"),
        node("Concat", "sum left sum", "joined", axis=1),
        node("Conv", "joined w2", "b", pads=[1] * 4),
        node("Add", "b joined", "y"),
    ]
    weights = {"w0": normal(rng, 20, 3, 3, 3) / 5, "w1": normal(rng, 10, 10, 1, 1) / 3}
    weights |= {"w2": normal(rng, 30, 30, 3, 3) / 16, "twice": np.float32([1, 1, 2, 2])}
    return build(nodes, {"x": normal(rng, 1, 3, 1, 1)}, "y", weights)


def test_tensors_stay_in_float16_between_layers(isa, rng):
    kernels = check(network(rng), {"x": normal(rng, 2, 3, 14, 18)})
    assert ("+".join(kernels).count("to float16"), "+".join(kernels).count("to float32")) == (1, 1)


def test_a_replayed_plan_equals_a_new_one(isa, rng):
    model = network(rng)
    used = weebill.load(model, precision="float16")
    for size in (4, 6, 8, 10, 16, 18, 20):
        feed = {"x": normal(rng, 1, 3, size, size + 2)}
        np.testing.assert_array_equal(used.run(feed)["y"], run(model, feed, precision="float16")[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(used)).run(feed)["y"], used.run(feed)["y"])


def test_norms_and_sums_stay_in_float32(isa, rng):
    """The squares, and the sum over the picture, are far beyond float16."""
    feed = {"x": 1000 + 300 * normal(rng, 1, 8, 20, 20)}
    nodes = [node("Conv", "x w", "c"), node("Mul", "c c", "square"), node("ReduceSum", "c", "total")]
    nodes += [node("LayerNormalization", "c scale", "normed"), node("GlobalAveragePool", "c", "mean")]
    weights = {"w": np.eye(8, dtype=np.float32)[..., None, None], "scale": normal(rng, 20)}
    check(build(nodes, feed, "square total normed mean c", weights), feed)


def test_an_input_is_normalized_before_it_is_rounded(isa, rng):
    feed = {"x": 1e5 + normal(rng, 1, 3, 6, 6), "mean": np.full((1, 3, 1, 1), -1e5, np.float32)}
    nodes = [node("Add", "x mean", "centred"), node("Conv", "centred w", "y", pads=[1] * 4)]
    check(build(nodes, feed, "y", {"w": normal(rng, 8, 3, 3, 3)}), feed)


def test_a_float16_file(isa, rng):
    x, w = (normal(rng, *shape).astype(np.float16) for shape in ((5, 256), (256, 300)))
    check(*one_node("MatMul", x, w, constant=(1,)))


def test_weights_take_half_the_memory(isa, rng):
    w = normal(rng, 48, 64, 1, 1)
    model, feed = one_node("Conv", normal(rng, 1, 64, 3, 3), w, constant=(1,))
    loaded = weebill.load(model, precision="float16")
    loaded.run(feed)
    assert loaded._engine.weights.nbytes == w.nbytes // 2
