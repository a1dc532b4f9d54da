"""The commands on models with strings, sequences, maps and optionals."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import build, need, node
from weebill.dtypes import STRING, container_type
from weebill.graph import Graph, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

FLOAT, INT64 = np.dtype(np.float32), np.dtype(np.int64)
SEQUENCE = container_type("seq", FLOAT)


def write(nodes, inputs, outputs, constants=None):
    infos = [[ValueInfo(*each) for each in side] for side in (inputs, outputs)]
    Path("m.onnx").write_bytes(model_bytes(ModelFile(Graph(nodes, *infos, constants), {"": 21, "ai.onnx.ml": 3})))


@pytest.fixture
def classifier():
    """Gives a label as a string, and a list of maps from labels to scores."""
    labels = ["wren", "emu"]
    scoring = {"classlabels_strings": labels, "coefficients": [1.0, 0.0, 0.0, 1.0], "intercepts": [0.0, 0.0]}
    nodes = [node("ai.onnx.ml.LinearClassifier", "x", "label scores", **scoring)]
    nodes.append(node("ai.onnx.ml.ZipMap", "scores", "maps", classlabels_strings=labels))
    maps = container_type("seq", container_type("map", STRING, FLOAT))
    write(nodes, [("x", FLOAT, ("n", 2))], [("label", STRING, ("n",)), ("maps", maps, None)])


def test_labels_and_maps_are_shown_and_saved(weebill, classifier):
    out = weebill.ok("run m.onnx -i x=[[0.25,0.75],[1,0]] -o all.npz -o label=label.npy --top 1")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {'label string 2 "emu" "wren"', "0 emu 0.75"} <= set(lines)
    saved = {name: y.tolist() for name, y in np.load("all.npz").items()}
    assert saved == {"label": ["emu", "wren"], "maps": [[0.75, 0.25], [0, 1]], "maps.keys": ["emu", "wren"]}
    assert np.load("label.npy").tolist() == saved["label"]


@pytest.mark.parametrize("name", ["label", "maps", "maps.keys"])
def test_labels_and_maps_are_checked(weebill, classifier, name):
    need("onnxruntime")
    weebill.ok("check m.onnx --shape 3x2 --save all.npz")
    weebill.ok("check m.onnx --reference all.npz")
    saved = dict(np.load("all.npz"))
    np.savez("bad.npz", **saved | {name: saved[name] * 1.1 if name == "maps" else np.char.add(saved[name], "s")})
    status, out, _ = weebill("check m.onnx --reference bad.npz")
    assert status == 1
    assert f'bad.npz: "{name.removesuffix(".keys")}"' in out


@pytest.mark.parametrize("command", ["inspect", "profile --runs 1", "bench --runs 1"])
@pytest.mark.parametrize(
    ("op", "source", "result", "given"),
    [
        ("Identity", (STRING, (1,)), (STRING, (1,)), ""),
        ("SequenceLength", (SEQUENCE, None), (INT64, ()), "-i x=[[1],[2,3]]"),
        ("OptionalHasElement", (container_type("optional", FLOAT), (2,)), (np.dtype(bool), ()), ""),
    ],
)
def test_the_other_commands_cope(weebill, command, op, source, result, given):
    write([node(op, "x", "y")], [("x", *source)], [("y", *result)])
    weebill.ok(f"{command} m.onnx {given}")


def test_a_sequence_goes_through_files(weebill):
    need("onnxruntime")
    write(
        [node("SequenceInsert", "x c", "y")], [("x", SEQUENCE, None)], [("y", SEQUENCE, None)], {"c": np.float32([9])}
    )
    np.savez("in.npz", **{"x[0]": np.float32([1]), "x[1]": np.float32([2, 3])})
    for given in ("in.npz", "x=in.npz", "x=[[1],[2,3]]"):
        weebill.ok(f"run m.onnx -i {given} -o y.npz")
        assert {name: y.tolist() for name, y in np.load("y.npz").items()} == {"y[0]": [1], "y[1]": [2, 3], "y[2]": [9]}
        weebill.ok(f"check m.onnx -i {given}")
    status, out, _ = weebill("check m.onnx -i x=[[1]] --reference y.npz")
    assert (status, "is a list of 2, not a list of 3" in out) == (1, True)
    assert "write it to a .npz" in weebill.refuses("run m.onnx -i in.npz -o y.npy")
    assert "give it with --input" in weebill.refuses("profile m.onnx")


def test_strings_and_maps_on_the_command_line(weebill):
    Path("m.onnx").write_bytes(build([node("Identity", "x", "y")], {"x": (STRING, ("n", 1))}, "y"))
    assert '1x1  "emu"' in weebill.ok("run m.onnx -i x=emu")
    assert '2x1  "a" "b"' in weebill.ok('run m.onnx -i x=[["a"],["b"]]')
    vectorizer = node("ai.onnx.ml.DictVectorizer", "x", "y", int64_vocabulary=[4, 7])
    write([vectorizer], [("x", container_type("map", INT64, FLOAT), None)], [("y", FLOAT, (1, 2))])
    assert "1x2  0 2.5" in weebill.ok('run m.onnx -i x={"7":2.5}')
