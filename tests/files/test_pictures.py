import io

import numpy as np
import pytest

from tests.support import need
from weebill import InputError
from weebill.files.pictures import PictureOptions, from_output, to_input
from weebill.graph import ValueInfo

Image = need("PIL.Image")

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
GREY = RGB[..., 0].copy()


def read(picture, shape=(1, 3, None, None), dtype=np.float32, kind="PNG", saving=None, **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(file, kind, **saving or {})
    file.seek(0)
    return to_input(file, ValueInfo("x", np.dtype(dtype), shape), PictureOptions(**options))


def assert_shows(x, pixels):
    expected = np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)).transpose(2, 0, 1)[None] / 255
    assert (x.dtype, x.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(x, expected, atol=1e-6)


def test_colour_grey_and_black_and_white():
    assert_shows(read(RGB), RGB)
    assert_shows(read(GREY), GREY)
    assert_shows(read(GREY > 100), (GREY > 100) * 255)


def test_palette_with_a_transparent_entry():
    palette = Image.frombytes("P", (7, 5), bytes(range(35)))
    palette.putpalette(RGB.tobytes())
    assert_shows(read(palette), RGB)
    expected = RGB.copy()
    expected[0, 2] = 255
    assert_shows(read(palette, saving={"transparency": 2}), expected)


@pytest.mark.parametrize("colour", [RGB, GREY[..., None]])
def test_transparency_is_shown_on_white(colour):
    alpha = np.where(GREY > 128, 255, 0).astype(np.uint8)[..., None]
    assert_shows(read(np.concatenate([colour, alpha], 2)), np.where(alpha, colour, 255))


def test_four_channels_keep_the_alpha():
    rgba = np.dstack([RGB, GREY])
    assert np.array_equal(read(rgba, (None, None, 4), np.uint8), rgba)


@pytest.mark.parametrize(("kind", "order"), [("PNG", "<"), ("TIFF", "<"), ("TIFF", ">")])
def test_16_bits_keep_their_precision(kind, order):
    deep = np.random.default_rng(1).integers(0, 65536, (5, 7)).astype(f"{order}u2")
    assert_shows(read(deep, kind=kind), deep / 257)
    assert abs(read(deep, kind=kind, size=(14, 10)).mean() - deep.mean() / 65535) < 0.02


def test_16_bits_with_a_transparent_level():
    deep = np.array([[0, 1000, 1001], [1000, 30000, 65535]], np.uint16)
    clear = {"transparency": 1000}
    assert_shows(read(deep, saving=clear), np.where(deep == 1000, 255, deep / 257))
    with_alpha = read(deep, (1, 4, None, None), saving=clear)[0]
    np.testing.assert_array_equal(with_alpha[3], deep != 1000)
    np.testing.assert_allclose(with_alpha[0], deep / 65535, atol=1 / 510)


def test_a_transparent_colour():
    x = read(np.uint8([[[1, 2, 3], [1, 2, 4]]]), saving={"transparency": (1, 2, 3)})
    assert_shows(x, np.array([[[255] * 3, [1, 2, 4]]]))


def test_float_pixels_are_from_0_to_1():
    assert_shows(read(GREY.astype(np.float32) / 255, kind="TIFF"), GREY)
    with pytest.raises(InputError, match="from 0 to 1"):
        read(GREY.astype(np.float32), kind="TIFF")


def test_cmyk():
    assert_shows(read(Image.fromarray(RGB).convert("CMYK"), kind="TIFF"), RGB)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_shows(read(np.rot90(RGB, turns).copy(), saving={"exif": exif}), RGB)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        (None, (1, 3, 5, 7)),
        (("n", "c", "h", "w"), (1, 3, 5, 7)),
        ((1, "h", "w", 3), (1, 5, 7, 3)),
        ((1, 5, 7, 1), (1, 5, 7, 1)),
        ((None, 1, None, None), (1, 1, 5, 7)),
        ((3, None, None), (3, 5, 7)),
        ((None, None, 3), (5, 7, 3)),
        ((None, None), (5, 7)),
    ],
)
def test_the_layout_follows_the_model(declared, shape):
    assert read(RGB, declared).shape == shape


def test_mean_and_std_are_in_the_models_channel_order():
    x = read(RGB, (1, None, None, 3), mean=(0.1, 0.2, 0.3), std=(0.5,), bgr=True)
    np.testing.assert_allclose(x[0], (RGB[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": (1, 3, 32, 48)}, "7x5.*--size 48x32"),
        ({"shape": (1, 3, 32, None), "size": (9, 9)}, "--size 9x32"),
        ({"shape": (1, 8, 9, 9)}, "1x8x9x9"),
        ({"size": (99999, 99999)}, "limit"),
        ({"mean": (1, 2)}, "2 numbers"),
        ({"std": (0,)}, "zero"),
        ({"dtype": np.uint8, "mean": (0.5,)}, "need a float input"),
        ({"dtype": np.int8}, "int8"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        read(RGB, **settings)


def test_outputs_as_pictures():
    planes = RGB.transpose(2, 0, 1)[None]
    for y in (planes, planes / 255, RGB[None], RGB / np.float32(255)):
        assert np.array_equal(from_output(y), RGB)
    assert np.array_equal(from_output(planes, bgr=True), RGB[..., ::-1])
    assert np.asarray(from_output(np.array([[[[0.2, 0.4, 1.1]]]]))).tolist() == [[51, 102, 255]]
    assert np.asarray(from_output(np.array([[-4, -2, 6]]))).tolist() == [[0, 51, 255]]
    assert np.asarray(from_output(np.array([[True, False]]))).tolist() == [[255, 0]]


@pytest.mark.parametrize("y", [np.zeros(5), np.zeros((2, 1, 5, 5)), np.zeros((1, 7, 5, 5)), np.full((2, 2), np.nan)])
def test_outputs_that_are_no_picture(y):
    with pytest.raises(InputError, match=r"save it as \.npy"):
        from_output(y)
