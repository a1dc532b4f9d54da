"""MatMulInteger and ConvInteger: the accumulators are exact on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import weebill
from tests.ops.checking import check, refuses
from tests.ops.test_conv import convolve, random_case
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_op


def random_8_bits(rng, shape, dtype=None):
    dtype = dtype or (np.uint8, np.int8)[rng.integers(2)]
    return np.asarray(rng.integers(0, 256, shape), np.uint8).view(dtype)


def wide(x):
    return np.int64(0) if x is None else x.astype(np.int64)


@pytest.mark.every_cpu
def test_no_pair_of_products_saturates(isa):  # Q1
    a, b = np.uint8([[210, 198, 234]]), np.int8([[-81], [-80], [127]])
    check(np.int32([[-3132]]), "MatMulInteger", a, b)
    check(np.int32([[[-3132]]]), "ConvInteger", a[..., None], b[None])


@pytest.mark.parametrize("a", [np.uint8(255), np.int8(-128), np.int8(127)])
@pytest.mark.parametrize("b", [np.uint8(255), np.int8(-128), np.int8(127)])
def test_long_sums_of_the_extreme_values(isa, a, b):
    y = run_op("MatMulInteger", np.full((7, 4099), a), np.full((4099, 19), b), ~a, ~b, constant=(1, 3))
    assert_array_equal(y, np.full((7, 19), (int(a) - int(~a)) * (int(b) - int(~b)) * 4099))


@pytest.mark.every_cpu
def test_every_edge_of_the_tile(isa, rng):
    widths = [1, 3, 4, 5, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 48, 49, 64, 97]
    depths = [1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 20, 31, 32, 33, 63, 64, 65, 130]
    for rows, columns, depth in zip([*range(1, 18), 300], widths, rng.permutation(depths), strict=True):
        a, b = random_8_bits(rng, (rows, depth)), random_8_bits(rng, (depth, columns))
        a_zero, b_zero = (
            random_8_bits(rng, (), a.dtype),
            [None, random_8_bits(rng, (), b.dtype), random_8_bits(rng, columns, b.dtype)][rows % 3],
        )
        y = run_op("MatMulInteger", a, b, a_zero, b_zero, constant=(1, 3) if rows % 4 else ())
        assert y.dtype == np.int32
        assert_array_equal(y, (wide(a) - wide(a_zero)) @ (wide(b) - wide(b_zero)))


@pytest.mark.parametrize("out_channels", [1, 8, 9, 17, 24, 25, 56, 72])
@pytest.mark.parametrize("in_channels", [8, 12, 40])
def test_panels_that_fill_half_a_vector(isa, rng, in_channels, out_channels):
    x, w = random_8_bits(rng, (1, in_channels, 5, 7)), random_8_bits(rng, (out_channels, in_channels, 3, 3))
    x_zero, w_zero = random_8_bits(rng, (), x.dtype), random_8_bits(rng, (), w.dtype)
    attrs = {"pads": [1] * 4, "strides": [1, 1], "dilations": [1, 1], "group": 1}
    y = run_op("ConvInteger", x, w, x_zero, w_zero, constant=(1, 3), **attrs)
    assert_array_equal(y, convolve(wide(x) - wide(x_zero), wide(w) - wide(w_zero), None, **attrs))


@pytest.mark.every_cpu
@pytest.mark.parametrize("reduced_range", [False, True])
def test_one_row_reads_several_panels_at_once(isa, rng, reduced_range):
    for depth, columns in [(1, 49), (7, 64), (33, 81), (130, 150), (64, 193), (9, 1001)]:
        x, scales, bias = normal(rng, 1, depth), normal(rng, columns) / 500, normal(rng, columns)
        b = random_8_bits(rng, (depth, columns), np.int8) // (2 if reduced_range else 1)
        a, b_zero = random_8_bits(rng, (1, depth)), random_8_bits(rng, columns, np.int8)
        y = run_op("MatMulInteger", a, b, a.ravel()[0], b_zero, constant=(1, 3))
        assert_array_equal(y, (wide(a) - wide(a[0, 0])) @ (wide(b) - b_zero))

        nodes = [node("DynamicQuantizeLinear", "x", "a step zero"), node("MatMulInteger", "a b zero", "sums")]
        nodes += [node("Cast", "sums", "floats", to=1), node("Mul", "step scales", "factors")]
        nodes += [node("Mul", "floats factors", "product"), node("Add", "product bias", "biased")]
        nodes += [node("Add", "biased skip", "total"), node("Tanh", "total", "y")]
        feed = {"x": x, "skip": normal(rng, 1, columns)}
        [y] = run(build(nodes, feed, "y", {"b": b, "scales": scales, "bias": bias}), feed)
        a, step, zero = run_op("DynamicQuantizeLinear", x, outputs=3)
        assert_close(y, np.tanh((wide(a) - zero) @ b * step * scales + bias + feed["skip"]))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 5, 9), (9, 20)),
        ((2, 1, 5, 9), (3, 9, 20)),
        ((5, 9), (2, 9, 4)),
        ((9,), (2, 9, 20)),
        ((2, 5, 9), (9,)),
        ((0, 9), (9, 3)),
        ((2, 0), (0, 3)),
    ],
)
def test_stacks_broadcast(isa, rng, left, right):
    a, b = random_8_bits(rng, left, np.uint8), random_8_bits(rng, right, np.int8)
    check(np.int32((wide(a) - 9) @ (wide(b) + 3)), "MatMulInteger", a, b, np.uint8(9), np.int8(-3))


def test_a_zero_point_for_each_row(rng):
    a, b, zero = random_8_bits(rng, (4, 6), np.uint8), random_8_bits(rng, (6, 4)), random_8_bits(rng, 4, np.uint8)
    check(np.int32((wide(a) - zero[:, None]) @ wide(b)), "MatMulInteger", a, b, zero)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_convolutions_with_random_attributes(isa, rng, count):
    for trial in range(16):
        x, w, _, attrs = random_case(rng, count, False)
        x, w = random_8_bits(rng, x.shape), random_8_bits(rng, w.shape)
        x_zero, w_zero = (
            random_8_bits(rng, (), x.dtype),
            [None, random_8_bits(rng, (), w.dtype), random_8_bits(rng, len(w), w.dtype)][trial % 3],
        )
        y = run_op("ConvInteger", x, w, x_zero, w_zero, constant=(1, 3) if trial % 4 else (), **attrs)
        centred = (wide(w).T - wide(w_zero)).T
        assert_array_equal(y, convolve(wide(x) - wide(x_zero), centred, None, **attrs))


def test_the_kernels_do_the_work(rng):
    def kernels(op, x, w, **attrs):
        return "+".join(kernels_of(*one_node(op, random_8_bits(rng, x), random_8_bits(rng, w), constant=(1,), **attrs)))

    assert "int8 matmul" in kernels("MatMulInteger", (3, 8), (8, 5))
    assert "int8 gemm" in kernels("ConvInteger", (1, 4, 5, 5), (3, 4, 3, 3))
    assert "int8 depthwise" in kernels("ConvInteger", (1, 4, 5, 5), (4, 1, 3, 3), group=4)


def test_operands_that_do_not_fit():
    a = np.zeros((2, 3), np.uint8)
    refuses("cannot multiply 2x3 by 2x3", "MatMulInteger", a, a)
    refuses("int8 or uint8, but are int32", "MatMulInteger", np.int32(a), a.T)
    refuses("zero point is int8", "MatMulInteger", a, a.T, np.int8(0))
    refuses("zero point of shape 5", "MatMulInteger", a, a.T, None, np.zeros(5, np.uint8))
    refuses("zero point of shape 3", "ConvInteger", a[None], a[None], None, np.zeros(3, np.uint8))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float64])
def test_the_bias_of_a_quantized_layer_must_be_float32(rng, op, dtype):
    feed = {"x": normal(rng, 1, 64, 8, 8)}
    nodes = [node("QuantizeLinear", "x step zero", "q"), node("DequantizeLinear", "q step zero", "a")]
    nodes += [node("DequantizeLinear", "values step", "w"), node(op, "a w bias", "y")]
    constants = {"step": np.float32(0.03), "zero": np.uint8(121), "values": random_8_bits(rng, (64, 64, 1, 1), np.int8)}
    with pytest.raises(weebill.InputError, match=f"float32 and {np.dtype(dtype)}"):
        run(build(nodes, feed, "y", constants | {"bias": np.ones(64, dtype)}), feed)
