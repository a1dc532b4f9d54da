"""Replaces the runtime's own nodes with standard ones. It asks no operator anything, so the operators may change."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..graph import Array, Graph, Node
from ..passes.rewrite import Rewriter


class Replacement:
    """Collects the standard nodes that stand for one node. Methods that add a node return the name of its result."""

    def __init__(self, node: Node, graph: Rewriter, shared: dict[Any, str]) -> None:
        self.node, self.attrs, self.graph = node, node.attrs, graph
        self.nodes: list[Node] = []
        self._shared = shared

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        self.nodes.append(Node(op, list(inputs), [self.graph.name()], attrs, self.node.name))
        return self.nodes[-1].outputs[0]

    def constant(self, value: Any, dtype: Any = None) -> str:
        return self.graph.constant(np.asarray(value, dtype))

    def array(self, name: str) -> Array:
        return self.graph.constants[name]

    def producer(self, name: str) -> Node:
        node = self.graph.producer(name)
        assert node is not None
        return node

    def once(self, key: Any, make: Callable[[], str]) -> str:
        """Return what `make` makes of constants. All replacements with this key share it, so tied weights stay tied."""
        if key not in self._shared:
            first = len(self.nodes)
            self._shared[key] = make()
            self.graph.prepend(*self.nodes[first:])
            del self.nodes[first:]
        return self._shared[key]


Form: TypeAlias = Callable[..., object]
"""Takes a `Replacement` and its node's inputs. The last node that it adds gets that node's outputs."""


def replace_forms(graph: Graph, *stages: Mapping[str, Form]) -> Graph:
    """Replace the nodes of each stage's operators, in place. A form may look at nodes that a later stage replaces."""
    editor = Rewriter(graph)
    shared: dict[Any, str] = {}
    for forms in stages:
        for node in editor.nodes(*forms):
            replacement = Replacement(node, editor, shared)
            forms[node.op](replacement, *node.inputs)
            replacement.nodes[-1].outputs = node.outputs
            editor.replace(node, *replacement.nodes)
    return editor.finish()
