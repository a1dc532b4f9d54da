"""The kernel behind DFT and STFT."""

import pickle

import numpy as np
import pytest

import weebill
from tests.ops.checking import check
from tests.support import assert_close, kernels_of, normal, one_node, run_op
from weebill.onnx.reader import read_model
from weebill.pickles import version2


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 6, 8, 15, 30, 49, 64, 122, 400, 1024])
def test_every_form_against_numpy(isa, rng, length):
    for signals, given in (1, length), (9, length + 3), (3, length // 2 + 1):
        x, size = normal(rng, signals, given, 2), np.int64(length)
        z, real = x.astype(np.float64) @ [1, 1j], x[..., :1]
        cases = [
            (x, {}, parts(np.fft.fft(z, length))),
            (x, {"inverse": 1}, parts(np.fft.ifft(z, length))),
            (real, {}, parts(np.fft.fft(z.real, length))),
            (real, {"inverse": 1}, parts(np.fft.ifft(z.real, length))),
            (real, {"onesided": 1}, parts(np.fft.rfft(z.real, length))),
            (x, {"inverse": 1, "onesided": 1}, np.float32(np.fft.irfft(z, length))[..., None]),
        ]
        for signal, attrs, want in cases:
            assert_close(run_op("DFT", signal, size, **attrs), want, 2e-7)


def test_any_axis_of_a_strided_input(rng):
    x = normal(rng, 6, 5, 4, 2)
    for axis in range(3):
        check(parts(np.fft.fft(x @ [1, 1j], axis=axis)), "DFT", x, None, np.int64(axis), tolerance=1e-6)


def test_a_frame_is_not_touched_by_its_neighbours(isa):
    x = np.repeat(np.float32([0, 1e30, 0, np.nan, 0]), 16).reshape(1, -1, 1)
    assert not run_op("STFT", x, 16, None, 16)[0, ::2].any()


@pytest.mark.parametrize(("length", "kernel"), [(400, "fourier"), (61 * 3, "fourier"), (67, "numpy")])
def test_only_a_large_prime_factor_is_left_to_numpy(rng, length, kernel):
    assert kernels_of(*one_node("DFT", normal(rng, 2, length, 1))) == [kernel]


@pytest.mark.parametrize(("opset", "edge"), [(17, 4 / 46), (29, 0.08)])
def test_a_hamming_window_keeps_its_coefficients_in_a_pickle(opset, edge):
    source, feed = one_node("HammingWindow", np.int32(10), opset=opset)
    model = weebill.load(source)
    window = model.run(feed)["y0"]
    assert window[0] == pytest.approx(edge)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(feed)["y0"], window)


def test_a_hamming_window_in_an_old_pickle_has_the_old_coefficients():
    graph = read_model(one_node("HammingWindow", np.int32(10), opset=17)[0]).graph
    assert version2.migrate(graph).graph.nodes[0].attrs == {"alpha": 25 / 46, "beta": 21 / 46}
