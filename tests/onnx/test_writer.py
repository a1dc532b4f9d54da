import numpy as np

from tests.support import graph, need, node, run, run_peer
from weebill.dtypes import INT4, is_4bit
from weebill.graph import Graph, ValueInfo
from weebill.onnx.file import Function, ModelFile, Reference
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes
from weebill.passes import PORTABLE, optimize
from weebill.passes.canonical import normalize

FLOAT = np.dtype(np.float32)


def test_everything_survives_a_round_trip():
    attrs = {"i": -(2**63), "f": 0.5, "s": "é", "ints": (1, -2), "floats": (1.5,), "strings": ("a", ""), "none": ()}
    constants = {"scalar": np.array(2.5), "empty": np.empty((0, 3), bool), "odd": np.array([-8, 7, -1], INT4)}
    infos = [ValueInfo("x", FLOAT, (0, "n", None)), ValueInfo("s", FLOAT, ()), ValueInfo("u", FLOAT, None)]
    model = Graph([node("my.domain.Op", ["x", "", "s"], "y", **attrs)], infos, infos[:1], constants, {"key": "value"})
    body = graph([node("Flatten", "a", "b", axis=Reference("along"))], {}, "b")
    functions = {"my.domain.Op:fast": Function(body, {"along": 1, "other": None}, {"": 13})}
    file = ModelFile(model, {"": 17, "my.domain": 2}, functions, 10, "maker", "1.0", "org", 3, "doc", "name", "more")
    data = model_bytes(file)
    back = read_model(data)
    assert (back[1], back[3:]) == (file[1], file[3:])
    assert (back.graph.inputs, back.graph.metadata, back.graph.nodes[0].attrs) == (infos, {"key": "value"}, attrs)
    assert is_4bit(back.graph.constants["odd"].dtype) and back.graph.constants["odd"].tolist() == [-8, 7, -1]
    assert back.functions["my.domain.Op:fast"].attributes == {"along": 1, "other": None}
    assert model_bytes(back) == data


def test_an_optimised_graph_is_a_valid_model():
    branches = {
        "then_branch": graph([node("Constant", "", "k", value=np.float32([1, 2]))], {}, "k"),
        "else_branch": graph([node("Slice", "x", "k", starts=[1], ends=[3])], {}, "k"),
    }
    model = graph([node("If", "c", "y", **branches)], {"c": (bool, ()), "x": (FLOAT, (3,))}, "y")
    model.outputs = [ValueInfo("y", FLOAT, (2,))]
    data = model_bytes(ModelFile(optimize(normalize(ModelFile(model, {"": 9}), target=13), PORTABLE), {"": 13}))
    need("onnx").checker.check_model(data, full_check=True)
    for condition, want in [(True, [1, 2]), (False, [8, 9])]:
        feed = {"c": np.array(condition), "x": np.float32([7, 8, 9])}
        assert run(data, feed)[0].tolist() == run_peer(data, feed)[0].tolist() == want
