from itertools import product

import numpy as np
import pytest

import weebill
from tests.ops.checking import check
from tests.support import assert_close, normal, one_node, run, run_op, run_peer


def pool(x, size, op, kernel_shape, strides, dilations, pads, count_include_pad=0, ceil_mode=0):
    """One output at a time."""
    count, y = x.ndim - 2, np.zeros((*x.shape[:2], *size))
    for out in product(*map(range, size)):
        places = [
            [
                i
                for k in range(kernel_shape[a])
                if (i := out[a] * strides[a] + k * dilations[a] - pads[a]) < x.shape[2 + a] + pads[count + a]
            ]
            for a in range(count)
        ]
        inside = [[i for i in axis if 0 <= i < n] for axis, n in zip(places, x.shape[2:], strict=True)]
        values = x[(..., *np.ix_(*inside))].reshape(*x.shape[:2], -1)
        taps = np.prod([len(axis) for axis in (places if count_include_pad else inside)])
        y[(..., *out)] = values.max(-1) if op == "MaxPool" else values.sum(-1) / taps
    return y


def random_case(rng, op, count):
    kernel = rng.integers(1, 4, count).tolist()
    attrs = {
        "kernel_shape": kernel,
        "strides": rng.integers(1, 4, count).tolist(),
        "dilations": rng.integers(1, 3, count).tolist(),
        "pads": [int(rng.integers(k)) for k in kernel * 2],
        "ceil_mode": int(rng.integers(2)),
    }
    if op == "AveragePool":
        # All three together can be refused: see the test of the dilated window.
        attrs["count_include_pad"] = int(rng.integers(2) and not (attrs["ceil_mode"] and 2 in attrs["dilations"]))
    return normal(rng, 2, rng.choice([1, 3, 16, 21]), *rng.integers(5, [30, 12, 6][count - 1], count)), attrs


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_random_attributes(isa, rng, op, count):
    for trial in range(6):
        x, attrs = random_case(rng, op, count)
        got = run_op(op, x if trial else x.astype(np.float64), **attrs)
        assert_close(got, pool(x, got.shape[2:], op, **attrs))


def test_a_dilated_window_past_the_padding_has_no_agreed_divisor():
    attrs = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    x = np.float32([[[1, 2, 3, 4, 5, 6]]])
    assert run_op("AveragePool", x[..., :5], **attrs).tolist() == [[[2, 4]]]
    with pytest.raises(weebill.UnsupportedError, match="dilated window"):
        run_op("AveragePool", x, **attrs)


@pytest.mark.parametrize(("op", "outputs"), [("MaxPool", 1), ("MaxPool", 2), ("AveragePool", 1)])
def test_sizes_and_indices_as_onnx_runtime(rng, op, outputs):
    for trial in range(30):
        x, attrs = random_case(rng, op, 1 + trial % 2)
        if trial % 5 == 0:
            attrs = {"kernel_shape": attrs["kernel_shape"], "auto_pad": ["SAME_UPPER", "SAME_LOWER"][trial % 2]}
        if outputs == 2:
            attrs["storage_order"] = trial // 2 % 2
        model, feed = one_node(op, x, outputs=outputs, **attrs)
        for got, want in zip(run(model, feed), run_peer(model, feed), strict=True):
            assert_close(got, want)


def test_the_last_window_in_ceil_mode():
    x = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)
    attrs = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}
    assert run_op("MaxPool", x, pads=[1, 1], **attrs).ravel().tolist() == [1, 3, 5]
    assert run_op("AveragePool", x, count_include_pad=1, **attrs).ravel().tolist() == [1.5, 3.5, 5]


def test_borders_never_win_a_maximum():
    for dtype in np.float32, np.int8:
        x = np.full((1, 2, 3, 3), -100, dtype)
        assert (run_op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4) == -100).all()


@pytest.mark.parametrize("shape", [(2, 5, 9), (1, 17, 6, 7), (2, 3, 2, 3, 4)])
def test_global_pools(isa, rng, shape):
    x, axes = normal(rng, *shape), tuple(range(2, len(shape)))
    assert_close(run_op("GlobalAveragePool", x), x.mean(axes, keepdims=True))
    assert_close(run_op("GlobalMaxPool", x), x.max(axes, keepdims=True), 0)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("op", "attrs"), [("MaxPool", {}), *[("AveragePool", {"count_include_pad": n}) for n in (0, 1)]]
)
def test_a_window_may_overhang_a_small_input_by_less_than_a_stride(isa, rng, op, attrs, ceil_mode):
    attrs = attrs | {"kernel_shape": [3, 2], "strides": [3, 2], "ceil_mode": ceil_mode}
    for size in (2, 9), (7, 1), (1, 1):
        x = normal(rng, 2, 19, *size)
        want = run_peer(*one_node(op, x, **attrs))[0]
        assert_close(run_op(op, x, **attrs), want)
        assert_close(run_op(op, x.astype(np.float64), **attrs), want)
    with pytest.raises(weebill.InputError, match="too small"):
        run_op(op, x, **attrs | {"strides": [2, 2]})


@pytest.mark.parametrize("shape", [(2, 1, 9, 21), (1, 1, 7, 4, 35)])
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_an_average_that_leaves_the_last_axis_of_one_channel_alone(rng, shape, count_include_pad):
    x, others = normal(rng, *shape), len(shape) - 3
    attrs = {"kernel_shape": [5] + [1] * others, "pads": ([2] + [0] * others) * 2, "strides": [2] + [1] * others}
    want = run_op("AveragePool", x.astype(np.float64), count_include_pad=count_include_pad, **attrs)
    check(want.astype(np.float32), "AveragePool", x, count_include_pad=count_include_pad, tolerance=1e-6, **attrs)
