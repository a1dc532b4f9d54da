"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, to the last bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ops.checking import check, refuses
from tests.support import build, kernels_of, node, normal, one_node, run, run_op
from weebill.dtypes import INT4

F = np.float32
COUNTS = [1, 3, 4, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 20001]


def quantized_of(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    with np.errstate(all="ignore"):
        steps = np.rint(x / scale) + zero.astype(F)
    return np.nan_to_num(steps, nan=limits.min).clip(limits.min, limits.max).astype(zero.dtype)


def floats_of(quantized, scale, zero):
    return (quantized.astype(F) - zero.astype(F)) * scale


def near_ties(rng, count, scale):
    """Halfway between two integers or one float beside that, where a product with the reciprocal goes wrong."""
    ties = (rng.integers(-300, 300, count).astype(F) + F(0.5)) * scale
    return np.nextafter(ties, ties * rng.choice(F([0, 1, 2]), count))


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(7)])
def test_there_and_back_at_every_length(isa, rng, zero):
    for count, scale in zip(COUNTS, F([0.1, 0.25, 3.7, 1e-39, 1e31, 0.024, 1] * 2), strict=True):
        x = near_ties(rng, count, scale)
        quantized = quantized_of(x, scale, zero)
        assert_array_equal(run_op("QuantizeLinear", x, scale, zero, constant=(1, 2)), quantized)
        assert_array_equal(run_op("DequantizeLinear", quantized, scale, zero), floats_of(quantized, scale, zero))
        pair = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "y")]
        (y,) = run(build(pair, {"x": x}, "y", {"s": scale, "z": zero}), {"x": x})
        assert_array_equal(y, floats_of(quantized, scale, zero))


@pytest.mark.every_cpu
def test_ties_go_to_even_after_a_true_division(isa):  # Q6
    check(np.int8([0, 2, 2, 0, -2]), "QuantizeLinear", F([0.5, 1.5, 2.5, -0.5, -2.5]), F(1), np.int8(0))
    check(np.uint8([12] * 70), "QuantizeLinear", F([3] * 70), F(0.24))


@pytest.mark.every_cpu
@pytest.mark.parametrize("repeats", [1, 20])
def test_what_is_not_finite_saturates(isa, repeats):  # Q7
    x = F([np.nan, np.inf, -np.inf, 3e38] * repeats)
    check(np.int8([-128, 127, -128, 127] * repeats), "QuantizeLinear", x, F(0.5), np.int8(0))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
def test_a_scale_for_each_index_of_an_axis(rng, axis, dtype):
    x = normal(rng, 3, 4, 5) * 40
    scale, zero = rng.uniform(0.1, 1, x.shape[axis]).astype(F), rng.integers(0, 99, x.shape[axis]).astype(dtype)
    along = [np.moveaxis(value.reshape(-1, 1, 1), 0, axis) for value in (scale, zero)]
    check(quantized_of(x, *along), "QuantizeLinear", x, scale, zero, axis=axis)
    check(
        floats_of(quantized_of(x, *along), *along), "DequantizeLinear", quantized_of(x, *along), scale, zero, axis=axis
    )


def test_blocks_of_int4_with_a_short_last_one(rng):
    quantized, scale = rng.integers(-8, 8, (7, 3)).astype(np.int8), rng.uniform(0.1, 1, (2, 3)).astype(F)
    y = run_op("DequantizeLinear", quantized.view(INT4), scale, constant=(0,), axis=0, block_size=4)
    assert_array_equal(y, quantized * scale.repeat(4, 0)[:7])


def test_scales_must_fit_their_axis():  # Q8
    quantized = np.uint8([[1, 2, 3]])
    refuses("scale has shape 2.* calls for 3", "DequantizeLinear", quantized, F([1, 2]))
    refuses("scale has shape 2.* calls for 3", "QuantizeLinear", F(quantized), F([1, 2]))
    refuses("zero point has shape 2", "DequantizeLinear", quantized, F([1, 2, 3]), np.uint8([1, 2]))
    refuses("zero point is int8", "DequantizeLinear", quantized, F(1), np.int8(0))
    refuses("axis 2 is out of range", "DequantizeLinear", quantized, F([1, 2, 3]), axis=2)


@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_the_dynamic_range_just_holds_its_input(isa, rng, shift):
    for count in [*COUNTS, 50000]:
        x = normal(rng, count) + F(shift)
        low, high = min(x.min(), F(0)), max(x.max(), F(0))
        scale = (high - low) / F(255)
        zero = quantized_of(-low, scale, np.uint8(0))
        found = run_op("DynamicQuantizeLinear", x, outputs=3)
        for got, want in zip(found, [quantized_of(x, scale, zero), scale, zero], strict=True):
            assert_array_equal(got, want)


@pytest.mark.parametrize("count", [0, 5, 300])
def test_the_dynamic_range_of_zeros(isa, count):  # Q5
    check([np.zeros(count, np.uint8), F(1), np.uint8(0)], "DynamicQuantizeLinear", np.zeros(count, F))


def test_one_scale_needs_no_numpy(rng):
    assert kernels_of(*one_node("QuantizeLinear", normal(rng, 9), F(1))) == ["quantize"]
    assert kernels_of(*one_node("DequantizeLinear", np.int8([1, 2]), F(1))) == ["dequantize"]
