import json
from pathlib import Path

import numpy as np
import pytest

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


def test_a_decoders_cache_is_folded(weebill):
    past = {f"past.{layer}.{side}": (np.float32, (1, 3, "n", 8)) for layer in range(30) for side in ("key", "value")}
    inputs = {"ids": (np.int64, (1,)), **past, **{f"conv{layer}": (bool, (2,)) for layer in (0, 1, 3, 4)}}
    Path("decoder.onnx").write_bytes(build([node("Identity", "ids", "y")], inputs, "y"))
    listed = weebill.ok("inspect decoder.onnx").partition("inputs\n")[2].partition("outputs")[0].splitlines()
    assert [line.split()[0] for line in listed] == ["ids", "past.{0..29}.key", "past.{0..29}.value", "conv{0,1,3,4}"]
    assert len(json.loads(weebill.ok("inspect decoder.onnx --json"))["inputs"]) == 65


def test_all_that_is_unsupported_is_listed_at_once(weebill):
    nodes = [node("acme.Warp", "x", "a"), node("Frobnicate", "a", "b"), node("Relu", "b", "y", colour=1)]
    Path("odd.onnx").write_bytes(build(nodes, {"x": (np.float32, (2,))}, "y"))
    status, out, err = weebill("inspect odd.onnx")
    assert status == 1
    for listing in (out.partition("unsupported")[2], err):
        assert all(word in listing for word in ("acme.Warp", "Frobnicate", "colour"))
    assert "register_op" in err
    assert "register_op" in weebill.refuses("run odd.onnx")


def test_memory_is_predicted(weebill):
    memory = json.loads(weebill.ok("inspect --shape 1x3x64x96 --threads 1 --json", DETECTOR))["memory_bytes"]
    model = runtime.load(DETECTOR, threads=1)
    y = model.run({"x": np.zeros((1, 3, 64, 96), np.float32)})["text"]
    assert (memory["arena"], memory["outputs"]) == (model.stats().arena_bytes, y.nbytes)
    assert memory["total"] > memory["arena"] + 250_000
    assert "total" in weebill.ok("inspect --shape x=1,3,64,96", DETECTOR)


def test_operators_that_run_in_numpy_are_marked(weebill):
    nodes = [node("Relu", "x", "a"), node("Tan", "a", "b"), node("NonZero", "b", "c"), node("Not", "m", "n")]
    nodes += [node("Cast", "c", "f", to=1), node("Cosh", "f", "d"), node("Shape", "d", "s")]
    nodes += [node("Cast", "s", "t", to=1), node("Cosh", "t", "y")]
    inputs = {"x": (np.float32, ("n", 5)), "m": (bool, (2,))}
    Path("mixed.onnx").write_bytes(build(nodes, inputs, "y d n"))
    lines = [" ".join(line.split()) for line in weebill.ok("inspect mixed.onnx").splitlines()]
    assert {"Relu 1", "Tan 1 in NumPy", "NonZero 1 in NumPy", "Cosh 2 1 in NumPy", "Shape 1"} <= set(lines)


def test_a_search_with_a_kernel_is_not_marked(weebill):
    inputs = {"boxes": (np.float32, (1, 9, 4)), "scores": (np.float32, (1, 1, 9))}
    nodes = [node("NonMaxSuppression", "boxes scores most", "kept"), node("Neg", "kept", "y")]
    Path("nms.onnx").write_bytes(build(nodes, inputs, "y", {"most": [3]}))
    assert "NonMaxSuppression" not in json.loads(weebill.ok("inspect nms.onnx --json"))["numpy_operators"]


def test_memory_is_given_as_far_as_it_can_be_known(weebill):
    nodes = [node("MatMul", "x w", "a"), node("NonZero", "a", "y")]
    constants = {"w": np.ones((500, 500), np.float32)}
    Path("open.onnx").write_bytes(build(nodes, {"x": (np.float32, ("n", 500))}, "y", constants))
    facts = json.loads(weebill.ok("inspect open.onnx --shape 1000x500 --json"))
    assert 3e6 <= facts["memory_bytes"]["at least"] < 6e6
    assert 'depends on the values that reach NonZero "y"' in weebill.ok("inspect open.onnx --shape 1000x500")
    assert 1e6 <= json.loads(weebill.ok("inspect open.onnx --json"))["memory_bytes"]["at least"] < 3e6


def test_an_input_that_decides_shapes_can_be_given(weebill):
    model = build([node("Expand", "x size", "y")], {"x": (np.float32, (1,)), "size": (np.int64, (1,))}, "y")
    Path("sized.onnx").write_bytes(model)
    assert 'the value of input "size"' in weebill.ok("inspect sized.onnx")
    assert json.loads(weebill.ok("inspect sized.onnx -i size=1000 --json"))["memory_bytes"]["outputs"] == 4000


@pytest.mark.parametrize("shape", [(1, 4, 8, 8), ("n", 4, "h", "w")])
@pytest.mark.parametrize(
    ("faulty", "constant"),
    [
        (node("Conv", "x c", "y"), np.ones((2, 4, 1, 1), np.float64)),
        (node("Gather", "x c", "y"), np.float32([0])),
        (node("Softmax", "x", "y", axis=7), 0),
        (node("Dropout", ["x", "", "c"], "y"), True),
    ],
)
def test_what_every_run_would_refuse_is_refused(weebill, shape, faulty, constant):
    Path("bad.onnx").write_bytes(build([faulty], {"x": (np.float32, shape)}, "y", {"c": constant}))
    np.save("x.npy", np.ones((1, 4, 8, 8), np.float32))
    assert f'{faulty.op} "y"' in weebill.refuses("inspect bad.onnx")
    assert f'{faulty.op} "y"' in weebill.refuses("run bad.onnx -i x.npy")


def test_trial_sizes_that_do_not_fit_are_no_fault(weebill):
    model = build([node("Reshape", "x c", "y")], {"x": (np.float32, (1, "n"))}, "y", {"c": [13, 3]})
    Path("picky.onnx").write_bytes(model)
    assert "give them with --shape" in weebill.ok("inspect picky.onnx")
