import numpy as np
import pytest

from tests.quantizer.models import float_model
from tests.support import node, normal
from weebill import quantize_model
from weebill.graph import ValueInfo
from weebill.quantizer.augmentation import cropped, varied


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 20, 33), "f4"), ((1, 40, 16, 3), "u1"), ((1, 1, 16, 16), "f2")])
@pytest.mark.parametrize("wild", [False, True])
def test_a_view_keeps_shape_type_and_range(shape, dtype, wild, rng):
    feed = {"x": rng.uniform(10, 200, shape).astype(dtype), "mask": np.ones((1, 3, 20, 20), np.int64)}
    view = varied(feed, 3, wild)
    assert (view["x"].shape, view["x"].dtype) == (shape, dtype)
    assert feed["x"].min() <= view["x"].min() < view["x"].max() <= feed["x"].max()
    assert (view["x"] != feed["x"]).mean() > 0.9
    assert view["mask"] is feed["mask"]


def test_only_free_sides_are_cut():
    inputs = (ValueInfo("x", None, (1, 3, 400, "width")),)
    assert cropped({"x": np.zeros((1, 3, 400, 500))}, inputs)["x"].shape == (1, 3, 400, 320)


def test_a_model_whose_free_size_is_fixed_inside(rng, output):
    constants = {"w": normal(rng, 8, 3, 1, 1), "place": normal(rng, 1, 1, 16, 400)}
    model = float_model([node("Conv", "x w", "t"), node("Mul", "t place", "y")], (1, 3, 16, "w"), constants)
    samples = [rng.random((1, 3, 16, 400), np.float32) for _ in range(3)]
    assert 0 < quantize_model(model, samples, output).error < 0.02
