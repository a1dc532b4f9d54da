"""Changed copies of a graph. They share its constants."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..graph import Graph, Node
from ..passes.rewrite import Rewriter

T = TypeVar("T")


def edited(graph: Graph, changes: Iterable[tuple[Node, T]], change: Callable[[Rewriter, Node, T], None]) -> Graph:
    """Copy a graph, and call `change` on the copy of each node in `changes`."""
    twins: dict[Node, Node] = {}
    editor = Rewriter(_copy(graph, twins))
    for node, how in changes:
        change(editor, twins[node], how)
    return editor.finish()


def _copy(graph: Graph, twins: dict[Node, Node]) -> Graph:
    for node in graph.nodes:
        attrs = {key: _copy(value, twins) if isinstance(value, Graph) else value for key, value in node.attrs.items()}
        twins[node] = Node(node.op, [*node.inputs], [*node.outputs], attrs, node.name)
    nodes = [twins[node] for node in graph.nodes]
    return Graph(nodes, [*graph.inputs], [*graph.outputs], dict(graph.constants), dict(graph.metadata))
