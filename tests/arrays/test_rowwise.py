import sys

import numpy as np
import pytest

from tests.arrays import reference
from tests.arrays.reference import WIDTHS, assert_same, varied_rows
from tests.support import guarded, need, normal
from weebill import InputError, dequantize_rowwise, quantize_rowwise

BITS = pytest.mark.parametrize("bits", [8, 4, 2])


def assert_decoded(got, want, isa, bits):
    """Exact, but for the last bit of 8-bit rows on an instruction set with no fused multiply-add."""
    if bits == 8 and (isa == "generic" or (isa == "neon" and sys.maxsize < 2**32)):
        assert (np.abs(got - want) <= 2 * np.spacing(np.abs(want).max(1, keepdims=True))).all()
    else:
        assert_same(got, want)


@pytest.mark.every_cpu
@pytest.mark.parametrize(
    ("row", "bits", "known"),
    [
        ([0, 1, 2, 3], 8, "00 55 aa ff c1 c0 40 3c 00 00 00 00"),
        ([0, 1, 2, 3], 4, "50 fa 66 32 00 00"),
        ([0, 1, 2, 3], 2, "e4 00 3c 00 00"),
        ([0.3] * 4, 4, "ff ff 37 80 cd 34"),
    ],
)
def test_known_bytes(isa, row, bits, known):
    assert quantize_rowwise([row], bits).tobytes().hex(" ") == known
    np.testing.assert_allclose(dequantize_rowwise(np.frombuffer(bytes.fromhex(known), np.uint8), bits), row, atol=1e-3)


@pytest.mark.every_cpu
@BITS
def test_against_the_reference(isa, rng, bits):
    for columns in WIDTHS:
        x = varied_rows(rng, columns, 1e37 if bits == 8 else 1e4)
        want = reference.quantize_rowwise(x, bits)
        assert_same(quantize_rowwise(guarded(x), bits, out=guarded(np.full_like(want, 0xAA))), want)
        y = dequantize_rowwise(guarded(want), bits, columns=columns, out=guarded(np.zeros_like(x)))
        assert_decoded(y, reference.dequantize_rowwise(want, bits, columns), isa, bits)


@BITS
def test_long_rows_at_every_alignment_and_of_changing_signs(isa, rng, bits):
    x = normal(rng, 16, 1091)
    x[[0, 1, 5, 9]], x[[2, 7, 8]] = np.abs(x[:4]), -np.abs(x[:3])
    x[5, -1], x[9, 0], x[7, 3] = -1, -0.0, 0
    want = reference.quantize_rowwise(x, bits)
    for _ in range(2):  # the second call takes the shortcut
        assert_same(quantize_rowwise(guarded(x), bits, out=guarded(np.full_like(want, 0xAA))), want)
    for columns in (1091, 1092):
        y = dequantize_rowwise(
            guarded(packed := quantize_rowwise(x.repeat(2, 1)[:, :columns], bits)), bits, columns=columns
        )
        assert_decoded(y, reference.dequantize_rowwise(packed, bits, columns), isa, bits)


def test_a_scale_that_rounds_to_no_half_becomes_one(isa):
    limit = np.float32(3 * 2.0**-25)
    x = np.float32([[0, np.nextafter(limit, np.float32(0))], [0, limit], [0, limit * 1.000001]])
    assert reference.field(quantize_rowwise(x, 2), 1, np.float16).ravel().tolist() == [1, 1, 2.0**-24]


@BITS
def test_every_finite_half(isa, rng, bits):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    for x in (halves[:, None].repeat(19, 1)[:, : 19 if bits == 8 else 1], rng.permutation(halves).reshape(-1, 62)):
        assert_same(quantize_rowwise(guarded(x), bits), reference.quantize_rowwise(x, bits))


def test_bounds_are_rounded_to_halves_as_numpy_does(isa):
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([ties, -ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(1e9))])[:, None]
    assert_same(quantize_rowwise(x, 4), reference.quantize_rowwise(x, 4))


@BITS
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tables_move_to_pytorch_and_back(isa, rng, bits, dtype):
    torch = need("torch")
    name = "embedding_bag_" + {8: "byte", 4: "4bit", 2: "2bit"}[bits]
    for x in [varied_rows(rng, columns) for columns in (4, 16, 20, 64, 132)] + [normal(rng, 500, 2048)]:
        x = x.astype(dtype)
        x = x[(x.min(1) != 0) | (np.signbit(x) == np.signbit(x[:, :1])).all(1)]  # a bias of zero may take either sign
        packed = getattr(torch.ops.quantized, name + "_prepack")(torch.from_numpy(x))
        assert_same(quantize_rowwise(x, bits), packed.numpy())
        unpacked = getattr(torch.ops.quantized, name + "_unpack")(packed)
        assert_decoded(dequantize_rowwise(packed, bits), unpacked.numpy(), isa, bits)


def test_three_columns_at_four_bits_come_back(isa, rng):
    x = normal(rng, 10, 3)
    packed = quantize_rowwise(x, 4)
    assert packed.shape == (10, 6)
    assert not (packed[:, 1] >> 4).any()
    assert dequantize_rowwise(packed, 4).shape == (10, 4)
    odd = guarded(np.zeros(61, np.uint8))[:60].reshape(10, 6)
    odd[:] = packed
    np.testing.assert_allclose(dequantize_rowwise(odd, 4, columns=3), x, atol=np.ptp(x) / 29)


@BITS
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_names_its_row(isa, rng, bits, dtype, bad):
    for columns in (1, 3, 16, 37, 70):
        for column in {0, columns // 2, columns - 1}:
            x = (normal(rng, 50, columns) + rng.choice([-9, 0, 9])).astype(dtype)
            x[41, column] = x[45, 0] = bad
            with pytest.raises(InputError, match="row 41 of x holds NaN or an infinity"):
                quantize_rowwise(x, bits)


@pytest.mark.parametrize(("bits", "row"), [(8, [-3e38, 3e38]), (4, [-65520, 0]), (4, [0, 1e6]), (2, [7e4, 7e4])])
def test_a_range_that_the_format_cannot_hold_names_its_row(bits, row):
    with pytest.raises(InputError, match="row 1 of x has values too large"):
        quantize_rowwise([[0, 1], row], bits)


@BITS
@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_damaged_row_is_named(isa, rng, bits, which, bad):
    packed = quantize_rowwise(normal(rng, 3000, 16), bits)
    fields = np.ones(2, np.float32 if bits == 8 else np.float16)
    fields[which] = bad
    packed[[1234, 2999], -fields.nbytes :] = fields.view(np.uint8)
    with pytest.raises(InputError, match="row 1234 of packed is damaged"):
        dequantize_rowwise(packed, bits)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (7, {}, "a scale and a bias alone take 8"),
        (12, {"columns": 3}, "columns is 3, but .* hold 4"),
        (6, {"bits": 2, "columns": 4}, "hold 5 to 8"),
        (6, {"bits": 4, "columns": 5}, "hold 3 to 4"),
        (12, {"columns": 4.0}, "columns must be a whole number"),
        (12, {"bits": 1}, "bits must be 8, 4 or 2"),
    ],
)
def test_a_width_that_does_not_fit_the_rows(size, options, message):
    with pytest.raises(InputError, match=message):
        dequantize_rowwise(np.zeros((2, size), np.uint8), **options)
