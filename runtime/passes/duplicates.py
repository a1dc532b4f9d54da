"""Merge equal small constants, and then equal nodes. Exporters repeat the same shape arithmetic in every layer."""

from typing import Any

import numpy as np

from .. import ops
from ..graph import Graph, Node
from .rewrite import Rewriter

_SMALL = 64


def merge_duplicates(graph: Rewriter) -> None:
    first_constants: dict[Any, str] = {}
    for name, value in list(graph.constants.items()):
        if value.nbytes <= _SMALL and graph.is_used(name):
            first = first_constants.setdefault(_key(value), name)
            if first is not name:
                graph.redirect(name, first)

    first_nodes: dict[Any, Node] = {}
    for node in graph.nodes():
        key = (node.op, graph.home(node), *node.inputs, len(node.outputs), *map(_key, node.attrs.items()))
        twin = first_nodes.setdefault(key, node)
        if twin is not node and all(twin.outputs) and not ops.create(node).random:
            graph.bypass(node, *twin.outputs)


def _key(value: Any) -> Any:
    """Something hashable that is equal only for equal values: 0.0 differs from -0.0, and int4 from int8."""
    if type(value) is np.ndarray:
        small = value.nbytes <= _SMALL and value.dtype.metadata is None
        return (value.dtype, value.shape, value.tobytes()) if small else id(value)
    if type(value) is tuple:
        return tuple(map(_key, value))
    return value if isinstance(value, int | str | Graph) else repr(value)
