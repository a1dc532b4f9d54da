import numpy as np
import pytest

import weebill
from tests.support import guarded, need

MEAN, STD = (0.485, 0.456, 0.406, 0.5), (0.229, 0.224, 0.225, 0.5)


def frame_of(rng, *shape):
    return guarded(rng.integers(0, 256, shape, np.uint8))


def resized(frame, width, height):
    """Bilinear interpolation of HxWxC in float64, between the centres of pixels."""
    pixels = frame.astype(np.float64)
    for axis, size in enumerate((height, width)):
        length = pixels.shape[axis]
        places = (np.arange(size) + 0.5) * length / size - 0.5
        weights = np.stack([np.interp(places, np.arange(length), column) for column in np.eye(length)], 1)
        pixels = np.moveaxis(np.tensordot(weights, pixels, (1, axis)), 0, axis)
    return pixels


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("channels_last", [False, True])
def test_against_interpolation(rng, isa, channels, channels_last):
    for source, size in [((37, 53), (20, 17)), ((5, 7), (300, 33)), ((1, 1), (1, 1)), ((16, 900), (401, 16))]:
        frame = frame_of(rng, *source, channels)
        options = {"mean": MEAN[:channels], "std": STD[:channels], "channels_last": channels_last}
        x, scale, offset = weebill.prepare_image(frame, size, threads=2, **options)
        want = (resized(frame, *size) / 255 - MEAN[:channels]) / STD[:channels]
        assert x.dtype == np.float32 and x.flags.c_contiguous
        np.testing.assert_allclose(x, (want if channels_last else want.transpose(2, 0, 1))[None], atol=1e-5)
        assert (tuple(scale), offset) == ((size[0] / source[1], size[1] / source[0]), (0, 0))


@pytest.mark.parametrize(("source", "offset"), [((72, 128), (0, 14)), ((128, 70), (14, 0)), ((32, 32), (0, 0))])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_letterbox_and_the_way_back(rng, source, offset, channels_last):
    frame, options = frame_of(rng, *source, 3), {"letterbox": True, "swap_rb": True, "channels_last": channels_last}
    x, scale, found = weebill.prepare_image(frame, (64, 64), mean=MEAN[:3], **options)
    (left, top), (width, height) = offset, np.rint(scale * source[::-1]).astype(int)
    want = np.full((64, 64, 3), 114.0)
    want[top : top + height, left : left + width] = resized(frame[..., ::-1], width, height)
    np.testing.assert_allclose(x[0] if channels_last else x[0].transpose(1, 2, 0), want / 255 - MEAN[:3], atol=1e-6)
    assert found == offset and max(width, height) == 64
    np.testing.assert_allclose((np.array([left + width, top + height]) - found) / scale, source[::-1])


def test_any_strides_grey_and_batches(rng, isa):
    whole = frame_of(rng, 40, 50, 4)
    planar = frame_of(rng, 3, 40, 50).transpose(1, 2, 0)
    views = [whole[3:30, 5:44, :3], whole[::-1, ::-1], whole[..., 2::-1], whole[::3, ::7], np.rot90(whole), planar]
    for view in [*views, whole[..., 1], np.broadcast_to(whole[:1, :1], (9, 9, 4))]:
        want = resized(np.atleast_3d(view), 33, 21).transpose(2, 0, 1)[None] / 255
        np.testing.assert_allclose(weebill.prepare_image(view, (33, 21))[0], want, atol=1e-6)
    batch, out = frame_of(rng, 3, 20, 30, 3), np.empty((3, 3, 16, 16), np.float32)
    assert weebill.prepare_image(batch, (16, 16), letterbox=True, out=out)[0] is out
    np.testing.assert_array_equal(out[2:], weebill.prepare_image(batch[2], (16, 16), letterbox=True)[0])


def test_it_is_within_one_level_of_opencv(rng):
    cv2, frame = need("cv2"), frame_of(rng, 90, 160, 3)
    for size in (64, 36), (80, 45), (333, 200):
        want = cv2.dnn.blobFromImage(cv2.resize(frame, size), 1 / 255, swapRB=True)
        np.testing.assert_allclose(weebill.prepare_image(frame, size, swap_rb=True)[0], want, atol=1 / 255)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": np.zeros((4, 4, 3))}, "must be uint8"),
        ({"frame": np.zeros((3, 8, 8), np.uint8)}, "1 to 4 channels, but is 3x8x8"),
        ({"frame": np.zeros((0, 8, 3), np.uint8)}, "with pixels"),
        ({"size": 8}, "a width and a height"),
        ({"size": (8, (8, 3))}, "the height must be a whole number"),
        ({"size": (8, 0)}, "positive"),
        ({"size": (8, 1.5)}, "the height must be a whole number"),
        ({"mean": (1, 2)}, "mean has 2 numbers"),
        ({"std": (1, 0, 1)}, "must not be zero"),
        ({"std": np.nan}, "finite"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(weebill.InputError, match=message):
        weebill.prepare_image(**{"frame": np.zeros((4, 4, 3), np.uint8), "size": (8, 8)} | arguments)
