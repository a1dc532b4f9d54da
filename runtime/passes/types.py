"""The types of tensors, as far as they can be told before a run."""

from typing import TypeAlias

from ..graph import DType, Graph, Node
from ..ops import create

Types: TypeAlias = "dict[str, DType | None]"


def given_types(graph: Graph) -> Types:
    types: Types = {name: value.dtype for name, value in graph.constants.items()}
    return types | {info.name: info.dtype for info in graph.inputs}


def follow(node: Node, types: Types) -> "DType | None":
    """Add the types of a node's outputs to those of its inputs, and return the first."""
    rules = create(node).output_types
    for index, name in enumerate(node.outputs):
        rule = rules[min(index, len(rules) - 1)]
        types[name] = types.get(node.inputs[rule]) if isinstance(rule, int) else rule
    return types[node.outputs[0]] if node.outputs else None


def declare_outputs(graph: Graph) -> None:
    """Give a type to the outputs that have none, such as inner tensors. One of float16 is then returned as that."""
    if any(info.dtype is None for info in graph.outputs):
        types = given_types(graph)
        _follow_graph(graph, types)
        graph.outputs = [
            info._replace(dtype=types.get(info.name)) if info.dtype is None else info for info in graph.outputs
        ]


def _follow_graph(graph: Graph, types: Types) -> None:
    for node in graph.nodes:
        follow(node, types)
        for inner in node.subgraphs()[:1]:
            types.update(given_types(inner))
            _follow_graph(inner, types)
            for name, info in zip(node.outputs, inner.outputs[create(node).typed_results], strict=False):
                types[name] = types.get(info.name) if info.dtype is None else info.dtype
