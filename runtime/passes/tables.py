"""Halves the memory of large embedding tables whose float32 values are all bfloat16 numbers, and loses nothing.

Most language models are trained in bfloat16, and exported for CPUs in float32. Quantizers then leave the table alone,
so it is often larger than all the other weights together.
"""

import numpy as np

from ..dtypes import type_code
from ..graph import Array, Graph, Node
from ..onnx.unread import UnreadMatrix
from ..steps.tensor import FLOAT, INT32
from .rewrite import Rewriter

_TILE_BYTES = 1 << 20


def read_tables(graph: Graph) -> None:
    """Read the tables that are still in a normalized graph's file: where that is exact, only each float's high half."""
    fixed = {info.name for info in graph.overridable}
    fixed |= {info.name for inner in graph.walk() for info in inner.outputs}
    for name, table in list(graph.constants.items()):
        if not isinstance(table, UnreadMatrix):
            continue
        readers = [node for inner in graph.walk() for node in inner.nodes if name in node.inputs]
        is_looked_up = all(node.op == "Gather" and name not in node.inputs[1:] for node in readers)
        halves = _high_halves(table) if is_looked_up and name not in fixed else None
        if halves is None:
            graph.constants[name] = np.asarray(table)
        else:
            _widen_after_look_ups(Rewriter(graph), name, halves)


def _high_halves(table: UnreadMatrix) -> Array | None:
    """Return the high 16 bits of each float, unless some low ones are set."""
    halves, rows = np.empty(table.shape, np.int16), max(1, _TILE_BYTES // (4 * table.shape[1]))
    for start in range(0, len(table), rows):
        bits = table[start : start + rows, :].view(INT32)
        if np.bitwise_or.reduce(bits, None) & 0xFFFF:
            return None
        np.right_shift(bits, 16, out=halves[start : start + rows], casting="unsafe")
    return halves


def _widen_after_look_ups(graph: Rewriter, name: str, halves: Array) -> None:
    table, shift = graph.constant(halves, name), graph.constant(np.array(1 << 16, INT32))
    for node in graph.readers(name):
        rows, wide, bits = (graph.name(name) for _ in range(3))
        graph.replace(
            node,
            Node("Gather", [table, *node.inputs[1:]], [rows], node.attrs, node.name),
            Node("Cast", [rows], [wide], {"to": type_code(INT32)}, node.name),
            Node("Mul", [wide, shift], [bits], name=node.name),
            Node("BitCast", [bits], node.outputs, {"to": type_code(FLOAT)}, node.name),
        )
    graph.finish()
