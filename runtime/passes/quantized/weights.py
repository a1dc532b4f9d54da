"""Dequantizes at load the constants of layers that run in float, so that every float rewrite applies to them."""

import numpy as np

from ... import ops
from ...errors import blaming
from ...graph import Node
from ...steps.tensor import known
from ..folding import fold_constants
from ..rewrite import Rewriter
from . import DEQUANTIZING
from .integer_layers import static_layer


def dequantize_weights(graph: Rewriter) -> None:
    for node in graph.nodes(*DEQUANTIZING):
        if not all(name in graph.constants for name in node.inputs if name) or len(node.outputs) != 1:
            continue
        readers = [reader for reader in graph.readers(node.outputs[0]) if reader.inputs[1:2] == node.outputs]
        if any(static_layer(graph, reader) for reader in readers) or _gather_first(graph, node):
            continue
        inputs = [graph.constants.get(name) for name in node.inputs]
        operator = ops.create(node)
        with blaming(node), np.errstate(all="ignore"):
            operator.infer(*[None if value is None else known(value) for value in inputs])
            graph.constants[node.outputs[0]] = np.asarray(operator.evaluate(*inputs), order="C")
        graph.replace(node)
    fold_constants(graph)


def _gather_first(graph: Rewriter, node: Node) -> bool:
    """Keep a table with one scale small, by dequantizing only the rows that are looked up. Return whether it is one."""
    gather = graph.sole_reader(node.outputs[0], "Gather")
    if gather is None or node.op != "DequantizeLinear" or node.attrs.get("block_size"):
        return False
    if (
        gather.inputs[0] != node.outputs[0]
        or gather.inputs[1] in graph.constants
        or graph.scalar(node.inputs[1]) is None
    ):
        return False
    rows = graph.name(gather.outputs[0])
    graph.replace(
        gather,
        Node("Gather", [node.inputs[0], gather.inputs[1]], [rows], gather.attrs, gather.name),
        Node(node.op, [rows, *node.inputs[1:]], gather.outputs, node.attrs, node.name),
    )
    return True
