"""Deferred work is changed in place by its one reader, so nothing else may still refer to it."""

import numpy as np
import pytest

from tests.support import assert_close, build, node, normal, run
from tools.fuzz.unoptimised import run_unoptimised

READERS = {
    "Conv": node("Conv", "a wide", "y"),
    "MaxPool": node("MaxPool", "a", "y", kernel_shape=[2, 2], strides=[2, 2]),
    "Resize": node("Resize", ["a", "", "twice"], "y"),
    "Concat": node("Concat", "a x", "y", axis=1),
}


@pytest.mark.parametrize("measure", ["Shape", "Size"])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("order", ["reader, break, measure", "break, reader, measure", "reader, measure, break"])
def test_a_shape_that_is_read_late(rng, reader, measure, order):
    """A CenterNet head exports like the first order."""
    parts = {"reader": READERS[reader], "break": node("NonZero", "m", "found"), "measure": node(measure, "a", "size")}
    nodes = [node("Conv", "x narrow", "c"), node("Relu", "c", "a"), *[parts[name] for name in order.split(", ")]]
    feed = {"x": normal(rng, 1, 8, 48, 48), "m": np.float32([0, 1, 1])}
    constants = {"narrow": normal(rng, 4, 8, 1, 1), "wide": normal(rng, 64, 4, 1, 1), "twice": np.float32([1, 1, 2, 2])}
    source = build(nodes, feed, "y found size", constants)
    y, found, size = run(source, feed)
    assert_close(y, run_unoptimised(source, feed)["y"])
    assert (found.tolist(), size.tolist()) == ([[1, 2]], [1, 4, 48, 48] if measure == "Shape" else 4 * 48 * 48)
