import numpy as np
import pytest

from tests.support import assert_close, build, graph, kernels_of, node, normal, run


@pytest.mark.parametrize(
    ("other", "outputs", "spared"), [("x", "y", True), ("soft", "y", False), ("x", "y sum", False)]
)
def test_only_the_side_that_needs_a_node_runs_it(rng, other, outputs, spared):
    sides = {
        "then_branch": graph([node("Neg", "soft", "a"), node("Add", "a sum", "b")], {}, "b"),
        "else_branch": graph([node("Abs", other, "c")], {}, "c"),
    }
    nodes = [node("Softmax", "x", "soft"), node("CumSum", "soft axis", "sum"), node("If", "flag", "y", **sides)]
    x = normal(rng, 9)
    soft, feed = np.exp(x) / np.exp(x).sum(), {"x": x, "flag": np.array(False)}
    model = build(nodes, feed, outputs, {"axis": 0})
    assert ("softmax" not in kernels_of(model, feed)) == spared
    assert_close(run(model, feed)[0], np.abs(x) if other == "x" else soft)
    assert_close(run(model, feed | {"flag": np.array(True)})[0], soft.cumsum() - soft)
