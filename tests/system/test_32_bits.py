"""A number that does not fit in 32 bits gives the right result or an error. It never wraps into one that fits."""

import sys
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest

import weebill
from tests.ops.checking import ints
from tests.support import build, node, one_node, run

pytestmark = pytest.mark.every_cpu
only_32_bits = pytest.mark.skipif(sys.maxsize > 2**32, reason="with 64 bits these sizes fit, and take gigabytes")

# Each wraps to 1 or -1: by itself, doubled, as a count of floats' bytes, or times the channels as well.
LARGE = (2**32 + 1, 2**31 - 1, 2**30 + 1, 2**27 + 1)
X = np.arange(1, 8 * 5 * 5 + 1, dtype=np.float32).reshape(1, 8, 5, 5)
ONES = np.ones((8, 8, 1, 1), np.float32)
DEPTHWISE = np.ones((8, 1, 1, 1), np.float32)
SUMS = np.broadcast_to(X.sum(1, keepdims=True), X.shape)
ROW = np.arange(1, 6, dtype=np.float32)


def single(op, x, *weights, **attrs):
    return one_node(op, x, *weights, constant=range(1, 9), **attrs)


def windows(n):
    """Windows whose numbers are large, and whose results are small."""
    for axis in (0, 1):
        large, first = np.roll([n, 1], axis).tolist(), (..., *[slice(1 if i == axis else 5) for i in (0, 1)])
        before, both = np.roll([n, 0, 0, 0], axis).tolist(), np.roll([n, 0, n, 0], axis).tolist()
        for weights, group, y in ((ONES, 1, SUMS), (DEPTHWISE, 8, X)):
            zeros, two_taps = np.zeros_like(y[first]), weights.repeat(2, 2 + axis)
            yield single("Conv", X, weights, group=group, strides=large), y[first]
            yield single("Conv", X, two_taps, group=group, dilations=large, pads=before), y
            padded = np.concatenate([zeros, y[first], zeros], 2 + axis)
            yield single("Conv", X, weights, group=group, strides=large, pads=both), padded
            cropped = [4 * pad for pad in before]
            last = np.take(y, [4], 2 + axis)
            yield single("ConvTranspose", X, weights, group=group, strides=large, pads=cropped), last
            yield single("ConvTranspose", X, two_taps, group=group, dilations=large, pads=before), y
        for op in ("MaxPool", "AveragePool"):
            yield single(op, X, kernel_shape=[1, 1], strides=large), X[first]


def positions(n):
    """Indices and bounds. None stands for a result that can only be an error."""
    yield single("Slice", ROW, ints(n), ints(2 * n)), ROW[:0]
    yield single("Slice", ROW, ints(-n), ints(n), ints(0), ints(n)), ROW[:1]
    yield single("Slice", X, ints(n), ints(-n), ints(2), ints(-n)), X[:, :, 4:]
    yield single("Trilu", X, np.int64(n)), np.zeros_like(X)
    yield single("OneHot", ints(n), np.int64(3), np.float32([0, 1])), np.zeros((1, 3))
    yield single("Pad", ROW, ints(n, -n)), np.zeros(5)
    yield single("Reshape", ROW, ints(n, 5)), None
    yield single("TopK", ROW, ints(n), outputs=2), None
    for index in (n, -n):
        yield one_node("Gather", ROW, ints(index)), None
        yield one_node("GatherElements", ROW, ints(index)), None
        yield one_node("GatherND", ROW, ints(index)[None]), None
        yield one_node("ScatterElements", ROW, ints(index), ROW[:1]), None
        yield one_node("ScatterND", ROW, ints(index)[None], ROW[:1]), None


@pytest.mark.parametrize("cases", [windows, positions])
@pytest.mark.parametrize("n", LARGE)
def test_large_numbers_in_a_model(cases, n):
    for (model, feed), want in cases(n):
        with suppress(weebill.WeebillError):
            got = run(model, feed, memory_limit=1 << 24)[0]
            assert want is not None
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("cases", [windows, positions])
def test_the_same_models_run_with_a_small_number(cases):
    for (model, feed), want in cases(7):
        if want is not None:
            np.testing.assert_array_equal(run(model, feed)[0], want)


