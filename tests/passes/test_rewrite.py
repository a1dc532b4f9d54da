import numpy as np

from tests.support import graph, node
from weebill.passes.rewrite import Rewriter

SWISH = ("Mul", "x", ("Sigmoid:gate", ("Mul", "x", 1.702)))


def swish(outputs="y", factor=1.702, other="in"):
    nodes = [node("Mul", "k in", "a"), node("Sigmoid", "a", "b"), node("Mul", ["b", other], "y")]
    return Rewriter(graph(nodes, {}, outputs, {"k": np.float32(factor)}))


def summary(model):
    return [(n.op, *n.inputs) for n in model.nodes]


def test_a_match_commutes_and_a_replacement_drops_the_rest():
    g = swish()
    last = g.producer("y")
    found = g.match(last, SWISH)
    assert (found["x"], found["gate"]) == ("in", g.producer("b"))
    g.replace(last, node("Swish", "in", "y"))
    assert not g.has("Sigmoid", "Mul") and not g.constants
    assert summary(g.finish()) == [("Swish", "in")]


def test_what_must_not_match():
    for g in (swish("y b"), swish(factor=1.71), swish(factor=[1.702, 1.702]), swish(other="else")):
        assert g.match(g.producer("y"), SWISH) is None


def test_new_nodes_keep_an_order_that_runs():
    g = swish()
    middle = g.producer("b")
    g.insert(middle, node("A", "a", "p"))
    g.insert(middle, node("B", "p", "q"))
    g.set_input(middle, 0, "q")
    g.replace(g.producer("p"), node("C", "a", "r"), node("D", "r", "p"))
    assert [n.op for n in g.finish().nodes] == ["Mul", "C", "D", "B", "Sigmoid", "Mul"]


def test_subgraphs_count_as_readers():
    inner = graph([node("Relu", "a", "r"), node("Neg", "r", "s")], {}, "s b")
    g = Rewriter(graph([node("Exp", "x", "a"), node("Log", "x", "b"), node("If", "c", "y", body=inner)], {}, "y"))
    assert g.sole_reader("a") is None and g.is_output("b") and g.sole_reader("r", "Neg")
    g.bypass(g.producer("r"), "a")
    g.bypass(g.producer("b"), "x")
    outer = g.finish()
    assert (summary(outer), summary(inner)) == ([("Exp", "x"), ("Identity", "x"), ("If", "c")], [("Neg", "a")])

    g = Rewriter(outer)
    g.bypass(g.producer("y"), "x")
    assert summary(g.finish()) == [("Identity", "x")]
