"""Operators that are decomposed into others at load, and so need no shapes, NumPy form or kernel of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..graph import Node
from . import find
from .base import Editor, Operator


class Decomposition:
    """Collects the nodes that stand for one. Each method returns the name of its result."""

    def __init__(self, node: Node, target: int, editor: Editor) -> None:
        self.node, self.target, self.editor = node, target, editor
        self.nodes: list[Node] = []

    def add(self, op: str, *inputs: str, opset: int = 21, outputs: list[str] | None = None, **attrs: Any) -> str:
        """Add a node in its form at `opset`. Its result is its first output."""
        names, kind = list(inputs), find(op)
        assert kind is not None
        while names and not names[-1]:
            names.pop()
        outputs = outputs or [self.editor.name()]
        self.nodes += kind.upgrade(Node(op, names, outputs, attrs, self.node.name), opset, self.target, self.editor)
        return outputs[0]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.editor.constant(np.array(value, dtype))

    def number_like(self, value: float, x: str) -> str:
        return self.add("CastLike", self.constant(value, np.float32), x)

    def plus(self, x: str, bias: str) -> str:
        return self.add("Add", x, bias) if bias else x

    def times(self, x: str, factor: float) -> str:
        return x if factor == 1 else self.add("Mul", x, self.number_like(factor, x))


class Decomposed(Operator):
    """A subclass gives `decompose(decomposition, *inputs)`, where an omitted input is "".

    It returns the name of the result, or a list of names with "" for an output that is not supported.
    """

    least_opset = 13
    """The oldest opset that has all the operators into which this one is decomposed."""
    optional_outputs = True
    decompose: Callable[..., str | Sequence[str]]

    def __init__(self, node: Node) -> None:
        # Optional inputs may come before required ones. The operators that read them see which are missing.
        super().__init__(
            Node(node.op, [name or "omitted" for name in node.inputs], node.outputs, node.attrs, node.name)
        )

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if target < cls.least_opset:
            raise UnsupportedError(f"it has no standard form before opset {cls.least_opset}")
        parts = Decomposition(node, target, editor)
        omitted = [""] * ((cls.arity[1] or 0) - len(node.inputs))
        results = cls(node).decompose(parts, *node.inputs, *omitted)
        results = [results] if isinstance(results, str) else results
        for index, name in enumerate(node.outputs):
            if name:
                if index >= len(results) or not results[index]:
                    raise UnsupportedError(f"output {index} is not supported")
                parts.nodes.append(Node("Identity", [results[index]], [name], name=node.name))
        return parts.nodes
