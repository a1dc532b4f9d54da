"""Remove the Casts that change nothing, and turn CastLike into Cast. Both would hide patterns and block folding."""

from ..dtypes import container, is_4bit, type_code
from ..graph import Node
from .rewrite import Rewriter
from .types import tensor_types


def simplify_casts(graph: Rewriter) -> None:
    types = tensor_types(graph.graph, graph.members)
    for node in graph.nodes("Cast", "CastLike"):
        dtype = types.get(node.outputs[0])
        if dtype is not None and not is_4bit(dtype) and not container(dtype):
            source = types.get(node.inputs[0])
            if source is not None and source == dtype and not is_4bit(source):
                graph.bypass(node, node.inputs[0])
            elif node.op == "CastLike":
                graph.replace(node, Node("Cast", node.inputs[:1], node.outputs, {"to": type_code(dtype)}, node.name))
