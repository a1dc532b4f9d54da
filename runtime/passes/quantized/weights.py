"""Decides what becomes of the quantized constants that no int8 layer takes."""

import numpy as np

from ... import ops
from ...errors import blaming
from ...graph import Node
from ...steps.tensor import known
from ..folding import fold_constants
from ..rewrite import Rewriter
from . import DEQUANTIZING
from .int8_weights import static_layer


def keep_narrow_weights(graph: Rewriter) -> None:
    """Keep the matrices that only float layers and look-ups read as small as they are in the file."""
    nodes = [*graph.nodes("weebill.DequantizeBits", "com.microsoft.GatherBlockQuantized")]
    for node in graph.nodes("DequantizeLinear"):
        values = graph.constants.get(node.inputs[0])
        if values is not None and values.ndim > 1 and node.outputs and not _is_for_int8_layer(graph, node):
            nodes.append(node)
    if nodes:
        from .packed import keep_packed

        keep_packed(graph, nodes)


def _is_for_int8_layer(graph: Rewriter, node: Node) -> bool:
    readers = graph.readers(node.outputs[0])
    return any(reader.inputs[1:2] == node.outputs and static_layer(graph, reader) for reader in readers)


def dequantize_weights(graph: Rewriter) -> None:
    """Dequantize the others at load, so that every rewrite of floats applies to them."""
    for node in graph.nodes(*DEQUANTIZING):
        if not all(name in graph.constants for name in node.inputs if name) or len(node.outputs) != 1:
            continue
        if _is_for_int8_layer(graph, node) or _gather_first(graph, node):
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
