"""Fuses each activation that an exporter has decomposed, such as GELU or HardSwish, into one node."""

from collections.abc import Iterator
from math import pi, sqrt
from typing import Any, TypeAlias

import numpy as np

from ..graph import Array, Node
from .rewrite import Rewriter, is_close, other_input

Form: TypeAlias = tuple[str, dict[str, Any], float]
"""An operator and its attributes, and the factor by which a product exceeds what that operator gives."""

_CUBES = [("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x"))]
_CUBICS = [("Add", "x", ("Mul", cube, 0.044715)) for cube in _CUBES]
_ERFS = [("Erf", ("Div", "x", sqrt(2))), ("Erf", ("Mul", "x", sqrt(0.5)))]
_TANHS = [
    *[("Tanh", ("Mul", cubic, sqrt(2 / pi))) for cubic in _CUBICS],
    ("Tanh", ("Mul", ("Mul", "x", sqrt(2 / pi)), ("Add", ("Mul", ("Mul", "x", 0.044715), "x"), 1))),
]


def fuse_activations(graph: Rewriter) -> None:
    """Find the activations that are a product of x, a gate that depends on x alone, and constants, in any order."""
    for gate in graph.nodes("Clip", "HardSigmoid", "Sigmoid", "Erf", "Tanh"):
        for last, x, form in _gates(graph, gate):
            if _fuse_product(graph, last, x, form):
                break


def _gates(graph: Rewriter, node: Node) -> Iterator[tuple[Node, str, Form]]:
    """Yield each way to read `node` as part of a gate: its last node, its input x, and what x times the gate is."""
    x = node.inputs[0]
    if node.op == "HardSigmoid":
        yield node, x, ("weebill.HardGate", node.attrs, 1.0)
    elif node.op == "Clip":
        found = graph.match(node, ("Clip", ("Add", "x", 3), 0, 6))
        if found:
            yield node, found["x"], ("HardSwish", {}, 6.0)
    elif node.op == "Sigmoid":
        yield node, x, ("Swish", {}, 1.0)
        scaling = graph.sole_producer(x, "Mul")
        if scaling is not None:
            for x, name in scaling.inputs, scaling.inputs[::-1]:
                if (alpha := graph.scalar(name)) is not None and abs(alpha) < 1e6:
                    yield node, x, ("Swish", {"alpha": float(alpha)}, 1.0)
    elif node.op == "Tanh" and (found := graph.match(node, ("Tanh", ("Softplus", "x")))):
        yield node, found["x"], ("Mish", {}, 1.0)
    elif (last := graph.sole_reader(node.outputs[0], "Add")) is not None:
        for pattern in _ERFS if node.op == "Erf" else _TANHS:
            if found := graph.match(last, ("Add", pattern, 1)):
                yield last, found["x"], ("Gelu", {"approximate": "none" if node.op == "Erf" else "tanh"}, 2.0)


def _fuse_product(graph: Rewriter, gate: Node, x: str, form: Form) -> bool:
    """Follow the gate through its product with x, and as many constants as cancel the form's factor."""
    op, attrs, factor = form
    name, last, product = gate.outputs[0], None, 1.0
    while last is None or not is_close(product, 1 / factor):
        node = graph.sole_reader(name, "Mul", "Div")
        if node is None:
            break
        if (scale := _scaling(graph, node, name)) is None:
            if last is not None or node.op != "Mul":
                break
            other = other_input(node, name)
            if other == x:
                scale = 1.0
            elif producer := graph.sole_producer(other, "Mul", "Div"):
                scale = _scaling(graph, producer, x)
            if scale is None:
                break
            last = node
        product *= scale
        name = node.outputs[0]
        if last is not None:
            last = node
    if last is None or not is_close(product, 1 / factor):
        return False
    nodes = [Node(op, [x], last.outputs, dict(attrs), last.name)]
    if (listed := _listed_constant(graph, last, x)) is not None:
        nodes[0].outputs = [graph.name(x)]
        nodes.append(
            Node("Mul", [*nodes[0].outputs, graph.constant(np.ones_like(listed))], last.outputs, {}, last.name)
        )
    graph.replace(last, *nodes)
    return True


def _listed_constant(graph: Rewriter, last: Node, x: str) -> "Array | None":
    """Find a constant of shape [1] between x and `last`. It would broadcast a scalar x to that shape."""
    if graph.producer(x, "Conv", "ConvTranspose"):
        return None
    nodes = [last]
    for node in nodes:
        for name in node.inputs[:1] if node.op == "Clip" else node.inputs:
            if name != x and name in graph.constants and graph.constants[name].ndim:
                return graph.constants[name]
            if name != x and (producer := graph.producer(name)):
                nodes.append(producer)
    return None


def _scaling(graph: Rewriter, node: Node, name: str) -> float | None:
    """Return the constant by which a Mul or Div multiplies the tensor `name`, unless it could overflow or underflow."""
    split = graph.split_constant(node)
    if split is None or split[0] != name or split[1].size != 1 or split[1].ndim > 1 or split[1].dtype.kind != "f":
        return None
    value = float(split[1].item())
    return (value if node.op == "Mul" else 1 / value) if 1 / 8 <= abs(value) <= 8 else None
