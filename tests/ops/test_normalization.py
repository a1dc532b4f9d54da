import numpy as np
import pytest

from tests.ops.layouts import run_on_views
from tests.support import assert_close, normal, run_op
from weebill import InputError, UnsupportedError

layouts = pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def standard(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("count", [1, 3, 16, 65, 384])
def test_layer_lengths(isa, rng, count):
    x, scale, bias = normal(rng, 30, count) + 100, normal(rng, count), normal(rng, count)
    assert_close(run_op("LayerNormalization", x, scale, bias), standard(x, 1) * scale + bias, 5e-5)


@layouts
@pytest.mark.parametrize(("axis", "shape"), [(-1, (5,)), (1, (6, 4, 5)), (2, (5,)), (3, (2, 1, 1, 5)), (0, ())])
def test_layer_axes_and_broadcast_parameters(rng, order, axis, shape):
    x, scale, bias = normal(rng, 2, 6, 4, 5), normal(rng, *shape), normal(rng, 5)
    got = run_on_views("LayerNormalization", x, scale, bias, orders=[order], axis=axis, epsilon=0.5)
    assert_close(got, standard(x, tuple(range(axis % 4, 4)), 0.5) * scale + bias)


def test_layer_across_the_innermost_axis(isa, rng):
    x, scale, bias = normal(rng, 2, 37, 50) + 100, normal(rng, 50), normal(rng, 50)
    got = run_on_views("LayerNormalization", x, scale, bias, orders=[(0, 2, 1)])
    assert_close(got, standard(x, 2) * scale + bias, 5e-5)


def test_layer_statistics(rng):
    x = normal(rng, 3, 8)
    y, mean, factor = run_op("LayerNormalization", x, np.ones(8, np.float32), outputs=3)
    assert_close(mean, x.mean(1, keepdims=True))
    assert_close((x - mean) * factor, y)
    assert_close(y, standard(x, 1))


@layouts
@types
@pytest.mark.parametrize("groups", [1, 3, 18])
def test_groups(isa, rng, order, dtype, groups):
    x, scale, bias = (normal(rng, *shape).astype(dtype) + 9 for shape in [(2, 18, 9, 111), (18,), (18,)])
    want = standard(x.reshape(2, groups, -1), 2).reshape(x.shape) * scale[:, None, None] + bias[:, None, None]
    assert_close(run_on_views("GroupNormalization", x, scale, bias, orders=[order], num_groups=groups), want)
    if groups == 18:
        assert_close(run_on_views("InstanceNormalization", x, scale, bias, orders=[order]), want)


def test_a_parameter_for_each_group(rng):
    x, scale, bias = normal(rng, 2, 6, 5), normal(rng, 2), normal(rng, 2)
    want = standard(x.reshape(2, 2, 15), 2) * scale[:, None] + bias[:, None]
    assert_close(run_op("GroupNormalization", x, scale, bias, opset=18, num_groups=2), want.reshape(x.shape))


@pytest.mark.parametrize("constant", [(), (1, 2, 3, 4)])
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4, 5)])
def test_batch(rng, constant, shape):
    x, (scale, bias, mean, variance) = normal(rng, *shape), np.abs(normal(rng, 4, 3))
    want = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + 0.25) * scale + bias
    got = run_op("BatchNormalization", x, scale, bias, mean, variance, constant=constant, epsilon=0.25)
    assert_close(got, np.moveaxis(want, -1, 1))


@types
@pytest.mark.parametrize("p", [1, 2])
def test_lp(rng, p, dtype):
    x = normal(rng, 20, 3).astype(dtype) * dtype([1, 1, 0])
    assert_close(run_op("LpNormalization", x, p=p, axis=0), x / (np.linalg.norm(x, p, 0) + dtype([0, 0, 1])))


def test_refusals(rng):
    x, three = normal(rng, 1, 4, 2), normal(rng, 3)
    with pytest.raises(InputError, match="4 channels, but a parameter has shape 3"):
        run_op("InstanceNormalization", x, three, three)
    with pytest.raises(InputError, match="do not make 3 groups"):
        run_op("GroupNormalization", x, three, three, num_groups=3)
    with pytest.raises(InputError, match="do not broadcast"):
        run_op("LayerNormalization", x, three)
    with pytest.raises(UnsupportedError, match="training"):
        run_op("BatchNormalization", x, *normal(rng, 4, 4), training_mode=1)
