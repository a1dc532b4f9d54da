import json
import os

import numpy as np
import pytest

from tests.quantizer.models import float_model, operators
from tests.support import need, node, normal


@pytest.fixture
def quantize(weebill, rng):
    """The command, beside conv.onnx and a folder of four samples."""
    nodes = [node("Conv", "x v", "t"), node("Relu", "t", "u"), node("Conv", "u w", "y")]
    with open("conv.onnx", "wb") as file:
        file.write(
            float_model(nodes, (1, 3, "h", "w"), {"v": normal(rng, 32, 3, 3, 3), "w": normal(rng, 32, 32, 3, 3)})
        )
    os.mkdir("samples")
    for index in range(4):
        np.save(f"samples/{index}.npy", rng.random((1, 3, 20, 20 + index), np.float32))
    return weebill


def test_it_shows_progress_and_a_report(quantize):
    status, out, err = quantize("quantize conv.onnx --calibration samples --output q.onnx")
    assert status == 0
    assert "calibrating: 3/3" in err
    assert [line.split()[0] for line in out.splitlines()[1:4]] == ["size", "time", "error"]
    assert "at most 0.03, relative" in out
    assert operators("q.onnx")["QuantizeLinear"] >= 1


@pytest.mark.parametrize(
    ("flags", "form"),
    [("--weights-only", "int8 weights"), ("--weights-only --bits 4", "int4 weights"), ("--dynamic", "int8 weights")],
)
def test_modes_without_samples(flags, form, quantize):
    status, out, _ = quantize(f"quantize conv.onnx -o q.onnx --json {flags}")
    report = json.loads(out)
    assert (status, report["layers"][1]["form"], report["error"]) == (0, form, None)
    assert report["size_after"] == os.path.getsize("q.onnx")


def test_pictures_are_read_as_run_reads_them(quantize, rng):
    image = need("PIL.Image")
    os.mkdir("pictures")
    for index in range(4):
        pixels = rng.integers(0, 256, (20, 20 + index, 3), np.uint8)
        image.fromarray(pixels).save(f"pictures/{index}.png")
        np.save(f"samples/{index}.npy", (pixels[..., ::-1].transpose(2, 0, 1)[None] / 255 - 0.5) / 0.25)
    errors = [
        json.loads(quantize(f"quantize conv.onnx -o q.onnx --json --calibration {source}").out)["error"]
        for source in ("samples", "pictures --mean 0.5 --std 0.25 --bgr", "pictures")
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.02) != errors[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("conv.onnx -o q.onnx", "--calibration FOLDER"),
        ("conv.onnx -o conv.onnx --dynamic", "conv.onnx: the output would replace the input"),
        ("conv.onnx -o q.onnx --calibration empty", "empty: the folder has no samples"),
        ("conv.onnx -o q.onnx --dynamic --weights-only", "not allowed with"),
        ("conv.onnx -o q.onnx --calibration samples --max-error much", "expected a number"),
        ("absent.onnx -o q.onnx --dynamic", "absent.onnx"),
    ],
)
def test_refusals(line, message, quantize):
    os.mkdir("empty")
    assert message in quantize.refuses(f"quantize {line}")
    assert not os.path.exists("q.onnx")
