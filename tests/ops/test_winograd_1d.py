import numpy as np
import pytest

from tests.ops.test_conv import convolve
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run


@pytest.mark.parametrize(
    ("taps", "dilation", "taken", "given", "pads"),
    [
        (3, 1, 16, 16, [1, 1]),
        (4, 2, 17, 33, [0, 7]),
        (5, 6, 32, 17, [12, 12]),
        (6, 1, 16, 50, [9, 0]),
        (7, 12, 19, 16, [36, 36]),
        (9, 3, 16, 23, [0, 0]),
        (11, 5, 16, 16, [50, 0]),
    ],
)
def test_against_the_definition(isa, rng, taps, dilation, taken, given, pads):
    x, w = normal(rng, 2, taken, 16 * taps * dilation + 301), normal(rng, given, taken, taps)
    b = normal(rng, given) if taps % 2 else None
    model, feed = one_node("Conv", x, w, b, constant=(1, 2), pads=pads, dilations=[dilation])
    assert "winograd" in kernels_of(model, feed)[0]
    results = [run(model, feed, threads=threads)[0] for threads in (1, 3)]
    assert_close(results[0], convolve(x, w, b, [1], [dilation], pads, 1))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("dilations", [(5, 3), (2, 7), (12, 1)])
def test_a_chain_of_two_with_a_residual(rng, dilations):
    x, weights = normal(rng, 1, 16, 9001), {"v": normal(rng, 16, 16, 7) / 8, "w": normal(rng, 16, 16, 3) / 8}
    pads = [3 * dilations[0]] * 2, [dilations[1]] * 2
    nodes = [
        node("Conv", "x v", "a", dilations=dilations[:1], pads=pads[0]),
        node("Relu", "a", "b"),
        node("Conv", "b w", "c", dilations=dilations[1:], pads=pads[1]),
        node("Add", "c x", "d"),
        node("Tanh", "d", "y"),
    ]
    model = build(nodes, {"x": x}, "y", weights)
    inner = np.maximum(convolve(x, weights["v"], None, [1], dilations[:1], pads[0], 1), 0)
    want = np.tanh(x + convolve(inner, weights["w"], None, [1], dilations[1:], pads[1], 1))
    results = [run(model, {"x": x}, threads=threads)[0] for threads in (1, 3)]
    assert_close(results[0], want, 1e-4)
    np.testing.assert_array_equal(*results)


def test_a_signal_that_is_short_for_its_dilation_takes_the_direct_method(isa, rng):
    x, w, bias = normal(rng, 2, 17, 301), normal(rng, 20, 17, 7), normal(rng, 20)
    model, feed = one_node("Conv", x, w, bias, constant=(1, 2), dilations=[12], pads=[36, 30])
    assert "winograd" not in kernels_of(model, feed)[0]
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (36, 30)])
    want = sum(w[:, :, tap] @ padded[:, :, 12 * tap : 12 * tap + 295] for tap in range(7)) + bias[:, None]
    assert_close(run(model, feed, threads=2)[0], want)
