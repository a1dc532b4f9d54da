import numpy as np
import pytest

from tests.ops.layouts import run_on_views
from tests.support import assert_close, normal, run_op


def log_softmax(x, axis=-1):
    x = x.astype(np.float64) - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize("count", [1, 2, 7, 16, 33, 64, 1001])
def test_lengths(isa, rng, count):
    x = normal(rng, 70, count) * 5 - 1000
    np.testing.assert_allclose(run_op("Softmax", x), np.exp(log_softmax(x)), rtol=1e-5)
    assert_close(run_op("LogSoftmax", x), log_softmax(x))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_on_any_layout(rng, order, axis):
    x = normal(rng, 3, 18, 5)
    assert_close(run_on_views("Softmax", x, orders=[order], axis=axis), np.exp(log_softmax(x, axis)))


def test_masks_and_nan(isa):
    x = np.float32([[0, -np.inf, 0], [-3.4e38, 5, -3.4e38], [-3.4e38] * 3, [np.nan, 1, 2], [1, np.nan, 2]])
    want = [[0.5, 0, 0.5], [0, 1, 0], [1 / 3] * 3, [np.nan] * 3, [np.nan] * 3]
    np.testing.assert_allclose(run_op("Softmax", x), want, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_old_opsets_flatten(rng, dtype):
    x = normal(rng, 2, 3, 4).astype(dtype)
    assert_close(run_op("LogSoftmax", x, opset=11), log_softmax(x.reshape(2, 12)).reshape(x.shape))
    assert_close(run_op("Softmax", x, opset=11, axis=2), np.exp(log_softmax(x)))
    assert run_op("Softmax", x[:, :0], opset=11).shape == (2, 0, 4)


def test_the_logarithm_of_a_near_certainty(isa):
    np.testing.assert_allclose(run_op("LogSoftmax", np.float32([0, -20])), [-np.exp(-20), -20], rtol=1e-5)


def test_the_logarithm_of_a_near_certainty_in_float16(isa):
    x = np.float16([[0, -10, -10], [-7, 1, -6]])
    np.testing.assert_allclose(run_op("LogSoftmax", x), log_softmax(x.astype(np.float64)), rtol=1e-3)
