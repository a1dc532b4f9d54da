import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import build, need, node
from weebill.cli.check import difference
from weebill.ops import find


def test_saved_results(weebill):
    x = np.load("x.npy")
    np.savez("good.npz", y=-np.exp(x), inner=np.exp(x))
    assert "2 tensors match" in weebill.ok("check one.onnx -i x.npy --reference good.npz")
    np.savez("bad.npz", y=-np.exp(x) * 1.1, inner=np.exp(x) * 1.1, x=x)
    status, out, _ = weebill("check one.onnx --reference bad.npz")
    assert status == 1
    assert '"inner", made by Exp "first/exp", differs by 0.091' in out
    weebill.ok("check one.onnx --reference bad.npz --tolerance 0.1")


def test_a_reference_that_checks_nothing_is_refused(weebill):
    np.savez("inputs.npz", x=np.load("x.npy"))
    np.savez("outputs.npz", y=np.load("x.npy"))
    np.savez("other.npz", z=0)
    assert "only inputs" in weebill.refuses("check one.onnx --reference inputs.npz")
    assert "--input" in weebill.refuses("check one.onnx --reference outputs.npz")
    assert '"z"' in weebill.refuses("check one.onnx -i x.npy --reference other.npz")


def test_saving_for_a_device_without_onnxruntime(weebill, monkeypatch):
    need("onnxruntime")
    assert "match ONNX Runtime" in weebill.ok("check one.onnx --shape 1x3x2x2 --save all.npz")
    assert sorted(np.load("all.npz")) == ["inner", "x", "y"]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "--reference" in weebill.refuses("check one.onnx --shape 1x3x2x2")
    assert "2 tensors match" in weebill.ok("check one.onnx --reference all.npz")


def test_the_operator_at_fault_is_named(weebill, monkeypatch):
    need("onnxruntime")
    nodes = [node("Exp", "x", "a"), node("CumSum", "a axis", "b"), node("Neg", "b", "y")]
    Path("sum.onnx").write_bytes(build(nodes, {"x": (np.float32, (5,))}, "y", {"axis": 0}))
    assert "matches" in weebill.ok("check sum.onnx")
    monkeypatch.setattr(find("CumSum"), "evaluate", lambda self, x, axis: x)
    status, out, _ = weebill("check sum.onnx")
    assert status == 1
    assert '"b", made by CumSum' in out


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.0, -5.0], [1.0, -4.0], 0.25),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan], [1.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1.0], [[1.0]], np.inf),
        ([5000], [5001], np.inf),
        ([], [], 0),
    ],
)
def test_difference(found, expected, error):
    assert difference(np.array(found), np.array(expected)) == error
