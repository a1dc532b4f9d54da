"""Keeps the graph as it is before fusion, which is what a pickle holds."""

from ..graph import Graph, Node
from .rewrite import Rewriter


def keep_unfused(graph: Rewriter) -> None:
    """A model with overridable constants keeps its original graph instead."""
    whole = graph.graph
    if not whole.overridable:
        whole.unfused = _copy(graph, whole)
        whole.unfused.constants = dict(graph.constants)


def _copy(graph: Rewriter, home: Graph) -> Graph:
    nodes = []
    for node in graph.members(home):
        attrs = node.attrs and {name: _copy(graph, x) if type(x) is Graph else x for name, x in node.attrs.items()}
        nodes.append(Node(node.op, [*node.inputs], node.outputs, attrs or None, node.name))
    return Graph(nodes, [*home.inputs], [*home.outputs])
