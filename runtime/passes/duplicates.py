"""Merge equal small constants, and then equal nodes. Exporters repeat the same shape arithmetic in every layer."""

from typing import Any

from .. import ops
from ..graph import SMALL_ARRAY_BYTES, Node, value_key
from .rewrite import Rewriter


def merge_duplicates(graph: Rewriter) -> None:
    first_constants: dict[Any, str] = {}
    for name, value in list(graph.constants.items()):
        if value.nbytes <= SMALL_ARRAY_BYTES and graph.is_used(name):
            first = first_constants.setdefault(value_key(value), name)
            if first is not name:
                graph.redirect(name, first)

    first_nodes: dict[Any, Node] = {}
    for node in graph.nodes():
        key = (node.function(), graph.home(node), *node.inputs)
        earlier = first_nodes.setdefault(key, node)
        if earlier is not node and all(earlier.outputs) and not ops.create(node).stateful:
            graph.bypass(node, *earlier.outputs)
