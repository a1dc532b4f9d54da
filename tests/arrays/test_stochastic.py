import zlib

import numpy as np
import pytest

from tests.arrays import reference
from tests.arrays.reference import WIDTHS, assert_same, varied_rows
from tests.support import guarded, normal
from weebill import InputError, dequantize_stochastic, quantize_stochastic

BITS = pytest.mark.parametrize("bits", [8, 4, 2, 1])


@pytest.mark.every_cpu
def test_known_bytes(isa):
    row = [[0.3, -1.4, -0.6, 0.9, 1.0]]
    packed = quantize_stochastic(row, 2, random=False)
    assert packed.tobytes().hex(" ") == "02 03 33 33 b3 bf 00 00 80 3f 36 0c"
    np.testing.assert_allclose(dequantize_stochastic(packed), [[0.2, -1.4, -0.6, 1.0, 1.0]], atol=1e-6)


@pytest.mark.every_cpu
@pytest.mark.parametrize(("bits", "checksum"), [(8, 0xD69C6C0D), (4, 0x88B17EDD), (2, 0x486F092E), (1, 0xF42F970F)])
def test_a_seed_gives_the_same_bytes_on_every_machine(isa, bits, checksum):
    x = (np.arange(50 * 777) ** 2 % 1009).astype(np.float32).reshape(50, 777) / np.float32(7)
    assert zlib.crc32(quantize_stochastic(x, bits, seed=2024)) == checksum


@BITS
def test_against_the_reference(isa, rng, bits):
    for columns in (*WIDTHS, 9, 512):
        x = varied_rows(rng, columns, 1e37)
        x[30, 0], x[30, -1] = -1.5e38, 1.5e38  # the reciprocal of the gap is subnormal
        for seed in (None, 2**64 - columns):
            want = reference.quantize_stochastic(x, bits, seed)
            out = guarded(np.full_like(want, 0xAA))
            assert_same(quantize_stochastic(guarded(x), bits, seed=seed, random=seed is not None, out=out), want)
        y = dequantize_stochastic(guarded(want), out=guarded(np.zeros_like(x)))
        assert_same(y, reference.dequantize_stochastic(want))


def rounded(fraction, bits, seed, shape=(512, 512)):
    """Whether each of many values, which lie `fraction` of a step above the last level but one, was rounded up."""
    top = 2**bits - 1
    x = np.full((shape[0], shape[1] + 2), top - 1 + fraction, np.float32)
    x[:, -2:] = 0, top
    ups = dequantize_stochastic(quantize_stochastic(x, bits, seed=seed))[:, :-2] - (top - 1)
    assert np.isin(ups, (0, 1)).all()
    return ups.astype(np.float64)


@BITS
@pytest.mark.parametrize("fraction", [0, 1 / 512, 0.25, 0.5, 0.875, 1])
def test_rounding_is_unbiased(bits, fraction):
    ups = rounded(fraction, bits, seed=bits)
    deviation = np.sqrt(fraction * (1 - fraction))
    assert abs(ups.mean() - fraction) <= 4.5 * deviation / 512
    for axis in (0, 1):  # no row or column leans, and none is more even than chance would make it
        assert ups.mean(axis).std() == pytest.approx(deviation / np.sqrt(512), rel=0.15)


@BITS
def test_rounding_is_uncorrelated_between_rows_columns_and_seeds(bits):
    signs = [2 * rounded(0.5, bits, seed) - 1 for seed in (0, 1, 2, 1 << 32, 1 << 63)]
    spectra = [np.fft.rfft2(each) for each in signs]
    for index, spectrum in enumerate(spectra):
        # At every shift in rows and columns at once, in standard deviations.
        correlation = np.fft.irfft2(spectra[0] * spectrum.conj()).ravel()[0 if index else 1 :] / 512
        assert np.abs(correlation).max() < 6
    for pairs in (signs[0] @ signs[0].T, signs[0].T @ signs[0]):
        assert np.abs(pairs[np.triu_indices(512, 1)]).max() < 6 * np.sqrt(512)


def test_calls_without_a_seed_differ(rng):
    x = normal(rng, 4, 100)
    assert quantize_stochastic(x).tobytes() != quantize_stochastic(x).tobytes()


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "1"])
def test_a_wrong_seed(seed):
    with pytest.raises(InputError, match="seed must"):
        quantize_stochastic([[1.0]], seed=seed)


@pytest.mark.parametrize(
    ("row", "message"), [([0, np.nan], "holds NaN"), ([np.inf] * 2, "holds"), ([-3e38, 3e38], "has")]
)
def test_a_row_that_cannot_be_packed_is_named(isa, row, message):
    with pytest.raises(InputError, match=f"row 1 of x {message}"):
        quantize_stochastic([[0, 1], row], 2)


@pytest.mark.parametrize("row", [0, 700])
@pytest.mark.parametrize(
    ("start", "damage"),
    [
        (0, np.uint8(0)),
        (0, np.uint8(3)),
        (1, np.uint8(4)),
        (2, np.float32("nan")),
        (2, np.float32(99)),
        (6, np.float32("inf")),
    ],
)
def test_every_header_is_checked(rng, row, start, damage):
    packed = quantize_stochastic(normal(rng, 900, 30), 2)
    packed[row, start : start + damage.nbytes] = np.frombuffer(damage.tobytes(), np.uint8)
    with pytest.raises(InputError, match=f"row {row} of packed is damaged"):
        dequantize_stochastic(packed)


def test_rows_of_two_widths_or_too_short(rng):
    packed = np.vstack([quantize_stochastic(normal(rng, 2, columns), 2) for columns in (7, 8)])
    with pytest.raises(InputError, match="row 2 of packed"):
        dequantize_stochastic(packed)
    with pytest.raises(InputError, match="row 0 of packed"):
        dequantize_stochastic(packed[:, :10])
    with pytest.raises(InputError, match="a header alone takes 10"):
        dequantize_stochastic(packed[:, :9])