@pytest.mark.parametrize("n", LARGE)
def test_large_numbers_in_array_functions(n):
    table = weebill.quantize_rowwise(X[0, 0], 4)
    for call in (
        lambda: weebill.embedding_bag(table, ints(n), ints(0), bits=4),
        lambda: weebill.embedding_bag(table, ints(1 - n, -n), ints(0), bits=4),
        lambda: weebill.embedding_bag(table, ints(0, 1), ints(0, n), bits=4),
        lambda: weebill.dequantize_rowwise(table, 4, columns=n + 4),
        lambda: weebill.concat([X, X], axis=n),
    ):
        with pytest.raises(weebill.InputError):
            call()
    np.testing.assert_array_equal(weebill.concat([ROW, ROW], threads=n), [*ROW, *ROW])


def after_expanding(shape, op, *constants, **attrs):
    """A view of one number, which takes no memory, goes into an operator and comes out as one number again."""
    names = [f"c{index}" for index in range(len(constants))]
    nodes = [node("Expand", "x shape", "wide"), node(op, ["wide", *names], "y", **attrs), node("ReduceMax", "y", "z")]
    feed = {"x": np.ones(1, np.float32)}
    return build(nodes, feed, "z", {"shape": ints(*shape), **dict(zip(names, constants, strict=True))}), feed


TOO_LARGE = {
    "sum of a view": lambda: after_expanding((2**16, 2**16 + 1), "ReduceSum"),
    "long axis": lambda: after_expanding((2**32 + 1,), "ReduceSum"),
    "pool of a view": lambda: after_expanding((1, 1, 2**16, 2**16 + 1), "GlobalAveragePool"),
    "elementwise": lambda: after_expanding((2**15, 2**15 + 1), "Relu"),
    "product": lambda: after_expanding((2**16 + 1, 1), "MatMul", np.ones((1, 2**14), np.float32)),
    "convolution": lambda: after_expanding((1, 8, 2**14, 2**13 + 1), "Conv", ONES, strides=[2**12, 2**12]),
    "deconvolution": lambda: single("ConvTranspose", X, ONES, strides=[2**12, 2**12]),
    "padding": lambda: single("Conv", X, ONES, pads=[2**13] * 4),
    "resize": lambda: single("Resize", X, None, None, ints(1, 8, 2**14, 2**13 + 1)),
    "tile": lambda: single("Tile", ROW, ints(2**32 + 1)),
    "range": lambda: one_node("Range", np.int64(0), np.int64(2**32 + 1), np.int64(1)),
    "fill": lambda: one_node("ConstantOfShape", ints(2**16, 2**14 + 1)),
}


@only_32_bits
@pytest.mark.parametrize("memory_limit", [None, 1 << 40])
@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_tensor_beyond_the_address_space(name, memory_limit):
    with pytest.raises(weebill.MemoryLimitError):
        run(*TOO_LARGE[name](), memory_limit=memory_limit)


@only_32_bits
def test_tensors_that_fit_one_by_one():
    feed = {"x": np.ones(1, np.float32)}
    parts = [f"part{index}" for index in range(9)]
    nodes = [node("Expand", "x shape", "wide"), node("Softmax", "wide", parts[0])]
    nodes += [node("Softmax", [before], [after]) for before, after in pairwise(parts)]
    nodes += [node("Sum", parts, "y"), node("ReduceMax", "y", "z")]
    with pytest.raises(weebill.MemoryLimitError):
        run(build(nodes, feed, "z", {"shape": ints(2**14, 2**13)}), feed)


@only_32_bits
def test_an_array_result_beyond_the_address_space():
    packed = np.broadcast_to(weebill.quantize_rowwise(np.ones((1, 2**14), np.float32), 2), (2**16 + 1, 2**12 + 4))
    noisy = np.broadcast_to(weebill.quantize_stochastic(np.ones((1, 2**14), np.float32), 1), (2**16 + 1, 2**11 + 10))
    for call in (
        lambda: weebill.dequantize_rowwise(packed, 2),
        lambda: weebill.dequantize_stochastic(noisy),
        lambda: weebill.embedding_bag(packed, np.zeros((2**16 + 1, 1), np.int32), bits=2),
        lambda: weebill.quantize_rowwise(np.broadcast_to(np.float16(1), (2**29 + 1, 1))),
        lambda: weebill.dequantize_per_channel(np.broadcast_to(np.int8(1), (1, 2**30 + 1)), ROW[:1], np.int8([0])),
        lambda: weebill.concat([np.broadcast_to(np.uint8(1), (2**30 + 1,))] * 4),
        lambda: weebill.conv_transpose(X, ONES, strides=(2**12, 2**12)),
    ):
        with pytest.raises(weebill.MemoryLimitError):
            call()
