"""Folding, and the removal of identities and duplicates."""

import numpy as np

from tests.support import build, graph, node, run
from weebill import limits
from weebill.onnx.file import ModelFile
from weebill.passes import PORTABLE, optimize
from weebill.passes.canonical import normalize

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def optimised(nodes, outputs, constants=None):
    return optimize(normalize(ModelFile(graph(nodes, {"x": X}, outputs, constants), {"": 17})), PORTABLE)


def test_constants_fold_and_their_sources_go():
    nodes = [node("Transpose", "w", "t"), node("Gather", "t i", "row"), node("Gather", "x row", "y")]
    result = optimised(nodes, "y", {"w": np.int64([[0, 1], [1, 1]]), "i": np.int64(0)})
    assert [n.name for n in result.nodes] == ["y"]
    assert {name: value.tolist() for name, value in result.constants.items()} == {"row": [0, 1]}


def test_a_constant_that_would_be_huge_is_not_folded():
    assert len(optimised([node("ConstantOfShape", "s", "y")], "y", {"s": np.int64([2**20, 2**20])}).nodes) == 1


def test_folding_is_bounded_in_total(monkeypatch):
    monkeypatch.setattr(limits, "FOLD_TOTAL_BYTES", 10_000)
    nodes = [node("ConstantOfShape", f"s{i}", f"y{i}") for i in range(9)]
    result = optimised(nodes, [n.name for n in nodes], {f"s{i}": np.int64([1000 + i]) for i in range(9)})
    assert len(result.nodes) == 7


def test_a_failure_in_a_branch_that_is_not_taken_does_not_count():
    bad, good = (graph([node("Gather", ["w", index], "t")], {}, "t") for index in "ij")
    constants = {"w": X, "i": np.int64(9), "j": np.int64(1)}
    model = build([node("If", "c", "y", then_branch=bad, else_branch=good)], {"c": np.False_}, "y", constants)
    assert run(model, {"c": np.False_})[0].tolist() == [3, 4, 5]


def test_identities_go_but_outputs_keep_their_names():
    nodes = [node("Identity", "x", "a"), node("Dropout", "a", "b mask"), node("Transpose", "b", "y")]
    result = optimised([*nodes, node("Identity", "b", "z")], "y z")
    assert [(n.op, n.inputs, n.outputs) for n in result.nodes] == [
        ("Transpose", ["x"], ["y"]),
        ("Identity", ["x"], ["z"]),
    ]


def test_only_equal_nodes_merge():
    nodes = [node("Pad", f"x pads {value}", f"t{value}") for value in "abc"]
    nodes += [node("Flatten", f"t{value}", f"y{value}", axis=axis) for axis, value in enumerate("abc")]
    constants = {"pads": np.int64([1] * 4), "a": np.float32(0), "b": np.float32(0), "c": np.float32(-0.0)}
    assert [n.name for n in optimised(nodes, "ya yb yc", constants).nodes] == ["ta", "tc", "ya", "yb", "yc"]
