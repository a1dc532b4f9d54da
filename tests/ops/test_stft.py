import numpy as np
import pytest

from tests.ops.checking import check, refuses
from tests.support import normal, run_op


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_against_the_definition(rng, parts, onesided):
    x, window = normal(rng, 2, 30, parts), normal(rng, 9)
    signal = x @ np.array([1, 1j][:parts])
    basis = np.exp(-2j * np.pi * np.outer(np.arange(9), np.arange(5 if onesided else 9)) / 9)
    for weights, arguments in [(window, [window]), (1, [None, np.int64(9)])]:
        spectra = np.stack([signal[:, start : start + 9] * weights @ basis for start in range(0, 22, 4)], 1)
        want = np.stack([spectra.real, spectra.imag], -1).astype(np.float32)
        check(want, "STFT", x, np.int64(4), *arguments, onesided=onesided, tolerance=1e-5)


def test_errors(rng):
    x = normal(rng, 1, 8, 1)
    refuses("cannot cut", "STFT", x, np.int64(0), None, np.int64(4))
    refuses("cannot cut", "STFT", x, np.int64(1), normal(rng, 9))
    refuses("the window", "STFT", x, np.int64(1), normal(rng, 3), np.int64(4))


def test_a_negative_real_bin_has_the_angle_pi_as_pytorch_exports_it(rng):
    """The export takes the angle as pi if `imag > 0`, and else as -pi."""
    y = run_op("STFT", rng.standard_normal((1, 400, 1), dtype="f"), 5, None, 20)
    real, imaginary = y[0, :, ::10].reshape(-1, 2).T
    np.testing.assert_array_equal(imaginary >= np.finfo("f").tiny, real < 0)
    assert np.abs(imaginary).max() < 1e-15
