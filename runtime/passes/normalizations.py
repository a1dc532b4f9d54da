"""Fuses each layer normalization, RMS normalization and softmax that an exporter has decomposed into one node."""

from itertools import product
from typing import Any

from ..graph import Node, Shape
from ..ops.checks import constant_axes
from .rewrite import Match, Rewriter, other_input


def _patterns(x: Any) -> list[tuple[Any, ...]]:
    """Return the patterns that divide `x` by the root of its mean square."""
    patterns: list[tuple[Any, ...]] = []
    for square in ("Pow", x, 2), ("Mul", x, x):
        root = ("Sqrt", ("Add", ("ReduceMean:variance", square, "variance axes"), "epsilon"))
        patterns += [("Div", x, root), ("Mul", x, ("Reciprocal", root)), ("Mul", x, ("Div", 1, root))]
    return patterns


def fuse_normalizations(graph: Rewriter) -> None:
    forms = [(1, _patterns(("Sub", "x", ("ReduceMean:mean", "x", "mean axes")))), (0, _patterns("x"))]
    for root in graph.nodes("Sqrt"):
        first = graph.sole_reader(root.outputs[0], "Div", "Reciprocal")
        if first is None:
            continue
        lasts = filter(None, [first, graph.sole_reader(first.outputs[0], "Mul")])
        for last, (centred, patterns) in product(lasts, forms):
            found = next(filter(None, (graph.match(last, pattern) for pattern in patterns)), None)
            if found and _fuse(graph, last, found, centred):
                break


def fuse_softmax(graph: Rewriter) -> None:
    for inner in graph.nodes("Softmax", "LogSoftmax"):
        node = graph.sole_reader(inner.outputs[0], "Reshape") if inner.attrs.get("axis", -1) in (-1, 1) else None
        flatten = graph.sole_producer(inner.inputs[0], "Flatten")
        if node is not None and flatten is not None and node.inputs[0] == inner.outputs[0]:
            shape = graph.producer(node.inputs[1], "Shape")
            if shape is not None and shape.inputs == flatten.inputs and not shape.attrs:
                attrs = {"axis": flatten.attrs.get("axis", 1)}
                graph.replace(node, Node(f"weebill.Flat{inner.op}", flatten.inputs, node.outputs, attrs, inner.name))
    if not graph.has("ReduceMax"):
        return
    shifted = ("Sub", "x", ("ReduceMax:top", "x", "top axes"))
    total = ("ReduceSum:total", ("Exp", shifted), "total axes")
    for op, pattern in ("Softmax", ("Div", ("Exp", shifted), total)), ("LogSoftmax", ("Sub", shifted, ("Log", total))):
        for node in graph.nodes(pattern[0]):
            found = graph.match(node, pattern)
            if found and (axes := _common_axes(graph, found, "top", "total")) and len(axes) == 1:
                graph.replace(node, Node(op, [found["x"]], node.outputs, {"axis": axes[0]}, node.name))


def _common_axes(graph: Rewriter, found: Match, *labels: str) -> Shape | None:
    """Return the axes that the labelled reductions all list and keep, or None if they differ."""
    nodes = [found[label] for label in labels if label in found]
    axes = {constant_axes(node, graph.constants) if node.attrs.get("keepdims", 1) else None for node in nodes}
    return axes.pop() if len(axes) == 1 else None


def _fuse(graph: Rewriter, last: Node, found: Match, centred: int) -> bool:
    axes, epsilon = _common_axes(graph, found, "variance", "mean"), graph.scalar(found["epsilon"])
    if axes is None or epsilon is None:
        return False
    inputs = [found["x"]]
    for op in "Mul", "Add":
        node = graph.sole_reader(last.outputs[0], op)
        if node is not None and graph.split_constant(node):
            inputs.append(other_input(node, last.outputs[0]))
            last = node
        else:
            inputs.append("")
    attrs = {"axes": axes, "epsilon": epsilon, "centred": centred}
    graph.replace(last, Node("weebill.Normalize", inputs, last.outputs, attrs, last.name))
    return True
