"""Deconvolutions whose kernel is twice their stride, which take Winograd's method for each phase."""

import numpy as np
import pytest

import weebill
from tests.ops.test_conv import deconvolve
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run
from weebill.engine.planner import Planner

# The input's shape, the output channels, the strides, the pads and the output padding.
LAYERS = {
    "picture": ((1, 32, 16, 16), 32, [2, 2], [1, 1, 1, 1], [0, 0]),
    "ragged picture": ((2, 35, 13, 18), 53, [3, 2], [0, 3, 2, 0], [1, 0]),
    "many blocks": ((1, 32, 23, 29), 33, [1, 2], [0, 0, 0, 0], [0, 1]),
    "signal": ((1, 33, 421), 40, [2], [1, 1], [0]),
    "cropped signal": ((2, 32, 103), 50, [5], [7, 0], [3]),
}


def both(layer, x, w, bias=None):
    """Return the result, and the definition's in float64."""
    _, _, strides, pads, extra = LAYERS[layer]
    inputs = (x, w) if bias is None else (x, w, bias)
    model, feed = one_node("ConvTranspose", *inputs, constant=(1,), strides=strides, pads=pads, output_padding=extra)
    assert any("winograd" in name for name in kernels_of(model, feed))
    alone, shared = (run(model, feed, threads=threads)[0] for threads in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    with np.errstate(invalid="ignore"):
        return alone, deconvolve(x, w, bias, strides, [1] * len(strides), pads, 1, extra)


def operands(layer, rng):
    shape, out_channels, strides, _, _ = LAYERS[layer]
    return normal(rng, *shape), normal(rng, shape[1], out_channels, *[2 * stride for stride in strides])


@pytest.mark.parametrize("layer", LAYERS)
def test_against_the_definition(isa, rng, layer):
    x, w = operands(layer, rng)
    assert_close(*both(layer, x, w, normal(rng, w.shape[1])), 1e-5)


@pytest.mark.parametrize("layer", ["picture", "cropped signal"])
@pytest.mark.parametrize("outlier", [1e9, np.nan])
def test_an_outlier_stays_in_its_windows(rng, layer, outlier):
    x, w = operands(layer, rng)
    want = both(layer, x, w)[1]
    x.flat[[0, -1, *rng.integers(0, x.size, 4)]] = outlier
    got, spoilt = both(layer, x, w)
    untouched = spoilt == want
    assert untouched.any() and not untouched.all()
    np.testing.assert_allclose(got[untouched], want[untouched], rtol=0, atol=1e-3)
    assert not (abs(got[~untouched] - want[~untouched]) < 1e-3).any()


@pytest.mark.parametrize("layer", ["picture", "signal"])
def test_whole_numbers_stay_whole_and_silence_stays_silent(rng, layer):
    x, w = operands(layer, rng)
    np.testing.assert_array_equal(*both(layer, np.rint(9 * x), np.rint(3 * w) / 8))
    got, want = both(layer, x * (rng.random(x.shape[2:]) < 0.2), w)
    assert (want == 0).any()
    np.testing.assert_array_equal(got[want == 0], 0)


def test_in_a_chain_of_strips(rng, strips):
    x, first, second = normal(rng, 1, 8, 9, 150), normal(rng, 8, 32, 2, 2), normal(rng, 32, 32, 4, 4)
    nodes = [node("ConvTranspose", "x v", "a"), node("ConvTranspose", "a w", "b", strides=[2, 2], pads=[1] * 4)]
    model = build([*nodes, node("Relu", "b", "y")], {"x": x}, "y", {"v": first, "w": second})
    a = deconvolve(x, first, None, [1, 1], [1, 1], [0] * 4, 1, [0, 0])
    want = deconvolve(a, second, None, [2, 2], [1, 1], [1] * 4, 1, [0, 0]).clip(0)
    assert_close(run(model, {"x": x}, threads=2)[0], want, 1e-5)
    assert max(strips) > 1


def test_one_symbolic_plan_serves_both_methods(rng, monkeypatch):
    w = normal(rng, 32, 32, 4)
    model = weebill.load(one_node("ConvTranspose", normal(rng, 1, 32, 9), w, constant=(1,), strides=[2])[0], threads=1)
    for index, length in enumerate([100, 110, 94, 95, 80, 120]):
        if index == 2:
            monkeypatch.delattr(Planner, "plan")
        x = normal(rng, 1, 32, length)
        assert_close(model.run({"x0": x})["y0"], deconvolve(x, w, None, [2], [1], [0, 0], 1, [0]), 1e-5)
        assert any("winograd" in name for name in kernels_of(model, {"x0": x})) == (length >= 95)
