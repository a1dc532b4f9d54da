import numpy as np

import weebill
from tests.support import build, graph, node, run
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
