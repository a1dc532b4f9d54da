"""Infers the types that a file's tensors have, as far as they can be told before a run. See assign_types.py too."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TypeAlias

from ..graph import DType, Graph, Node
from ..ops import create

Types: TypeAlias = "dict[str, DType | None]"
Members: TypeAlias = Callable[[Graph], Iterable[Node]]


def tensor_types(graph: Graph, members: Members = attrgetter("nodes")) -> Types:
    """Return the type of each tensor, in subgraphs too. While a Rewriter holds the nodes, pass its `members`."""
    types: Types = {}
    _follow(graph, members, types)
    return types


def declare_outputs(graph: Graph) -> None:
    """Give a type to the outputs that have none, such as inner tensors. One of float16 is then returned as that."""
    if any(info.dtype is None for info in graph.outputs):
        types = tensor_types(graph)
        graph.outputs = [
            info._replace(dtype=types.get(info.name)) if info.dtype is None else info for info in graph.outputs
        ]


def _follow(graph: Graph, members: Members, types: Types) -> None:
    types.update({name: value.dtype for name, value in graph.constants.items()})
    types.update({info.name: info.dtype for info in graph.inputs})
    for node in members(graph):
        op = create(node)
        for index, name in enumerate(node.outputs):
            rule = op.output_types[min(index, len(op.output_types) - 1)]
            if callable(rule):
                types[name] = rule(*map(types.get, node.inputs))
            else:
                types[name] = types.get(node.inputs[rule]) if isinstance(rule, int) else rule
        for inner in node.subgraphs() if node.attrs else ():
            _follow(inner, members, types)
            for name, info in zip(node.outputs, inner.outputs[op.typed_results], strict=False):
                types[name] = types.get(info.name) if info.dtype is None else info.dtype
