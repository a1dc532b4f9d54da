"""What `run` shows of a classifier, a segmenter and a detector."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import build, need, node
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes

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


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "2 bird\n0 cat\n1 big dog\n"),
        ("l.txt", "\ufeff2: bird\r\n\r\n0: cat\r\n1:\tbig dog"),
        ("l.txt", "{2: 'bird',\n 0: 'cat',\n 1: 'big dog'}"),
        ("l.txt", '["cat", "big dog", "bird"]'),
        ("l.csv", 'index,mid,display_name\n2,/m/0,bird\n0,/m/1,cat\n1,/m/2,"big dog"\n,,\n'),
        ("l.txt", "bird 2\ncat\t0\nbig dog 1\n"),
        ("l.csv", "bird,2\ncat,0\nbig dog,1\n"),
        ("l.csv", "2;bird\n0;cat\n1;big dog\n"),
        ("l.json", '{"2": "bird", "0": "cat", "1": "big dog"}'),
        ("l.json", '{"bird": 2, "cat": 0, "big dog": 1}'),
        ("l.json", '{"2": ["n02", "bird"], "0": ["n00", "cat"], "1": ["n01", "big dog"]}'),
        ("l.json", '[{"id": 2, "name": "bird"}, {"id": 0, "name": "cat"}, {"id": 1, "name": "big dog"}]'),
        ("l.yaml", "nc: 3\nnames:\n  2: bird # last\n\n  0: 'cat'\n  1: big dog\ndownload: none\n"),
        ("l.yaml", "nc: 3\nnames: ['cat', \"big dog\",\n  bird]  # class names\n"),
        ("l.yml", "names:\n- cat\n- big dog\n- bird\nnc: 3\n"),
        ("l.yml", "names: {2: bird, 0: cat, 1: big dog}"),
    ],
)
def test_labels_go_by_their_ids(weebill, name, text):
    identity(np.float32([[0.5, 0.3, 0.2]]))
    Path(name).write_text(text, "utf-8")
    assert rows(weebill.ok(f"run same.onnx -i x.npy --labels {name}")) == ["0 cat 0.5", "1 big dog 0.3", "2 bird 0.2"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.txt", "1 cat\n2 dog\n3 bird", 'the ids 1 to 3, but "y" has 3, counted from 0'),
        ("l.txt", "0 cat\n2 dog\n2 bird", "the id 2 comes twice"),
        ("l.txt", "\n", "no labels"),
        ("l.json", '["cat",', "not valid JSON"),
        ("l.json", '{"model_type": "vit"}', "'model_type' is no whole number"),
        ("l.yaml", "nc: 3\ntrain: a\nval: b", "the key `names`"),
    ],
)
def test_a_refusal_of_labels_names_its_cause(weebill, name, text, cause):
    identity(np.float32([[0.5, 0.3, 0.2]]))
    Path(name).write_text(text)
    assert cause in weebill.refuses(f"run same.onnx -i x.npy --labels {name}")


@pytest.mark.parametrize(
    ("names", "best"), [("{1: 'dog', 0: 'cat'}", "1 dog 0.75"), ("['cat']", "1 0.75"), ("the authors", "1 0.75")]
)
def test_names_in_the_metadata_are_used_if_they_fit(weebill, names, best):
    identity(np.float32([[0.25, 0.75]]))
    file = read_model("same.onnx")
    file.graph.metadata["names"] = names
    Path("same.onnx").write_bytes(model_bytes(file))
    assert rows(weebill.ok("run same.onnx -i x.npy --top 1")) == [best]


def test_labels_may_end_in_a_number(weebill):
    identity(np.float32([[0.25, 0.75]]))
    Path("l.txt").write_text("Grade 1\nGrade 0")
    assert rows(weebill.ok("run same.onnx -i x.npy --labels l.txt --top 1")) == ["1 Grade 0 0.75"]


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
