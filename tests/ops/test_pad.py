import itertools

import numpy as np
import pytest

import weebill
from tests.ops.checking import DTYPES, check, ints, refuses, sample
from tests.support import build, kernels_of, node, one_node
from weebill.engine.planner import Planner

MODES = ["constant", "reflect", "edge", "wrap"]


def padded(x, widths, mode):
    """Older NumPys pad wrongly by unequal borders that are wider than the data, so this pads widely and cuts."""
    wide = np.pad(x, [(12 * size,) * 2 for size in x.shape], mode)
    return wide[tuple(slice(12 * size - a, 13 * size + b) for size, (a, b) in zip(x.shape, widths, strict=True))]


@pytest.mark.parametrize("mode", MODES)
def test_random_pads(rng, mode):
    for _ in range(25):
        x, pads = sample(rng, 3, 4, 6), rng.integers(-1, rng.choice([2, 3, 8]), (2, 3))
        cropped = x[tuple(slice(max(-a, 0), size + min(b, 0)) for size, a, b in zip(x.shape, *pads, strict=True))]
        check(padded(cropped, pads.T.clip(0), mode), "Pad", x, pads.ravel(), mode=mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_pixels_and_rows_that_span_tasks(rng, mode, dtype):
    cases = {(1, 70, 90, 3): (0, 9, 200, 0), (40_000,): (35_000,), (5, 1, 300, 40): (2, 0, 0, 0), (3, 9, 1): (0, 1, 2)}
    for shape, pads in cases.items():
        x = sample(rng, *shape, dtype=dtype)
        want = np.pad(x, [(pad, pad // 2) for pad in pads], mode)
        check(want, "Pad", x, ints(*pads, *[pad // 2 for pad in pads]), mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_computed_pads_replay_whichever_borders_are_empty(rng, mode, monkeypatch):
    """Each size is padded to an even one, as "same" padding and shifted windows do."""
    nodes = [
        node("Shape", "x", "size"),
        node("Mod", "size two", "after"),
        node("Concat", "zeros after", "pads", axis=0),
        node("Pad", "x pads", "y", mode=mode),
    ]
    model = weebill.load(build(nodes, {"x": sample(rng, 2, 2, 2)}, "y", {"two": ints(2), "zeros": ints(0, 0, 0)}))
    for index, shape in enumerate([(2, 3, 4), (5, 6, 7), *itertools.product((8, 9), repeat=3)]):
        if index == 2:
            monkeypatch.delattr(Planner, "plan")
        x = sample(rng, *shape)
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.pad(x, [(0, n % 2) for n in shape], mode))


@pytest.mark.parametrize("dtype", DTYPES)
def test_value_and_axes(rng, dtype):
    x = sample(rng, 2, 3, dtype=dtype)
    check(np.pad(x, [(0, 0), (2, 1)], constant_values=1), "Pad", x, ints(2, 1), dtype(1), ints(-1))


def test_old_form_and_empty_input(rng):
    x = sample(rng, 2, 3)
    check(np.pad(x, [(1, 0), (0, 2)], constant_values=1.5), "Pad", x, pads=[1, 0, 0, 2], value=1.5, opset=2)
    check(np.zeros((2, 3), np.float32), "Pad", x[:0], ints(1, 0, 1, 0))
    check(np.zeros((1, 3), np.float32), "Pad", x, ints(-3, 0, 2, 0))


@pytest.mark.parametrize("mode", MODES)
def test_it_runs_as_kernels(rng, mode):
    assert "numpy" not in kernels_of(*one_node("Pad", sample(rng, 4, 5), ints(1, 2, 3, 4), constant=[1], mode=mode))


def test_errors(rng):
    x = sample(rng, 2, 3)
    refuses("expected 4 pads", "Pad", x, ints(1, 1))
    refuses("cannot pad axis 0", "Pad", x, ints(-2, 0, -1, 0))
    refuses("cannot pad axis 0", "Pad", x[:0], ints(1, 0, 1, 0), mode="edge")
    refuses("one number", "Pad", x, ints(1, 0, 1, 0), x[0])
