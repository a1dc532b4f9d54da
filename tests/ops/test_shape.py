import numpy as np
import pytest

import weebill
from tests.ops.checking import DTYPES, check, ints, refuses, sample
from tests.support import build, kernels_of, node, run
from weebill.ops.shape import reshaped_view
from weebill.steps.tensor import FLOAT, Tensor


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_operator_on_each_type(rng, dtype):
    x = sample(rng, 2, 1, 3, 4, dtype=dtype)
    check(x.reshape(2, 6, 2), "Reshape", x, ints(0, -1, 2))
    check(x.reshape(6, 4), "Flatten", x, axis=-1)
    check(x[:, 0], "Squeeze", x)
    check(x[None, ..., None], "Unsqueeze", x, ints(-1, 0))
    check(x.transpose(2, 0, 3, 1), "Transpose", x, perm=[2, 0, 3, 1])
    check(np.broadcast_to(x, (2, 2, 5, 3, 4)), "Expand", x, ints(2, 1, 5, 1, 4))
    check([x, np.ones(x.shape, bool)], "Dropout", x)


def test_old_forms_and_corners(rng):
    x = sample(rng, 1, 3, 1)
    check(x[0], "Squeeze", x, axes=[0], opset=11)
    check(x[:, None], "Unsqueeze", x, axes=[1], opset=1)
    check(x, "Dropout", x, ratio=0.5, opset=10)
    check(x.reshape(1, 3), "Flatten", x, axis=0)
    check(x, "Expand", x, ints(1))
    check(np.empty((3, 0), np.float32), "Reshape", sample(rng, 0, 2), ints(3, 0), allowzero=1)
    check(np.float32(7), "Reshape", np.float32([[7]]), ints())
    check(ints(3), "Shape", x, start=-2, end=2)
    check(ints(), "Shape", x, start=5)
    check(np.int64(3), "Size", x)


def test_reshape_is_a_view_whenever_numpy_makes_one(rng):
    for _ in range(2000):
        base = np.arange(4**4, dtype=np.float32).reshape(4, 4, 4, 4)
        x = base[tuple(slice(rng.choice([1, 2, 3, 4, 4, 4])) for _ in range(4))]
        x = x.transpose(rng.permutation(4)) if rng.random() < 0.5 else x[::-1]
        shape, left = [], x.size
        while left > 1 or rng.random() < 0.3:
            shape.append(int(rng.choice([d for d in range(1, left + 1) if left % d == 0])))
            left //= shape[-1]
        want = x.reshape(shape)
        view = reshaped_view(Tensor(FLOAT, x.shape, tuple(s // 4 for s in x.strides)), tuple(shape))
        assert (view is not None) == np.shares_memory(want, base)
        if view is not None:
            np.testing.assert_array_equal(
                np.lib.stride_tricks.as_strided(x, shape, [4 * s for s in view.strides]), want
            )


def test_a_channel_shuffle_of_a_channels_last_image_is_one_copy(rng):
    nodes = [
        node("Transpose", "x", "image", perm=[0, 3, 1, 2]),
        node("Reshape", "image groups", "split"),
        node("Transpose", "split", "mixed", perm=[0, 2, 1, 3, 4]),
        node("Reshape", "mixed whole", "shuffled"),
        node("Transpose", "shuffled", "y", perm=[0, 2, 3, 1]),
    ]
    feed = {"x": sample(rng, 2, 4, 5, 6)}
    model = build(nodes, feed, "y", {"groups": ints(2, 2, 3, 4, 5), "whole": ints(2, 6, 4, 5)})
    np.testing.assert_array_equal(run(model, feed)[0], feed["x"][..., [0, 3, 1, 4, 2, 5]])
    assert len(kernels_of(model, feed)) == 1


def test_errors(rng):
    x = sample(rng, 2, 3)
    refuses("cannot reshape 2x3 to 4x-1", "Reshape", x, ints(4, -1))
    refuses("impossible", "Reshape", x, ints(-1, -1))
    refuses("impossible", "Reshape", x, ints(2**62, 2**62, 6))
    refuses("copies a size", "Reshape", x, ints(2, 3, 0))
    refuses("list of integers", "Reshape", x, np.float32([6]))
    refuses("limit is 32", "Reshape", x, ints(6, *[1] * 40), error=weebill.UnsupportedError)
    refuses("not of size 1", "Squeeze", x, ints(0))
    refuses("twice", "Unsqueeze", x, ints(0, -4))
    refuses("out of range", "Flatten", x, axis=3)
    refuses("not an order", "Transpose", x, perm=[0, 0])
    refuses("cannot expand", "Expand", x, ints(2, 4))
    refuses("training", "Dropout", x, np.float32(0.5), np.True_, error=weebill.UnsupportedError)
