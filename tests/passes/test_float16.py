import numpy as np
import pytest

import weebill
from tests.support import build, graph, node, run, run_peer
from weebill.graph import ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

HALF = np.dtype(np.float16)


def run_declared(nodes, feed, outputs, constants=None):
    model = graph(nodes, feed, [], constants)
    model.outputs = [ValueInfo(name, np.dtype(dtype), None) for name, dtype in outputs.items()]
    results = run(model_bytes(ModelFile(model, {"": 21})), feed)
    assert [y.dtype for y in results] == list(outputs.values())
    return [y.tolist() for y in results]


def test_sums_are_kept_in_float32():
    # In float16, 2048 + 1 is 2048.
    nodes = [node("CumSum", "x axis", "y")]
    results = run_declared(nodes, {"x": np.float16([2048, 1, 1])}, {"y": HALF}, {"axis": np.int64(0)})
    assert results == [[2048, 2048, 2050]]


def test_a_cast_to_float16_still_rounds():
    nodes = [node("Cast", "x", "half", to=10), node("Cast", "half", "y", to=1)]
    assert run_declared(nodes, {"x": np.float32([2049, 1e6])}, {"y": np.float32}) == [[2048, np.inf]]


def test_a_resize_to_fit_reaches_its_size():
    nodes = [node("Cast", "scale", "a", to=10), node("Cast", "side", "b", to=10), node("Mul", "a b", "m")]
    feed = {"scale": np.float32([64 / 3]), "side": np.int64([3])}
    assert run_declared([*nodes, node("Cast", "m", "y", to=7)], feed, {"y": np.int64}) == [[64]]


@pytest.mark.parametrize(
    "between",
    ["", "Sqrt", "Sqrt Floor", "Transpose", "Transpose Sqrt", "Sqrt Transpose", "Sqrt Transpose Sqrt", "Exp IsInf"],
)
def test_values_are_rounded_where_onnx_runtime_rounds_them(between):
    ops, feed = between.split(), {"x": np.float32([64 / 3, 2049, 1e6, 0.1, 15.9999])}
    nodes = [node("Cast", "x", "t0", to=10), *[node(op, f"t{i}", f"t{i + 1}") for i, op in enumerate(ops)]]
    model = build([*nodes, node("Cast", f"t{len(ops)}", "y", to=1)], feed, "y")
    np.testing.assert_allclose(run(model, feed)[0], run_peer(model, feed)[0], rtol=1e-6)


def test_inputs_constants_and_branches_as_outputs():
    branches = {"then_branch": graph([], {}, "t"), "else_branch": graph([], {}, "w")}
    nodes = [node("Transpose", "x", "t"), node("If", "c", "y", **branches), node("CumSum", "y axis", "z")]
    feed, constants = {"x": np.float16([1, 2]), "c": np.True_}, {"w": np.float16([3]), "axis": np.int64(0)}
    assert run_declared(nodes, feed, dict.fromkeys("xwtz", HALF), constants) == [[1, 2], [3], [1, 2], [1, 3]]


def test_inner_tensors_come_back_in_their_own_type():
    branches = {"then_branch": graph([node("Neg", "a", "n")], {}, "n"), "else_branch": graph([], {}, "a")}
    nodes = [node("Relu", "x", "a"), node("If", "c", "b", **branches), node("Cast", "b", "d", to=1)]
    feed = {"x": np.float16([1, -2]), "c": np.True_}
    model = weebill.load(build([*nodes, node("Abs", "d", "y")], feed, "y"), outputs=["a", "b", "d"])
    assert [y.dtype for y in model.run(feed).values()] == [y.dtype for y in model.outputs] == [HALF, HALF, np.float32]
