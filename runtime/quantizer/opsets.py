"""The lowest opset that expresses a graph, so that older runtimes can read the file too."""

from .. import ops
from ..dtypes import is_4bit
from ..graph import Graph, Node
from ..ops.reduce import Reduce
from ..passes.rewrite import Rewriter
from ..passes.types import Types, tensor_types
from ..steps.tensor import BOOL

LEAST = 13
"""This is the first opset that has a scale for each channel."""
INT4 = 21

_AXES_INPUT = 18


def lower(graph: Graph, opset: int) -> int:
    """Rewrite a graph at `opset`, in place, for the lowest one that expresses it, and return that."""
    types = tensor_types(graph)
    editor = Rewriter(graph)
    needed = INT4 if any(is_4bit(value.dtype) for value in graph.constants.values()) else LEAST
    for node in editor.nodes():
        needed = max(needed, _for_operator(node, opset), _for_inputs(node, graph, types))
    if needed >= opset:
        editor.finish()
        return opset
    for node in editor.nodes():
        for name, since in ops.create(node).added_in.items():
            if since > needed:
                node.attrs.pop(name, None)
        if _had_axes_attribute(node) and len(node.inputs) > 1 and needed < _AXES_INPUT:
            axes = tuple(graph.constants[node.inputs[1]].reshape(-1).tolist()) if node.inputs[1] else ()
            attrs = node.attrs | {"axes": axes or None}
            editor.replace(node, Node(node.op, node.inputs[:1], node.outputs, attrs, node.name))
    editor.finish()
    return needed


def _had_axes_attribute(node: Node) -> bool:
    return ops.find(node.op) is Reduce and node.op != "ReduceSum"


def _for_operator(node: Node, opset: int) -> int:
    """An attribute at its default says nothing new. A value that `opset` already had keeps the meaning it had there."""
    kind = type(ops.create(node))
    used: list[object] = [node.op]
    for name, value in node.attrs.items():
        if isinstance(value, int | float | str | tuple) and value != kind.attributes.get(name):
            used += [name, (name, value)]
    needs = [since for part, since in kind.added_in.items() if part in used and since <= opset]
    return max([vars(kind).get("stable_since") or opset, *needs])


def _for_inputs(node: Node, graph: Graph, types: Types) -> int:
    """An input whose type is not known is taken to have any type."""
    known = [dtype for name in node.inputs if (dtype := types.get(name)) is not None]
    if node.op in ("Add", "Sub", "Mul", "Div", "Relu"):
        plain = any(dtype.kind == "f" or (dtype.itemsize >= 4 and node.op != "Relu") for dtype in known)
        return LEAST if plain else 14
    if node.op in ("ReduceMax", "ReduceMin") and ((first := types.get(node.inputs[0])) is None or first == BOOL):
        return 20
    if _had_axes_attribute(node) and any(name and name not in graph.constants for name in node.inputs[1:]):
        return _AXES_INPUT
    return 18 if node.op == "Pad" and len(node.inputs) > 3 else LEAST
