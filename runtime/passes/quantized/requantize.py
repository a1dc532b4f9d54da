"""Rounds quantized activations as floats. activations.py then finds those that are better kept in codes.

A QuantizeLinear and its DequantizeLinear become one weebill.Requantize. Whatever follows that depends on the code
alone, such as an activation that is rounded after each of its operators, becomes a table of 256 floats in that node.
"""

import numpy as np

from ... import ops
from ...dtypes import element_type
from ...errors import blaming
from ...graph import Array, Node
from ...ops.activation import Unary
from ...steps.tensor import FLOAT, known
from ..rewrite import Rewriter
from .parameters import QuantizationParameters, keeps_values, origin, parameters_of, parameters_of_node

_ELEMENTWISE = ("QuantizeLinear", "DequantizeLinear", "Add", "Sub", "Mul", "Div", "Min", "Max")


def dequantize_early(graph: Rewriter) -> None:
    """Nodes that only move or pool codes between their making and their use do so with floats."""
    for node in graph.nodes("DequantizeLinear"):
        if parameters_of_node(graph, node) is None or origin(graph, node.inputs[0], "QuantizeLinear") is None:
            continue
        while (mover := graph.sole_producer(node.inputs[0])) is not None and keeps_values(mover):
            early = Node(node.op, [mover.inputs[0], *node.inputs[1:]], [graph.name(mover.inputs[0])], {}, node.name)
            moved = Node(mover.op, early.outputs + mover.inputs[1:], node.outputs, mover.attrs, mover.name)
            graph.replace(node, early, moved)
            node = early


def drop_repeated_roundings(graph: Rewriter) -> None:
    """Quantizing again by the same parameters changes nothing."""
    for node in graph.nodes("DequantizeLinear"):
        source = graph.producer(node.inputs[0], "QuantizeLinear")
        parameters = parameters_of_node(graph, source)
        if (
            source
            and parameters
            and parameters == parameters_of_node(graph, node) == parameters_of(graph, source.inputs[0])
        ):
            graph.bypass(node, source.inputs[0])


def functions_of_codes(graph: Rewriter) -> dict[Node, Node]:
    """Each node whose elements depend only on the 8-bit codes of one QuantizeLinear, in order, with that node."""
    roots: dict[Node, Node] = {}
    for node in graph.nodes():
        if len(node.outputs) != 1 or node.attrs.get("block_size"):
            continue
        if (index := _table_index(graph, node)) and index in roots and graph.home(index) is graph.home(node):
            roots[node] = roots[index]
        if node.op not in _ELEMENTWISE and not issubclass(ops.find(node.op) or object, Unary):
            continue
        makers = [graph.producer(name) for name in node.inputs if name and graph.scalar(name, 8) is None]
        sources = {maker and roots.get(maker) for maker in makers}
        root = sources.pop() if len(sources) == 1 else None
        first_only = len(makers) == 1 and node.inputs[0] not in graph.constants
        if root and graph.home(root) is graph.home(node) and (first_only or node.op in _ELEMENTWISE[2:]):
            roots[node] = root
        elif node.op == "QuantizeLinear" and (parameters := parameters_of_node(graph, node)) and parameters.is_8bit:
            roots[node] = node
    return roots


def _table_index(graph: Rewriter, node: Node) -> Node | None:
    """For a Gather from 256 constants by a Cast of 8-bit values, the node that makes those values."""
    table = graph.constants.get(node.inputs[0]) if node.op == "Gather" else None
    if table is None or table.shape != (256,) or not (cast := graph.producer(node.inputs[1], "Cast")):
        return None
    source = graph.producer(cast.inputs[0], "QuantizeLinear", "Gather")
    if source is None or element_type(cast.attrs["to"]) != np.int32:
        return None
    if source.op == "Gather":
        earlier = graph.constants.get(source.inputs[0])
        return source if earlier is not None and earlier.dtype == np.uint8 else None
    parameters = parameters_of_node(graph, source)
    return source if parameters and parameters.is_8bit else None


def fuse_requantizations(graph: Rewriter) -> None:
    roots = functions_of_codes(graph)
    tables: dict[str, Array] = {}
    ranks: dict[str, int] = {}
    parameters_by_root: dict[Node, QuantizationParameters] = {}
    for node, root in roots.items():
        name = node.outputs[0]
        if node is root and (parameters := parameters_of_node(graph, node)):
            parameters_by_root[node], ranks[name] = parameters, 0
            tables[name] = np.arange(parameters.low + parameters.zero, parameters.high + parameters.zero + 1).astype(
                parameters.dtype
            )
        elif index := _table_index(graph, node):
            tables[name], ranks[name] = (
                graph.constants[node.inputs[0]][tables[index.outputs[0]]],
                ranks[index.outputs[0]],
            )
        else:
            tables[name] = _evaluate(graph, node, tables)
            broadcast = node.inputs if node.op in _ELEMENTWISE[2:] else node.inputs[:1]
            ranks[name] = max(ranks[x] if x in ranks else graph.constants[x].ndim for x in broadcast)
    # From the last node back, so that those inside a table are gone before their turn.
    for node, root in reversed(roots.items()):
        name = node.outputs[0]
        if tables[name].dtype == FLOAT and graph.producer(name) is node:
            scale, low, high, *_ = parameters_by_root[root]
            plain = np.array_equal(tables[name], np.arange(low, high + 1, dtype=FLOAT) * np.float32(scale))
            inputs = root.inputs[:1] if plain else [root.inputs[0], graph.constant(tables[name], "table")]
            attrs = {"parameters": (scale, low, high), "rank": ranks[name], "result": None}
            if not plain and (result := parameters_of(graph, name)) and result.is_8bit:
                attrs["result"] = result.scale, -result.low
            graph.replace(node, Node("weebill.Requantize", inputs, node.outputs, attrs, node.name))
    # What is left has codes of 4 or 16 bits.
    for node in graph.nodes("DequantizeLinear"):
        source = graph.producer(node.inputs[0], "QuantizeLinear")
        if (
            source
            and (parameters := parameters_of_node(graph, source))
            and parameters == parameters_of_node(graph, node)
        ):
            graph.replace(
                node,
                Node("weebill.Requantize", source.inputs[:1], node.outputs, {"parameters": parameters[:3]}, node.name),
            )


def _evaluate(graph: Rewriter, node: Node, tables: dict[str, Array]) -> Array:
    inputs = [
        tables[name] if name in tables else graph.constants[name].reshape(()) if name else None for name in node.inputs
    ]
    operator = ops.create(node)
    with blaming(node), np.errstate(all="ignore"):
        operator.infer(*[None if value is None else known(value) for value in inputs])
        return np.asarray(operator.evaluate(*inputs))
