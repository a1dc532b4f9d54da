"""The kernel behind LabelEncoder and OneHotEncoder."""

import numpy as np
import pytest

import weebill
from tests.support import kernels_of, one_node, run


def encoded(op, x, **attrs):
    model, feed = one_node(f"ai.onnx.ml.{op}", x, **attrs)
    assert "numpy" not in kernels_of(model, feed)
    return run(model, feed)[0]


@pytest.mark.parametrize("count", [1, 2, 3, 8, 100])
def test_integer_keys_in_any_order_and_repeated(rng, count):
    keys, x = rng.integers(-60, 60, count).tolist(), rng.integers(-70, 70, (50, 50))
    keys[0] = x[0, 0] = 2**62 + 1
    x[0, 1] = 2**62
    table = {key: float(place) for place, key in enumerate(keys)}
    y = encoded("LabelEncoder", x, keys_int64s=keys, values_floats=[*map(float, range(count))], default_float=-1.0)
    np.testing.assert_array_equal(y, np.vectorize(lambda key: table.get(key, -1))(x))


def test_float_keys_match_both_zeros_and_every_nan():
    x = np.float32([0.1, -0.0, np.nan, -np.nan, np.inf, 7, -7])
    y = encoded("LabelEncoder", x, keys_floats=[np.nan, 0.1, 0.0, np.inf], values_int64s=[1, 2, 3, 4])
    np.testing.assert_array_equal(y, [2, 3, 1, 1, 4, -1, -1])
    y = encoded("LabelEncoder", x, keys_floats=[7.0], values_int64s=[1], default_int64=0)
    np.testing.assert_array_equal(y, x == 7)


def test_an_unknown_category_gives_zeros_or_an_error():
    want = np.float32([[0, 0, 1], [0, 0, 0], [1, 0, 0]])
    np.testing.assert_array_equal(encoded("OneHotEncoder", np.float32([2, 3, 9]), cats_int64s=[9, 4, 2]), want)
    np.testing.assert_array_equal(encoded("OneHotEncoder", np.int64([2, 9]), cats_int64s=[9, 4, 2], zeros=0), want[::2])
    with pytest.raises(weebill.InputError, match="element 1 of its input is not one of its categories"):
        encoded("OneHotEncoder", np.int64([2, 3]), cats_int64s=[9, 4, 2], zeros=0)
