import numpy as np
import pytest

from tests.support import assert_close, build, kernels_of, node, normal, run


@pytest.mark.parametrize(
    ("first", "second", "angles", "fused"),
    [
        ((0, 4), (4, 8), (2, 1, 5, 8), True),
        ((0, 4), (4, 8), (8,), True),
        ((4, 8), (0, 4), (5, 8), False),
        ((0, 3), (3, 8), (5, 8), False),
        ((0, 4), (4, 8), (5, 1), False),
        ((0, 4), (4, 8), (3, 2, 1, 5, 8), False),
    ],
)
def test_a_decomposed_rotation(rng, first, second, angles, fused):
    nodes = [
        node("Transpose", "tokens", "x", perm=[0, 2, 1, 3]),
        node("Slice", "x a b last", "first"),
        node("Slice", "x c d last", "second"),
        node("Neg", "second", "negated"),
        node("Concat", "negated first", "turned", axis=-1),
        node("Mul", "cos x", "along"),
        node("Mul", "turned sin", "across"),
        node("Add", "across along", "y"),
    ]
    feed = {"tokens": normal(rng, 2, 5, 3, 8), "cos": normal(rng, *angles), "sin": normal(rng, *angles)}
    bounds = {name: [bound] for name, bound in zip("abcd", first + second, strict=True)}
    model, x = build(nodes, feed, "y", bounds | {"last": [-1]}), feed["tokens"].swapaxes(1, 2)
    turned = np.concatenate([-x[..., slice(*second)], x[..., slice(*first)]], -1)
    assert_close(run(model, feed)[0], x * feed["cos"] + turned * feed["sin"])
    assert ("rotary" in kernels_of(model, feed)) == fused
