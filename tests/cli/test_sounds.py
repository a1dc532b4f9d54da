"""`--input` of a WAV file."""

import struct
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_close, build, node

STEREO = np.float32([[0.5, -0.25, 0, -1, 0.75], [0, 0.25, 0.5, -1, 0.25]])


def save(width, rate=16_000):
    integers = (STEREO.T * 2.0**31).astype("<i4", order="C").view(np.uint8).reshape(-1, 4)[:, 4 - width :]
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, width, rate, 0, "NONE", ""))
        file.writeframes((integers ^ 128 if width == 1 else integers).tobytes())


def echo(dtype, shape, **more):
    Path("m.onnx").write_bytes(build([node("Identity", "x", "y")], {"x": (dtype, shape), **more}, ["y", *more]))


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "shape", "want"),
    [
        (np.float32, ("batch", "samples"), STEREO.mean(0)[None]),
        (np.float32, (1, 5, 1), STEREO.mean(0)[None, :, None]),
        (np.float32, ("batch", 2, "samples"), STEREO[None]),
        (np.int16, ("samples", 2), STEREO.T * 32768),
    ],
)
def test_a_sound_takes_the_axes_and_the_type_of_its_input(weebill, width, dtype, shape, want):
    save(width)
    echo(dtype, shape)
    assert "16,000 samples a second" in weebill.ok("run m.onnx -i a.wav -o y.npy")
    assert_close(np.load("y.npy"), want)


def test_floats_with_an_extensible_header_a_tag_and_no_size(weebill):
    header = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 2, 8000, 64_000, 8, 32, 22, 32, 3, 3)
    chunks = b"fmt (\0\0\0" + header + b"LIST\3\0\0\0abc\0" + b"data\xff\xff\xff\xff" + STEREO.T.tobytes()
    Path("a.wav").write_bytes(b"RIFF\xff\xff\xff\xffWAVE" + chunks)
    echo(np.float32, (2, None), sr=(np.int64, ()))
    weebill.ok("run m.onnx -i x=a.wav -o y.npz")
    np.testing.assert_equal(dict(np.load("y.npz")), {"y": STEREO, "sr": 8000})
    assert "has 8,000 samples a second" in weebill.refuses("run m.onnx -i x=a.wav -i sr=16000")


def test_what_does_not_fit_or_is_damaged_is_refused(weebill):
    save(2)
    for shape in (1, 80, "frames"), (1, 512):
        echo(np.float32, shape)
        assert "5 samples in 2 channels" in weebill.refuses("run m.onnx -i a.wav")
    whole = Path("a.wav").read_bytes()
    for damaged, cause in (
        (whole[:-3], "truncated"),
        (whole[:36], "no sound"),
        (whole[:20] + b"\2" + whole[21:], "encoding"),
    ):
        Path("a.wav").write_bytes(damaged)
        assert cause in weebill.refuses("run m.onnx -i a.wav")
