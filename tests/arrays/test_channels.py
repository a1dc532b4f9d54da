import itertools

import numpy as np
import pytest

from tests.arrays import reference
from tests.arrays.reference import RANGES, assert_same, varied_rows
from tests.support import guarded, need, normal
from weebill import InputError, dequantize_per_channel, quantize_per_channel

SETTINGS = list(itertools.product(RANGES, [True, False], [False, True]))
SHAPES = [
    (7,),
    (1, 70),
    (33, 17),
    (5, 2500),
    (133, 140),
    (9, 31, 3, 3),
    (3, 4, 32),
    (2, 3, 300),
    (130, 2, 1),
    (6, 70, 40),
    (131, 2, 260),
]


def check(w, axis, dtype, symmetric, reduce_range):
    got = quantize_per_channel(guarded(w), axis, dtype=dtype, symmetric=symmetric, reduce_range=reduce_range)
    for part, want in zip(got, reference.quantize_per_channel(w, axis, dtype, symmetric, reduce_range), strict=True):
        assert_same(part, want)
    quantized, scale, zero = got
    along = [-1 if each == axis % w.ndim else 1 for each in range(w.ndim)]
    with np.errstate(over="ignore"):
        want = (quantized.astype(np.float32) - zero.reshape(along)) * scale.reshape(along)
    assert_same(dequantize_per_channel(*map(guarded, got), axis, out=guarded(np.zeros_like(w))), want)


def test_every_axis_of_awkward_shapes(isa, rng):
    settings = itertools.cycle(SETTINGS)
    for shape in SHAPES:
        for axis in range(-1, len(shape)):
            check(normal(rng, *shape), axis, *next(settings))


@pytest.mark.parametrize("dtype", RANGES)
def test_every_setting_on_awkward_values(isa, rng, dtype):
    w = varied_rows(rng, 67, 1e37)
    w[30, :2] = -3e38, 3e38
    w[31] *= 5e-37  # subnormal weights, but a normal scale
    for symmetric, reduce_range in itertools.product([True, False], repeat=2):
        check(w, 0, dtype, symmetric, reduce_range)
        check(w.T.copy(), 1, dtype, symmetric, reduce_range)


@pytest.mark.parametrize(("dtype", "symmetric", "reduce_range"), SETTINGS)
def test_equal_to_onnx_runtime(rng, dtype, symmetric, reduce_range):
    quantize_data = need("onnxruntime.quantization.quant_utils").quantize_data
    kind = getattr(need("onnx").TensorProto, dtype.upper())
    for w, axis in ((varied_rows(rng, 50), 0), (normal(rng, 300, 8, 100), 1)):
        quantized, scale, zero = quantize_per_channel(
            w, axis, dtype=dtype, symmetric=symmetric, reduce_range=reduce_range
        )
        for channel in range(w.shape[axis]):
            want = quantize_data(w.take(channel, axis), kind, symmetric, reduce_range)
            assert (zero[channel], scale[channel]) == (int(want[0]), want[1])
            np.testing.assert_array_equal(quantized.take(channel, axis), want[2].astype(np.int32))


def test_symmetric_int4_keeps_its_full_range_as_in_onnx_runtime():
    quantized, scale, zero = quantize_per_channel([[-7.5, 7.5, 1]], dtype="int4")
    assert (quantized.tolist(), scale.tolist(), zero.tolist()) == ([[-8, 7, 1]], [1], [0])


def test_a_channel_of_zeros_gets_scale_one(isa):
    quantized, scale, zero = quantize_per_channel([[0, 0], [1, -2]], dtype="uint8")
    assert (scale[0], zero[0], *quantized[0]) == (1, 0, 0, 0)
    assert not dequantize_per_channel(quantized, scale, zero)[0].any()


def test_ties_go_to_even_after_a_true_division(isa):
    w = np.float32([[0.5, 1.5, 2.5, -0.5, -2.5, 127], [3, 0, 0, 0, 0, 127 * np.float32(0.24)]])
    for quantized, scale, _ in (quantize_per_channel(np.tile(w, 8)), quantize_per_channel(w)):
        assert scale.tolist() == [1, np.float32(0.24)]
        assert quantized[:, :6].tolist() == [[0, 2, 2, 0, -2, 127], [12, 0, 0, 0, 0, 127]]


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(1, 9, 70), (5, 9, 300), (5, 70, 1), (6, 9, 3)])
def test_a_weight_that_is_not_finite_names_its_channel(isa, rng, shape, bad):
    w = normal(rng, *shape)
    w[-1, 7, -1] = w[0, 8, 0] = bad
    with pytest.raises(InputError, match="channel 7 of w holds NaN or an infinity"):
        quantize_per_channel(w, 1)


@pytest.mark.parametrize("shape", [(700, 1100, 1), (390, 9, 5), (257, 9, 1)])
def test_threads_that_share_a_channel(isa, rng, shape):
    w = normal(rng, *shape)
    want = reference.quantize_per_channel(w, 1, "uint8", False, False)
    for threads in (1, 2, 3, 7):
        got = quantize_per_channel(guarded(w), 1, dtype="uint8", symmetric=False, threads=threads)
        for part, wanted in zip(got, want, strict=True):
            assert_same(part, wanted)
    for bad in (np.nan, -np.nan, np.inf, -np.inf):
        w[-1, 7, -1] = w[0, 8, 0] = bad
        with pytest.raises(InputError, match="channel 7 of w"):
            quantize_per_channel(w, 1, threads=3)


def test_any_layout_and_numpys_types(rng):
    w = normal(rng, 6, 5, 4)
    want = quantize_per_channel(w, 1, dtype="uint8")
    for same in (np.asfortranarray(w), w.astype(np.float64), w.astype(">f4"), w.tolist()):
        for got, part in zip(quantize_per_channel(same, -2, dtype=np.uint8), want, strict=True):
            assert_same(got, part)
    quantized, scale, zero = want
    loose = dequantize_per_channel(np.asfortranarray(quantized), scale.tolist(), zero.tolist(), 1)
    assert_same(loose, dequantize_per_channel(*want, 1))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_weights(shape):
    quantized, scale, zero = quantize_per_channel(np.zeros(shape, np.float32))
    assert (scale.tolist(), zero.tolist()) == ([1] * shape[0], [0] * shape[0])
    assert dequantize_per_channel(quantized, scale, zero).shape == shape


def test_wrong_arguments():
    w = np.ones((2, 3), np.float32)
    quantized, scale, zero = quantize_per_channel(w)
    for call, message in [
        (lambda: quantize_per_channel(w, 2), "axis 2 is out of range"),
        (lambda: quantize_per_channel(np.float32(1)), "axis 0 is out of range"),
        (lambda: quantize_per_channel(w, dtype="int16"), "dtype must be"),
        (lambda: quantize_per_channel(w, dtype=3), "dtype must be"),
        (lambda: dequantize_per_channel(w, scale, zero), "codes must be int8 or uint8"),
        (
            lambda: dequantize_per_channel(quantized, scale, zero, 1),
            "scale must be 1-D with one value for each of the 3",
        ),
        (lambda: dequantize_per_channel(quantized, scale, zero[:1]), "zero_point must be 1-D"),
        (lambda: dequantize_per_channel(quantized, scale, [0, 128]), "zero_point holds values that do not fit"),
        (lambda: dequantize_per_channel(quantized, [1, np.nan], zero), r"scale\[1\] is NaN"),
        (lambda: dequantize_per_channel(quantized, w[0, :2], zero, out=w), "out overlaps scale"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
