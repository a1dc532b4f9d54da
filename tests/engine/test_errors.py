"""Bad input raises a WeebillError. A bug reaches the caller as itself, with a note that says where."""

import numpy as np
import pytest

import weebill
from tests.support import build, graph, node, one_node, run
from weebill import ops
from weebill.passes import duplicates
from weebill.steps.tensor import varies

X = np.ones(3, np.float32)


def bug(*arguments):
    raise ZeroDivisionError("a bug")


def notes_of(source, feed):
    with pytest.raises(ZeroDivisionError) as caught:
        run(source, feed)
    assert str(caught.value) == "a bug"
    return " ".join(caught.value.__notes__)


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("method", ["__init__", "upgrade", "infer", "evaluate"])
def test_a_bug_in_an_operator(monkeypatch, method, folded):
    monkeypatch.setattr(ops.find("Det"), method, bug)
    source, feed = one_node("Det", np.eye(2, dtype=np.float32), constant=[0] if folded else [])
    assert 'Det "y0"' in notes_of(source, feed)


def test_a_bug_in_a_dynamic_operator_inside_a_loop(monkeypatch):
    weebill.register_op("Buggy", bug, domain="test")
    inputs = {"i": np.array(0), "go": np.array(True), "v": X}
    body = graph([node("Identity", "go", "on"), node("test.Buggy", "v", "u")], inputs, "on u")
    source = build([node("Loop", ["trips", "", "x"], "y", body=body)], {"x": X}, "y", {"trips": 2})
    notes = notes_of(source, {"x": X})
    assert 'Buggy "u"' in notes and 'Loop "y"' in notes


def test_a_bug_in_a_pass(monkeypatch):
    monkeypatch.setattr(duplicates, "merge_duplicates", bug)
    assert "merge_duplicates" in notes_of(*one_node("Exp", X))


@pytest.mark.parametrize("kind", [TypeError, weebill.InputError, ZeroDivisionError])
def test_a_recording_that_fails_where_plain_planning_does_not(monkeypatch, kind):
    def infer(self, x):
        if varies(x.shape):
            raise kind("a symbol")
        return x.dtype, x.shape[:-2]

    monkeypatch.setattr(ops.find("Det"), "infer", infer)
    model = weebill.load(build([node("Det", "x", "y")], {"x": (np.float32, ("n", "n"))}, "y"))
    model.run({"x": np.eye(2)})
    if kind is ZeroDivisionError:
        with pytest.raises(kind):
            model.run({"x": np.eye(3)})
    else:
        with pytest.warns(RuntimeWarning, match='a bug in Weebill.*Det "y"'):
            assert model.run({"x": 2 * np.eye(3)})["y"] == 8
