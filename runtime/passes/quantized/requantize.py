"""Rounds quantized activations as floats. ../assign_types.py then finds those that are better kept in int8.

A QuantizeLinear and its DequantizeLinear become one weebill.Requantize. Whatever follows that depends on the quantized
value alone, such as an activation that is rounded after each operator, becomes a table of 256 floats in that node.
"""

import numpy as np

from ... import ops
from ...dtypes import type_code
from ...errors import blaming
from ...graph import Array, Node
from ...ops.activation import Unary
from ...ops.quantized.linear import UINT8, integer_range
from ...steps.quantized import QuantParams
from ...steps.tensor import FLOAT, INT32, INT64, known
from ..rewrite import Rewriter
from .parameters import integer_type, keeps_values, origin, parameters_of, parameters_of_node

_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Min", "Max")
_INDEX_TYPES = (type_code(INT32), type_code(INT64))


def dequantize_early(graph: Rewriter) -> None:
    """Move each DequantizeLinear up to its QuantizeLinear, past the nodes that only move or pool values."""
    for node in graph.nodes("DequantizeLinear"):
        if parameters_of_node(graph, node) is None or origin(graph, node.inputs[0], "QuantizeLinear") is None:
            continue
        while (mover := graph.sole_producer(node.inputs[0])) is not None and keeps_values(mover):
            early = Node(node.op, [mover.inputs[0], *node.inputs[1:]], [graph.name(mover.inputs[0])], {}, node.name)
            moved = Node(mover.op, early.outputs + mover.inputs[1:], node.outputs, mover.attrs, mover.name)
            graph.replace(node, early, moved)
            node = early


def drop_repeated_roundings(graph: Rewriter) -> None:
    """Remove the pairs that quantize a tensor again by the same parameters."""
    for node in graph.nodes("DequantizeLinear"):
        source = graph.producer(node.inputs[0], "QuantizeLinear")
        parameters = parameters_of_node(graph, source)
        if (
            source
            and parameters
            and parameters == parameters_of_node(graph, node) == parameters_of(graph, source.inputs[0])
        ):
            graph.bypass(node, source.inputs[0])


def tabulable_nodes(graph: Rewriter) -> dict[Node, Node]:
    """Return, in order, each node that depends only on the 8-bit values of one QuantizeLinear, with that node."""
    roots: dict[Node, Node] = {}
    for node in graph.nodes():
        if len(node.outputs) != 1 or node.attrs.get("block_size"):
            continue
        makers = {graph.producer(name) for name in _variables(graph, node)}
        sources = {maker and roots.get(maker) for maker in makers}
        root = sources.pop() if len(sources) == 1 else None
        if root and graph.home(root) is graph.home(node):
            roots[node] = root
        elif node.op == "QuantizeLinear" and (params := parameters_of_node(graph, node)) and params.highest == 255:
            roots[node] = node
    return roots


def _variables(graph: Rewriter, node: Node) -> list[str]:
    """Return the inputs whose elements a node maps one by one, if its other inputs are constants; or else none."""
    if node.op == "Gather":  # a table, as a quantized value indexes it
        table, index = graph.constants.get(node.inputs[0]), graph.producer(node.inputs[1], "Cast")
        source = index and graph.producer(index.inputs[0], "QuantizeLinear", "Gather")
        earlier_table = graph.constants.get(source.inputs[0]) if source and source.op == "Gather" else None
        is_direct = source and (source.op != "Gather" or (earlier_table is not None and earlier_table.dtype == UINT8))
        return node.inputs[1:] if is_direct and table is not None and table.shape == (256,) else []
    if node.op == "Cast":
        return node.inputs if node.attrs["to"] in _INDEX_TYPES and graph.sole_reader(node.outputs[0], "Gather") else []
    if node.op in _BROADCASTING:
        return [name for name in node.inputs if graph.scalar(name, 8) is None]
    if node.op in ("QuantizeLinear", "DequantizeLinear") or issubclass(ops.find(node.op) or object, Unary):
        return node.inputs[:1] if all(graph.scalar(name, 8) is not None for name in node.inputs[1:] if name) else []
    return []


def fuse_requantizations(graph: Rewriter) -> None:
    roots = tabulable_nodes(graph)
    pairs = {node: params for node in graph.nodes("DequantizeLinear") if (params := _pair_parameters(graph, node))}
    tabled = {root for node, root in roots.items() if node is not root and graph.producer(node.inputs[0]) is not root}
    tabled |= {root for node, root in roots.items() if node is not root and node not in pairs}
    roots = {node: root for node, root in roots.items() if root in tabled}
    root_params = {root: parameters_of_node(graph, root) for root in tabled}
    tables, ranks = _tabulate(graph, roots)
    # From the last node back, so that those inside a table are gone before their turn.
    for node, root in reversed(roots.items()):
        name, own = node.outputs[0], root_params[root]
        if own and tables[name].dtype == FLOAT and graph.producer(name) is node:
            if np.array_equal(tables[name], own.floats()):
                _requantize(graph, node, root.inputs[:1], own, own, ranks[name])
            else:
                inputs = [root.inputs[0], graph.constant(tables[name], "table")]
                _requantize(graph, node, inputs, own, parameters_of(graph, name), ranks[name])
    for node in graph.nodes("DequantizeLinear"):
        if node in pairs and (source := graph.producer(node.inputs[0], "QuantizeLinear")):
            _requantize(graph, node, source.inputs[:1], pairs[node], pairs[node])


def _pair_parameters(graph: Rewriter, node: Node) -> QuantParams | None:
    """Return the parameters of a DequantizeLinear, if the QuantizeLinear before it has the same."""
    params = parameters_of_node(graph, graph.producer(node.inputs[0], "QuantizeLinear"))
    return params if params and params == parameters_of_node(graph, node) else None


def _requantize(
    graph: Rewriter, node: Node, inputs: list[str], params: QuantParams, result: QuantParams | None, rank: int = 0
) -> None:
    attrs = {"params": params, "rank": rank, "result": result if result and result.highest == 255 else None}
    graph.replace(node, Node("weebill.Requantize", inputs, node.outputs, attrs, node.name))


def _tabulate(graph: Rewriter, roots: dict[Node, Node]) -> tuple[dict[str, Array], dict[str, int]]:
    """Return each node's result for the 256 values of its root, and the rank to which constants have raised it."""
    tables: dict[str, Array] = {}
    ranks: dict[str, int] = {}
    for node, root in roots.items():
        name = node.outputs[0]
        if node is root:
            dtype = integer_type(graph, root)
            assert dtype is not None
            tables[name], ranks[name] = (np.arange(256) + integer_range(dtype)[0]).astype(dtype), 0
        else:
            tables[name] = _evaluate(graph, node, tables)
            broadcast = node.inputs if node.op in _BROADCASTING else _variables(graph, node)
            ranks[name] = max(ranks[x] if x in ranks else graph.constants[x].ndim for x in broadcast)
    return tables, ranks


def _evaluate(graph: Rewriter, node: Node, tables: dict[str, Array]) -> Array:
    inputs = [tables[x] if x in tables else graph.constants[x].squeeze() if x else None for x in node.inputs]
    operator = ops.create(node)
    with blaming(node), np.errstate(all="ignore"):
        operator.infer(*[None if value is None else known(value) for value in inputs])
        return np.asarray(operator.evaluate(*inputs))
