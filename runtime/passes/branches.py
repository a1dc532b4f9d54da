"""Move a node into the one side of an If that needs it.

A merged decoder quantizes the encoder's output ahead of its If, for the first call, and would do so for every token.
"""

from .. import ops
from ..graph import Node
from .rewrite import Rewriter


def sink_into_branches(graph: Rewriter) -> None:
    outer = {side: graph.home(node) for node in graph.nodes("If") for side in node.subgraphs()}
    for node in reversed([*graph.nodes()]):
        readers = [reader for name in node.outputs for reader in graph.readers(name)]
        homes = {graph.home(reader) for reader in readers}
        if len(homes) != 1 or outer.get(homes.pop()) is not graph.home(node):
            continue
        if not any(map(graph.is_output, node.outputs)) and not node.subgraphs() and not ops.create(node).stateful:
            graph.insert(graph.earliest(readers), Node(node.op, node.inputs, node.outputs, node.attrs, node.name))
            graph.replace(node)
