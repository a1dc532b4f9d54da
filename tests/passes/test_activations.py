import numpy as np
import pytest

from tests.support import assert_close, build, graph, node, normal, run
from weebill.passes import optimize


def decomposed(text):
    """Nodes from "Add x 3; Clip . 0 6": a dot is the last result, and @n that of node n."""
    nodes, constants = [], {}
    lines = text.split(";")
    for index, line in enumerate(lines):
        op, *words = line.split()
        inputs = [f"@{index - 1}" if word == "." else word for word in words]
        constants.update({word: np.float32(word) for word in inputs if word[0] in "0123456789"})
        nodes.append(node(op, inputs, "y" if index == len(lines) - 1 else f"@{index}"))
    return nodes, constants


def check(rng, text, outputs="y"):
    """Return the operators that are left, having compared the result with that of the graph with every tensor kept."""
    feed = {"x": normal(rng, 100) * 3, "z": normal(rng, 100)}
    nodes, constants = decomposed(text)
    unfused = run(build(nodes, feed, [n.outputs[0] for n in nodes], constants), feed)[-1]
    assert_close(run(build(nodes, feed, outputs, constants), feed)[0], unfused)
    return [n.op for n in optimize(graph(nodes, feed, outputs, constants)).nodes]


@pytest.mark.parametrize(
    ("text", "fused"),
    [
        ("Add x 3; Clip . 0 6; Mul x .; Div . 6", "HardSwish"),
        ("Add 3 x; Clip . 0 6; Div . 6; Mul . x", "HardSwish"),
        ("Add x 3; Clip . 0 6; Mul x 0.16666667; Mul . @1", "HardSwish"),
        ("HardSigmoid x; Mul . x", "weebill.HardGate"),
        ("Sigmoid x; Mul x .", "Swish"),
        ("Mul 1.702 x; Sigmoid .; Mul x .", "Swish"),
        ("Softplus x; Tanh .; Mul x .", "Mish"),
        ("Div x 1.4142135; Erf .; Add . 1; Mul x .; Mul . 0.5", "Gelu"),
        ("Mul x 0.5; Mul x 0.70710678; Erf .; Add 1 .; Mul @0 .", "Gelu"),
        ("Div x 1.4142135; Erf .; Add . 1; Mul 0.5 .; Mul x .", "Gelu"),
        ("Pow x 3; Mul . 0.044715; Add x .; Mul . 0.7978846; Tanh .; Add . 1; Mul x 0.5; Mul . @5", "Gelu"),
        ("Mul x x; Mul x .; Mul 0.044715 .; Add x .; Mul 0.7978846 .; Tanh .; Add 1 .; Mul x .; Mul 0.5 .", "Gelu"),
    ],
)
def test_fused(rng, text, fused):
    assert check(rng, text) == [fused]


@pytest.mark.parametrize(
    "text",
    [
        "Add x 3; Clip . 0 5; Mul x .; Div . 6",
        "Add x 2; Clip . 0 6; Mul x .; Div . 6",
        "Add x 3; Clip . 0 6; Mul z .; Div . 6",
        "Add x 3; Clip . 0 6; Mul x .; Div . 5",
        "Add x 3; Clip . 0 6; Mul x .; Add . 1; Div 6 .",
        "Sigmoid x; Mul z .",
        "Sigmoid x; Div x .",
        "Sigmoid x; Mul . .",
        "Div x 1.5; Erf .; Add . 1; Mul x .; Mul . 0.5",
        "Div x 1.4142135; Erf .; Add . 1; Mul x .; Mul . z",
    ],
)
def test_near_misses_stay(rng, text):
    assert check(rng, text) == [line.split()[0] for line in text.split(";")]


def test_a_gate_that_is_an_output_stays(rng):
    assert check(rng, "Sigmoid x; Mul x .", "y @0") == ["Sigmoid", "Mul"]
