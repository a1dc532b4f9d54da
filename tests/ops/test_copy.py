import numpy as np
import pytest

from tests.support import guarded
from weebill._kernels.copy import Copy
from weebill._kernels.stream import Stream


def copy(source, destination):
    stream = Stream(2)
    strides = [tuple(stride // source.itemsize for stride in x.strides) for x in (destination, source)]
    stream.execute(Copy(stream.isa, source.itemsize, source.shape, *strides), destination, source)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
def test_any_two_layouts(isa, rng, dtype):
    for _ in range(40):
        shape = tuple(rng.choice([1, 2, 3, 7, 16, 17, 33], rng.integers(0, 4)))
        source = guarded(rng.integers(0, 127, shape).astype(dtype))
        source = source[(*[slice(None, None, rng.choice([1, 1, -1, 2])) for _ in shape], ...)]
        source = source.transpose(rng.permutation(len(shape)))
        source = np.broadcast_to(source, (rng.choice([1, 3]), *source.shape))
        order = rng.permutation(source.ndim)
        whole = guarded(np.full([source.shape[axis] + (axis == order[-1]) for axis in order], 127, dtype))
        destination = whole[..., 1:].transpose(np.argsort(order))
        copy(source, destination)
        np.testing.assert_array_equal(destination, source)
        assert (whole[..., 0] == 127).all()


def test_a_transposition_that_is_shared_out_keeps_every_bit(isa, rng):
    source = guarded(rng.integers(0, 1 << 32, (3, 301, 517), dtype=np.uint32)).transpose(0, 2, 1)
    destination = guarded(np.zeros(source.shape, np.uint32))
    for _ in range(3):
        copy(source, destination)
    np.testing.assert_array_equal(destination, source)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_short_rows_that_are_shared_out(isa, rng, dtype):
    source = guarded(rng.integers(0, 256, (2, 30_000, 3), dtype))[..., ::-1]
    destination = guarded(np.zeros(source.shape, dtype))
    copy(source, destination)
    np.testing.assert_array_equal(destination, source)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_pixels_to_planes_and_back(isa, rng, dtype, channels):
    for count in 15, 16, 63, 64, 65, 257, 20_000:
        pixels = guarded(rng.integers(0, 256, (count, channels)).astype(dtype))
        planes, again = guarded(np.zeros((channels, count), dtype)), guarded(np.zeros_like(pixels))
        copy(pixels.T, planes)
        copy(planes.T, again)
        np.testing.assert_array_equal(planes, pixels.T)
        np.testing.assert_array_equal(again, pixels)
