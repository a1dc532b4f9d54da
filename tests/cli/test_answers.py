"""What `run` shows of a classifier, a segmenter and a detector."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import build, need, node

NAMES = ["wren", "weebill", "emu", "galah", "noisy miner", "owl"]


def identity(x):
    np.save("x.npy", x)
    Path("same.onnx").write_bytes(build([node("Identity", "x", "y")], {"x": x}, "y"))
    Path("names.txt").write_text("\n".join(NAMES) + "\n")


def rows(out):
    return [" ".join(line.split()) for line in out.splitlines() if line.startswith("  ")]


@pytest.mark.parametrize("shape", [(6,), (1, 6), (1, 6, 1, 1)])
def test_top_classes(weebill, shape):
    identity(np.log(np.float32([1, 60, 2, 3, 30, 4])).reshape(shape))
    assert rows(weebill.ok("run same.onnx -i x.npy --top 2")) == ["1 4.094 60.0%", "4 3.401 30.0%"]
    Path("config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}))
    for labels in ("names.txt", "config.json"):
        shown = rows(weebill.ok(f"run same.onnx -i x.npy --labels {labels}"))
        assert (len(shown), shown[1]) == (5, "4 noisy miner 3.401 30.0%")


def test_probabilities_of_a_batch_are_shown_as_they_are(weebill):
    identity(np.float32([[0.25, 0.75], [0.5, 0.5]]))
    assert rows(weebill.ok("run same.onnx -i x.npy --top 1")) == ["1 0.75", "0 0.5"]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 7), "--labels names.txt", 'gives 6 classes, but "y" has 7'),
        ((1, 6), "--labels none.txt", "none.txt"),
        ((1, 6), "--labels x.npy", "expected a label on each line"),
        ((1, 2, 3, 4), "--top 1", "one score for each class"),
        ((2, 2, 3, 4), "--class-map -o y.png", "one image of class numbers"),
    ],
)
def test_what_holds_no_such_answer_is_refused(weebill, shape, options, message):
    need("PIL")
    identity(np.ones(shape, np.float32))
    assert message in weebill.refuses(f"run same.onnx -i x.npy {options}")


CLASSES = np.repeat([0, 0, 1, 2], 25).reshape(10, 10)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (CLASSES[None], ""),
        (CLASSES[None, None].astype(np.uint8), "--class-map"),
        (np.eye(6, dtype=np.float32)[CLASSES][None], ""),
        (np.eye(21, dtype=np.float32)[CLASSES].transpose(2, 0, 1)[None], ""),
        (np.eye(3, dtype=np.float32)[CLASSES].transpose(2, 0, 1)[None], "--class-map"),
    ],
)
def test_a_class_map_becomes_a_coloured_picture(weebill, x, options):
    image = need("PIL.Image")
    identity(x)
    legend = [row.split() for row in rows(weebill.ok(f"run same.onnx -i x.npy -o y.png --labels names.txt {options}"))]
    assert [(row[1], row[3]) for row in legend] == [("wren", "50.0%"), ("weebill", "25.0%"), ("emu", "25.0%")]
    colours = np.array([list(bytes.fromhex(row[2][1:])) for row in legend])
    assert np.ptp(colours[1:], axis=1).min() > 100
    with image.open("y.png") as picture:
        np.testing.assert_array_equal(picture, colours[CLASSES])


@pytest.mark.parametrize(("shape", "options"), [((1, 3, 8, 8), ""), ((1, 3, "h", "w"), "--size 8x8")])
def test_a_letterbox_keeps_the_proportions(weebill, shape, options):
    need("PIL.Image").new("RGB", (40, 20), (255, 0, 0)).save("wide.png")
    Path("same.onnx").write_bytes(build([node("Identity", "x", "y")], {"x": (np.uint8, shape)}, "y"))
    assert "(x - 0, y - 2) * 5 in wide.png" in weebill.ok(f"run same.onnx -i wide.png --letterbox {options} -o y.npy")
    assert np.load("y.npy")[0, 0, :, 3].tolist() == [114, 114, 255, 255, 255, 255, 114, 114]
    assert "needs --size" in weebill.refuses("run one.onnx -i wide.png --letterbox")
