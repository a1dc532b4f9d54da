"""Changed copies of a graph. They share its constants."""

from typing import Any

from ..graph import Graph, Node
from ..passes.rewrite import Rewriter


def all_nodes(graph: Graph) -> list[Node]:
    """Return the nodes of a graph and of its subgraphs, each after the nodes that make its inputs."""
    nodes = []
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            nodes += all_nodes(subgraph)
        nodes.append(node)
    return nodes


class Editor(Rewriter):
    """Edits a copy of a graph. `copies` has the copy of each of the original's nodes."""

    def __init__(self, original: Graph) -> None:
        graph = original.copy()
        graph.metadata = dict(graph.metadata)
        self.copies = dict(zip(all_nodes(original), all_nodes(graph), strict=True))
        super().__init__(graph)

    def detach_output(self, original: Node) -> tuple[Node, str]:
        """Put an Identity after a node with one output. Return it, to be replaced, and the name that it reads."""
        node, inner = self.copies[original], self.name("q")
        self.copies[original] = Node(node.op, node.inputs, [inner], node.attrs, node.name)
        identity = Node("Identity", [inner], node.outputs, name=self.name(node.name))
        self.replace(node, self.copies[original], identity)
        return identity, inner


def add_node(editor: Rewriter, before: Node, op: str, inputs: list[str], attrs: dict[str, Any] | None = None) -> str:
    """Add a node just before another, and return its output."""
    name = editor.name("q")
    editor.insert(before, Node(op, inputs, [name], attrs))
    return name
