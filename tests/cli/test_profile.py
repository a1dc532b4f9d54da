import json
from itertools import pairwise
from pathlib import Path

import pytest

from tests.passes.test_int8_tensors import Int8Net
from tests.support import build, need, normal
from tools.models.catalog import DETECTOR
from weebill.onnx.reader import read_model


def test_steps_operators_and_trace(weebill):
    figures = json.loads(weebill.ok("profile --shape 1x3x64x64 --runs 3 --json --trace t.json", DETECTOR))
    steps, operators = figures["steps"], figures["operators"]
    convolutions = [step for step in steps if step["operator"] == "Conv"]
    nodes, named = read_model(DETECTOR).graph.nodes, {name for step in steps for name in step["node"].split(", ")}
    assert {node.name for node in nodes if node.op == "Conv"} <= named <= {"output", *(node.name for node in nodes)}
    assert any(step["gflops"] for step in convolutions)
    assert all(step["kernel"] for step in steps)
    assert (steps[-1]["type"], steps[-1]["shape"]) == ("float32", [1, 1, 64, 64])
    assert sum(step["share"] for step in steps) == pytest.approx(1)
    assert sum(row["ms"] for row in operators) == pytest.approx(figures["total_ms"])
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert len(events) == len(steps)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in pairwise(events))


def test_a_quantized_step_has_its_own_type(weebill, rng):
    net = Int8Net(rng)
    shared = net.pointwise(net.int8("x"), 8, 4)
    outputs = [net.layer(shared, (5, 8, 1, 1)) for _ in range(2)]
    Path("int8.onnx").write_bytes(build(net.nodes, {"x": normal(rng, 1, 4, 6, 6)}, outputs, net.constants))
    steps = json.loads(weebill.ok("profile int8.onnx --shape 1x4x6x6 --runs 1 --json"))["steps"]
    assert [(step["type"], step["shape"][1]) for step in steps] == [("qint8", 8), ("float32", 5), ("float32", 5)]


def test_the_tables(weebill):
    steps, operators, total = weebill.ok("profile two.onnx --shape 4x4 --runs 2 --top 1").split("\n\n")
    assert len(steps.splitlines()) == 2
    assert steps.split()[3:5] == ["type", "shape"]
    assert {"int64", "4x4"} <= set(steps.split())
    assert "Add" in operators
    assert "2 runs on a 4x4, b 4x4" in total


def test_planning_is_apart_from_the_steps(weebill):
    steady = json.loads(weebill.ok("profile one.onnx --shape 1x3x4x4 --runs 3 --json"))
    varying = json.loads(weebill.ok("profile one.onnx --shape 1x3x4:9x4 --json --trace t.json"))
    assert steady["planning_ms"] == 0 < varying["planning_ms"] and varying["runs"] == 5
    assert [step["kernel"] for step in varying["steps"]] == [step["kernel"] for step in steady["steps"]]
    assert json.loads(Path("t.json").read_text())["traceEvents"][0]["cat"] == "Plan"


def test_a_dynamo_export_shows_its_modules(weebill):
    onnx = need("onnx")
    model = onnx.load("one.onnx")
    scopes = ["['', 'blocks.0', 'blocks.0.act', 'exp']", "['', 'neg']"]
    for each, scope in zip(model.graph.node, scopes, strict=True):
        each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scope)
    model.graph.node[1].op_type = "Softmax"
    onnx.save(model, "dynamo.onnx")
    line = "--shape 1x3x4x4 --runs 1"
    steps = json.loads(weebill.ok(f"profile dynamo.onnx {line} --json --trace t.json"))["steps"]
    assert (steps[0]["node"], steps[0]["module"], steps[-1]["module"]) == ("first/exp", "blocks.0.act", "")
    assert json.loads(Path("t.json").read_text())["traceEvents"][0]["name"] == "blocks.0.act"
    assert {"module", "blocks.0.act"} <= set(weebill.ok(f"profile dynamo.onnx {line}").split())
    assert "module" not in weebill.ok(f"profile one.onnx {line}")
