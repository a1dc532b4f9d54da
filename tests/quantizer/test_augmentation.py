import numpy as np
import pytest

from weebill.quantizer.augmentation import augmented


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 20, 33), "f4"), ((1, 40, 16, 3), "u1"), ((1, 1, 16, 16), "f2")])
def test_a_view_keeps_shape_type_and_range(shape, dtype, rng):
    feed = {"x": rng.uniform(10, 200, shape).astype(dtype), "mask": np.ones((1, 3, 20, 20), np.int64)}
    view = augmented(feed, 3)
    assert (view["x"].shape, view["x"].dtype) == (shape, dtype)
    assert feed["x"].min() <= view["x"].min() < view["x"].max() <= feed["x"].max()
    assert (view["x"] != feed["x"]).mean() > 0.9
    assert view["mask"] is feed["mask"]
