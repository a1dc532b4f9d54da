import numpy as np
import pytest

from tests.support import assert_close, build, node, normal, run_peer
from weebill import load


@pytest.mark.parametrize(
    ("pads", "value", "mode", "attrs", "folds"),
    [
        ([0, 0, 1, 0, 0, 0, 2, 3], 0, "constant", {"pads": [1, 2, 0, 1]}, True),
        ([0, 0, 0, 0, 0, 0, 1, 1], 0, "constant", {"auto_pad": "VALID", "strides": [2, 2]}, True),
        ([0, 0, 1, 1, 0, 0, 1, 1], 0, "constant", {"auto_pad": "SAME_UPPER"}, False),
        ([0, 0, 1, 1, 0, 0, 1, 1], 2, "constant", {}, False),
        ([0, 0, 1, 1, 0, 0, 1, 1], 0, "edge", {}, False),
        ([0, 0, -1, 1, 0, 0, 1, 1], 0, "constant", {}, False),
        ([1, 0, 1, 1, 0, 0, 1, 1], 0, "constant", {}, False),
    ],
)
def test_only_zeros_around_the_picture_fold(rng, pads, value, mode, attrs, folds):
    feed = {"x": normal(rng, 1, 3, 8, 9)}
    constants = {"p": np.int64(pads), "v": np.float32(value), "w": normal(rng, 4, 3, 3, 3)}
    data = build([node("Pad", "x p v", "a", mode=mode), node("Conv", "a w", "y", **attrs)], feed, "y", constants)
    model = load(data)
    assert_close(model.run(feed)["y"], run_peer(data, feed)[0])
    assert any(step.op == "Pad" for step in model._engine.profile(feed)) != folds
