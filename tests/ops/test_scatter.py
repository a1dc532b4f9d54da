import numpy as np
import pytest

import weebill
from tests.ops.checking import DTYPES, check, ints, refuses, sample
from tests.support import build, kernels_of, node, normal, one_node

CASES = {"add": [1, 9, 8], "mul": [1, 24, 15], "max": [1, 4, 5], "min": [1, 2, 3], "mean": [1, 3, 4]}


@pytest.mark.parametrize("reduction", CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_reductions_see_every_update(reduction, dtype):
    x, updates, want = dtype([1, 2, 3]), dtype([3, 4, 5]), dtype(CASES[reduction])
    check(want, "ScatterElements", x, ints(1, -2, 2), updates, reduction=reduction)
    check(want, "ScatterND", x, ints([1], [-2], [2]), updates, reduction=reduction)


def test_plain_updates():
    x = np.zeros((2, 3), np.float32)
    want = np.float32([[0, 0, 7], [0, 0, 0]])
    check(want, "ScatterElements", x, ints([2]), np.float32([[7]]), axis=1)
    check(want, "Scatter", x, ints([2]), np.float32([[7]]), axis=1, opset=9)
    check(want, "ScatterND", x, ints([0]), want[:1])
    check(want, "ScatterND", x, np.empty((1, 0), np.int64), want[None])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("shape", [(6, 1), (9, 3), (40, 13), (1030, 2), (3, 1025), (2, 9000)])
def test_updates_are_taken_in_order(rng, reduction, shape):
    x, updates = normal(rng, 7, shape[1]), 1 + normal(rng, *shape) / 8
    updates[-1, 0] = np.nan
    rows, elements = rng.integers(-7, 7, (shape[0], 1)), rng.integers(-7, 7, shape, np.int32)
    combine = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for op, indices in ("ScatterND", rows), ("ScatterElements", elements):
        want, columns = x.copy(), np.arange(shape[1])
        for index, row in zip(indices, updates, strict=True):
            want[index, columns] = combine[reduction](want[index, columns], row)
        check(want, op, x, indices, updates, reduction=reduction)
        assert "numpy" not in kernels_of(*one_node(op, x, indices, updates, reduction=reduction))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "columns", "is_regular"),
    [
        ([[1], [3]], [[0, 2, 4]], True),
        ([-2, -1], 4, True),
        ([0, 1], [0, 1], True),
        ([[1], [1]], [[0, 1]], False),
        ([[0, 1], [1, 2]], 0, False),
        ([3, 2], 0, False),
    ],
)
def test_regular_constant_indices_are_a_slice(rng, dtype, rows, columns, is_regular):
    indices = np.stack(np.broadcast_arrays(rows, columns), -1)
    x, updates = sample(rng, 4, 5, 2, dtype=dtype), sample(rng, *indices.shape[:-1], 2, dtype=dtype)
    want = x.copy()
    want[rows, columns] = updates
    check(want, "ScatterND", x, indices, updates)
    assert ("scatter" not in kernels_of(*one_node("ScatterND", x, indices, updates, constant=[1]))) == is_regular


@pytest.mark.parametrize("source", ["x", "table", "inner"])
@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_scatter_changes_nothing_that_is_still_needed(rng, source, is_read_later):
    """The caller's array, a constant, a tensor with a later reader and the updates' own source all stay as they are."""
    x, table = normal(rng, 64, 64), normal(rng, 64, 64)
    nodes = [
        node("Neg", "x", "inner"),
        node("Slice", [source, "zero", "two"], "updates"),
        node("ScatterND", [source, "indices", "updates"], "first"),
        node("ScatterND", "first indices other", "second"),
        node("Add", ["second", source if is_read_later else "first"], "y"),
    ]
    feed = {"x": x.copy(), "indices": ints([1], [0]), "other": normal(rng, 2, 64)}
    model = weebill.load(build(nodes, feed, "y", {"table": table, "zero": ints(0), "two": ints(2)}))
    before = {"x": x, "table": table, "inner": -x}[source]
    first = before[[1, 0, *range(2, 64)]]
    want = np.concatenate([feed["other"][::-1], first[2:]]) + (before if is_read_later else first)
    for _ in range(2):
        np.testing.assert_array_equal(model.run(feed)["y"], want)
    np.testing.assert_array_equal(feed["x"], x)


def test_a_scatter_takes_the_place_of_an_input_that_dies(rng):
    feed = {"x": normal(rng, 512, 512), "indices": ints([7]), "row": normal(rng, 1, 512)}
    nodes = [node("Neg", "x", "a"), node("ScatterND", "a indices row", "b"), node("ReduceMax", "b", "y")]
    model = weebill.load(build(nodes, feed, "y"), threads=1)
    model.run(feed)
    assert model.stats().arena_bytes < 1.5 * feed["x"].nbytes


def test_errors():
    x = np.zeros(3, np.float32)
    refuses("index 3 is out of range", "ScatterND", x, ints([3]), x[:1])
    refuses("index -4 is out of range", "ScatterElements", x, ints(-4), x[:1])
    refuses("updates must be float32 of shape 2", "ScatterND", x, ints([0], [1]), x[:1])
    refuses('"xor"', "ScatterND", x, ints([0]), x[:1], reduction="xor", error=weebill.UnsupportedError)
