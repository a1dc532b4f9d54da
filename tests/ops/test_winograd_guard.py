"""Winograd's method mixes the inputs of a tile. Where that would show, the result must be the direct sum's."""

import numpy as np
import pytest

from tests.ops.test_conv import convolve
from tests.support import kernels_of, normal, one_node, run

# The input's shape, the output channels, the kernel, the dilation and the pads.
LAYERS = {
    "4x4": ((1, 16, 30, 29), 16, (3, 3), 1, [1, 1, 1, 1]),
    "4x4 narrow": ((2, 20, 21, 23), 8, (3, 3), 1, [0, 2, 1, 0]),
    "2x2": ((1, 64, 7, 8), 70, (3, 3), 1, [1, 1, 1, 1]),
    "3 taps": ((1, 16, 301), 24, (3,), 1, [1, 1]),
    "6 taps": ((1, 19, 402), 16, (6,), 3, [9, 0]),
    "9 taps": ((1, 16, 403), 50, (9,), 2, [8, 8]),
}


def both(layer, x, w):
    """The result, and the definition's in float64."""
    _, _, kernel, dilation, pads = LAYERS[layer]
    ones, dilations = [1] * len(kernel), [dilation] * len(kernel)
    model, feed = one_node("Conv", x, w, constant=(1,), pads=pads, dilations=dilations)
    assert any("winograd" in name for name in kernels_of(model, feed))
    alone, shared = (run(model, feed, threads=threads)[0] for threads in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    with np.errstate(invalid="ignore"):
        return alone, convolve(x, w, None, ones, dilations, pads, 1)


def weights_for(layer, rng):
    shape, out_channels, kernel, _, _ = LAYERS[layer]
    return normal(rng, out_channels, shape[1], *kernel)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("outlier", [-9999, 1e9, -3.4e38, np.inf, np.nan])
def test_an_outlier_stays_in_its_windows(isa, rng, layer, outlier):
    x, w = normal(rng, *LAYERS[layer][0]), weights_for(layer, rng)
    clean = x.copy()
    x.flat[[0, -1, *rng.integers(0, x.size, x[0, 0].size // 60)]] = outlier
    untouched = both(layer, (x != clean).astype(np.float32), np.ones_like(w))[1] == 0
    got, want = both(layer, x, w)[0], both(layer, clean, w)[1]
    assert untouched.any()
    np.testing.assert_allclose(got[untouched], want[untouched], rtol=0, atol=1e-3)
    assert not (abs(got[~untouched] - want[~untouched]) < 1e-3).any()


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("scale", [1, 1e-25, 1e33])
def test_a_window_of_zeros_gives_zero(isa, rng, layer, scale):
    shape, w = LAYERS[layer][0], weights_for(layer, rng)
    x = (rng.random(shape) < 0.1 / shape[1]).astype(np.float32) * np.float32(scale)
    got, want = both(layer, x, w)
    assert (want == 0).any()
    np.testing.assert_array_equal(got[want == 0], 0)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale)


@pytest.mark.parametrize("layer", LAYERS)
def test_whole_numbers_stay_whole(isa, rng, layer):
    x, w = np.rint(9 * normal(rng, *LAYERS[layer][0])), np.rint(3 * weights_for(layer, rng)) / 8
    np.testing.assert_array_equal(*both(layer, x, w))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_filter_of_one_sign_gives_no_negative_result(isa, rng, layer):
    """Each output reads a few channels, so it can be 0 where its window is not."""
    x, w = np.maximum(normal(rng, *LAYERS[layer][0]), 0), weights_for(layer, rng)
    got, want = both(layer, x, np.where(w > 2.2, w, 0))
    np.testing.assert_array_equal(np.sign(got), np.sign(want))
