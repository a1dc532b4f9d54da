import json
from pathlib import Path

import numpy as np

import weebill as runtime
from tests.support import build, node
from tools.models.catalog import DETECTOR


def test_inputs_outputs_and_operators(weebill):
    lines = [line.split() for line in weebill.ok("inspect one.onnx").splitlines()]
    assert ["x", "float32", *"n x 3 x h x w".split()] in lines  # noqa: SIM905
    assert ["Exp", "1"] in lines
    facts = json.loads(weebill.ok("inspect two.onnx --json"))
    assert facts["inputs"][1] == {"name": "b", "dtype": "int64", "shape": ["batch", "length"]}
    assert [output["name"] for output in facts["outputs"]] == ["sum", "product"]


def test_all_that_is_unsupported_is_listed_at_once(weebill):
    nodes = [node("acme.Warp", "x", "a"), node("Frobnicate", "a", "b"), node("Relu", "b", "y", colour=1)]
    Path("odd.onnx").write_bytes(build(nodes, {"x": (np.float32, (2,))}, "y"))
    status, out, err = weebill("inspect odd.onnx")
    assert status == 1
    for listing in (out.partition("unsupported")[2], err):
        assert all(word in listing for word in ("acme.Warp", "Frobnicate", "colour"))


def test_memory_is_predicted(weebill):
    memory = json.loads(weebill.ok("inspect --shape 1x3x64x96 --threads 1 --json", DETECTOR))["memory_bytes"]
    model = runtime.load(DETECTOR, threads=1)
    y = model.run({"x": np.zeros((1, 3, 64, 96), np.float32)})["text"]
    assert (memory["arena"], memory["outputs"]) == (model.stats().arena_bytes, y.nbytes)
    assert memory["total"] > memory["arena"] + 250_000
    assert "total" in weebill.ok("inspect --shape x=1,3,64,96", DETECTOR)
