"""Work on the rows that a mask selects stays in one segment if it keeps the rows apart, and is right either way."""

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, run_peer

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "start": np.int64([0]),
    "second": np.int64([1]),
    "last": np.int64([-1]),
    "far": np.int64([99]),
    "pads": np.int64([0, 1, 0, 0]),
    "row_pads": np.int64([1, 0, 0, 0]),
    "limit": np.float32(0),
    "four": np.float32(4),
}


def assignment(work):
    """Return `y[x > 0] = work(x[x > 0], table[x > 0])` as PyTorch exports it. The work reads v and t, and makes w."""
    nodes = [
        node("Greater", "x limit", "mask"),
        node("NonZero", "mask", "found"),
        node("Transpose", "found", "places"),
        node("GatherND", "x places", "v"),
        node("GatherND", "table places", "t"),
        *work,
        node("Shape", "places", "shape"),
        node("Gather", "shape zero", "count"),
        node("Unsqueeze", "count start", "end"),
        node("Reshape", "w last", "listed"),
        node("Slice", "listed start end", "updates"),
        node("ScatterND", "x places updates", "y"),
    ]
    return build(nodes, {"x": np.zeros((2, 2), np.float32), "table": np.zeros((2, 2, 2), np.float32)}, "y", CONSTANTS)


def feed_of(rng, *shape, shift=0):
    """Where x is positive it is below 1, and elsewhere it is far from that range."""
    x = rng.uniform(-0.9, 0.9, shape).astype(np.float32)
    x = np.abs(x) * np.float32(shift) if shift else x
    return {"x": np.where(x > 0, x, x * 1e6 - 99).astype(np.float32), "table": normal(rng, *shape, 4)}


APART = {
    "a look-up that is out of range in the other rows": [
        node("Mul", "v four", "scaled"),
        node("Cast", "scaled", "bin", to=7),
        node("Unsqueeze", "bin last", "bins"),
        node("Softmax", "t", "shares"),
        node("CumSum", "shares one", "sums"),
        node("Pad", "sums pads", "edges"),
        node("GatherElements", "edges bins", "picked", axis=-1),
        node("Squeeze", "picked second", "edge"),
        node("Div", "edge v", "w"),
    ],
    "the sizes of a row": [
        node("Shape", "t", "sizes"),
        node("Gather", "sizes one", "width"),
        node("Sub", "width one", "end_column"),
        node("Gather", "t end_column", "column", axis=1),
        node("ConstantOfShape", "sizes", "twos", value=np.float32([2])),
        node("Concat", "t twos", "both", axis=1),
        node("Slice", "both second far last", "rest"),
        node("ReduceSum", "rest last", "total", keepdims=0),
        node("Add", "total column", "w"),
    ],
}
MIXED = {
    "a sum along the rows": [node("CumSum", "v zero", "w")],
    "a last axis that is the first": [node("Softmax", "v", "w", axis=-1)],
    "the number of rows": [
        node("Shape", "v", "sizes"),
        node("Gather", "sizes last", "rows"),
        node("Cast", "rows", "factor", to=1),
        node("Mul", "v factor", "w"),
    ],
    "a broadcast of rows against rows": [
        node("Unsqueeze", "v second", "column"),
        node("Mul", "column v", "pairs"),
        node("ReduceSum", "pairs second", "w", keepdims=0),
    ],
    "a pad before the rows": [node("Pad", "t row_pads", "w")],
    "a division of integers": [
        node("Relu", "v", "positive"),
        node("Ceil", "positive", "ones"),
        node("Cast", "ones", "divisor", to=7),
        node("Div", "one divisor", "quotient"),
        node("Cast", "quotient", "w", to=1),
    ],
}


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_results_at_new_shapes_and_masks(rng, name):
    source = assignment((APART | MIXED)[name])
    model = weebill.load(source)
    for shape, shift in ((2, 5), 0), ((3, 7), 0), ((1, 9), 1), ((4, 6), 0):
        feed = feed_of(rng, *shape, shift=shift)
        assert_close(model.run(feed)["y"].clip(-9), run_peer(source, feed)[0].clip(-9))
        assert ("numpy" in kernels_of(model, feed)) == (name in MIXED)


@pytest.mark.parametrize("name", APART)
@pytest.mark.parametrize("shape", [(2, 5), (0, 5), (300, 400)])
def test_a_mask_that_selects_nothing(rng, name, shape):
    feed = feed_of(rng, *shape, shift=-1)
    np.testing.assert_array_equal(weebill.load(assignment(APART[name])).run(feed)["y"], feed["x"])


@pytest.mark.parametrize("name", APART)
def test_of_many_rows_only_the_selected_are_computed(rng, name):
    source, feed = assignment(APART[name]), feed_of(rng, 300, 400)
    model = weebill.load(source)
    assert_close(model.run(feed)["y"].clip(-9), run_peer(source, feed)[0].clip(-9))
    assert "numpy" in kernels_of(model, feed)


def test_a_wrong_index_in_a_selected_row_is_an_error(rng):
    feed = feed_of(rng, 2, 5)
    feed["x"][1, 2] = 50
    with pytest.raises(weebill.InputError, match="index 200 is out of range"):
        weebill.load(assignment(next(iter(APART.values())))).run(feed)
