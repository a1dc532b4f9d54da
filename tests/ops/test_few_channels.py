"""Layers whose channels are too few to fill a vector."""

import numpy as np
import pytest

from tests.ops.test_conv import convolve, deconvolve
from tests.ops.test_pool import pool
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run


def on_any_threads(model, feed):
    alone, shared = (run(model, feed, threads=threads)[0] for threads in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    return alone


@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel", "strides", "pads", "extra", "name"),
    [
        ((2, 5, 131), 1, [16], [8], [0, 0], [0], "planar deconvolution"),
        ((1, 33, 400), 3, [12], [3], [7, 2], [2], "planar deconvolution"),
        ((1, 4, 64), 2, [5], [1], [2, 2], [0], "planar deconvolution"),
        ((1, 6, 70), 2, [4], [4], [1, 0], [3], "planar deconvolution"),
        ((2, 18, 9), 1, [256], [64], [128, 100], [0], "spread"),
        ((1, 8, 7, 10), 2, [4, 6], [2, 3], [1, 4, 0, 1], [1, 2], "spread"),
        ((1, 3, 2, 3, 4), 1, [2, 4, 3], [2, 2, 1], [0, 1, 1, 1, 0, 0], [0, 0, 0], "spread"),
    ],
)
def test_overlapping_deconvolutions(isa, rng, shape, out_channels, kernel, strides, pads, extra, name):
    x, w = normal(rng, *shape), normal(rng, shape[1], out_channels, *kernel)
    for b in normal(rng, out_channels), None:
        attributes = {"strides": strides, "pads": pads, "output_padding": extra}
        model, feed = one_node("ConvTranspose", x, w, b, constant=(1, 2), **attributes)
        assert any(name in kernel for kernel in kernels_of(model, feed))
        assert_close(on_any_threads(model, feed), deconvolve(x, w, b, strides, [1] * len(kernel), pads, 1, extra))


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("size", [(3,), (1001,), (5, 15), (9, 16), (70, 145), (3, 4, 35)])
def test_depthwise_windows_along_the_pixels(isa, rng, channels, size):
    """The identity before the layer, and the one after it, keep its input and its output channels-last."""
    count = len(size)
    x, w, b = normal(rng, 2, channels, *size), normal(rng, channels, 1, *[3] * count), normal(rng, channels)
    dilations, pads = [2] * count, [2, 1, 3][:count] + [2] * count
    nodes = [
        node("Conv", "x same", "a"),
        node("Conv", "a w b", "c", group=channels, dilations=dilations, pads=pads),
        node("Relu", "c", "d"),
        node("Conv", "d same", "y"),
    ]
    same = np.eye(channels, dtype=np.float32).reshape(channels, channels, *[1] * count)
    got = on_any_threads(build(nodes, {"x": x}, "y", {"same": same, "w": w, "b": b}), {"x": x})
    assert_close(got, np.maximum(convolve(x, w, b, [1] * count, dilations, pads, channels), 0))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("channels", [1, 3, 17])
def test_large_pools(isa, rng, op, channels):
    x = normal(rng, 1, channels, 23, 50)
    attributes = {"kernel_shape": [5, 9], "strides": [2, 1], "dilations": [1, 2], "pads": [2, 4, 1, 3]}
    got = on_any_threads(*one_node(op, x, **attributes))
    assert_close(got, pool(x, (11, 41), op, **attributes))


@pytest.mark.parametrize("multiplier", [2, 3, 4, 5])
def test_a_channel_multiplier(isa, rng, multiplier):
    x, w, b = normal(rng, 2, 7, 9, 11), normal(rng, 7 * multiplier, 1, 3, 3), normal(rng, 7 * multiplier)
    got = on_any_threads(*one_node("Conv", x, w, b, constant=(1, 2), group=7, strides=[1, 2], pads=[1] * 4))
    assert_close(got, convolve(x, w, b, [1, 2], [1, 1], [1] * 4, 7))
