"""The step of assign_types.py that chooses the int8 tensors.

A tensor can be int8 without any loss if a weebill.Requantize has rounded it to 8 bits, or if it only picks elements
from such a one. It is int8 if that saves a pass over floats: where an integer convolution reads or makes it, and where
it is a function, a sum, a product or a Concat of other int8 tensors.
"""

from typing import Any

import numpy as np

from ...graph import Array, Node
from ...lowering.functions import CLAMP
from ...lowering.int8 import Bounds
from ...ops.activation import activation_of
from ...steps.quantized import QuantParams
from ..conv_functions import MOST_FUNCTIONS, function_of
from ..typed_graph import FLOAT32, TypedGraph, is_conv
from . import INTEGER_CONVS
from .parameters import keeps_values, without_factors

_IDENTITY = np.arange(256, dtype=np.uint8)


def choose_int8(typed: TypedGraph) -> None:
    graph, chosen = typed.graph, _Chooser(typed).choose()
    writer = _Writer(typed)
    for node in graph.nodes():
        params = typed.types.get(node.inputs[0]) if node.inputs else None
        if node in chosen:
            writer.replace(node, chosen[node])
        elif node.op in INTEGER_CONVS and "input" in node.attrs:
            typed.assign(node, {0: node.attrs.pop("input")}, FLOAT32)
        elif params and _moves(node):
            typed.assign(node, {0: params}, params)
        elif params and node.op == "GlobalAveragePool":
            pool = Node("weebill.GlobalAveragePool", node.inputs, node.outputs, {}, node.name)
            graph.replace(node, pool)
            typed.assign(pool, {0: params}, FLOAT32)


def _moves(node: Node) -> bool:
    """Return whether a node only picks among the elements of its first input."""
    return node.op == "Split" or keeps_values(node)


def _arithmetic(typed: TypedGraph, name: str) -> tuple[Node | None, Bounds | None]:
    """Return the Add or the Mul that makes a tensor, if one does, and the bounds that it is then clamped to."""
    graph, clamp = typed.graph, None
    node = graph.producer(name)
    if node is not None and (function := activation_of(node, graph.constants)) and function.kind == CLAMP:
        node, clamp = graph.producer(node.inputs[0]), (function.alpha, function.beta)
    if node is None or node.op not in ("Add", "Mul") or (clamp and np.isnan(clamp).any()):
        return None, None
    return node, clamp


class _Chooser:
    """Finds the Requantize nodes whose results are to be int8. It changes nothing."""

    def __init__(self, typed: TypedGraph) -> None:
        self.typed, self.graph = typed, typed.graph
        self.origins: dict[str, Node] = {}
        """This maps each tensor that can be int8 to the node that has rounded its values."""
        self.chosen: dict[Node, bool] = {}
        """This says for each chosen node whether the parts of a Concat before it are quantized one by one."""

    def choose(self) -> dict[Node, bool]:
        for node in self.graph.nodes():
            x = node.inputs[0] if node.inputs else ""
            if node.op == "weebill.Requantize" and node.attrs["result"]:
                self.origins[node.outputs[0]] = node
                if any(map(self._comes_from_int8, self._parts(x))):
                    self._choose(node.outputs[0])
            elif x in self.origins and _moves(node):
                self.origins.update(dict.fromkeys(filter(None, node.outputs), self.origins[x]))
            elif node.op in INTEGER_CONVS and "input" in node.attrs:
                self._choose(x)
        return self.chosen

    def _parts(self, name: str) -> list[str]:
        concat = self.graph.producer(name, "Concat")
        return concat.inputs if concat and len(concat.inputs) > 1 else [name]

    def _is_int8(self, name: str) -> bool:
        return self.origins.get(name) in self.chosen

    def _int8_operands(self, name: str) -> list[str]:
        """Return the inputs of the sum or the product that makes a tensor, if one is int8 and both can be."""
        node, _ = _arithmetic(self.typed, name)
        suits = node is not None and any(map(self._is_int8, node.inputs)) and self.origins.keys() >= {*node.inputs}
        return node.inputs if node is not None and suits else []

    def _comes_from_int8(self, name: str) -> bool:
        if self._is_int8(name) or self._int8_operands(name):
            return True
        # An integer convolution quantizes its result itself, after the functions that follow it.
        name, _ = without_factors(self.graph, name)
        for _ in range(MOST_FUNCTIONS):
            node = self.graph.producer(name)
            if node is None or function_of(self.graph, node, 5) is None:
                break
            name = next((x for x in node.inputs if x not in self.graph.constants), "")
        return self.graph.producer(name, *INTEGER_CONVS) is not None

    def _choose(self, name: str) -> None:
        """Make a tensor int8 if it can be, and so too the tensors from which it can be computed in int8."""
        waiting = [name]
        while waiting:
            node = self.origins.get(waiting.pop())
            if node is not None and node not in self.chosen:
                parts = self._parts(node.inputs[0])
                self.chosen[node] = len(parts) > 1 and any(map(self._comes_from_int8, parts))
                if len(parts) == 1 or self.chosen[node]:
                    waiting += [x for part in parts for x in self._int8_operands(part) or [part]]


class _Writer:
    """Replaces Requantize nodes, in the graph's order, by nodes that give int8."""

    def __init__(self, typed: TypedGraph) -> None:
        self.typed, self.graph = typed, typed.graph
        self._quantized: dict[Any, str] = {}

    def replace(self, node: Node, by_parts: bool) -> None:
        x, *table = node.inputs
        params, result = node.attrs["params"], node.attrs["result"]
        key = x, params, self.graph.home(node)
        if self.graph.producer(self._quantized.get(key, "")) is None:
            concat = self.graph.producer(x, "Concat")
            if concat is not None and by_parts:
                parts = [self._quantize(node, part, params, False) for part in concat.inputs]
                self._quantized[key] = self.typed.add(node, "Concat", parts, params, **concat.attrs)
            else:
                for_chain = not table and any(map(is_conv, self.graph.readers(node.outputs[0])))
                self._quantized[key] = self._quantize(node, x, params, for_chain)
        entries = result.quantize(self.graph.constants[table[0]]) if table else _IDENTITY
        y = self._look_up(node, self._quantized[key], entries, result, node.attrs["rank"])
        # The floats live on only if a graph returns them.
        self.graph.replace(node, Node("weebill.Convert", [y], node.outputs, {"to": FLOAT32}, node.name))
        self.graph.redirect(node.outputs[0], y)

    def _quantize(self, before: Node, name: str, params: QuantParams, for_chain: bool) -> str:
        """Return a tensor in int8, computed from int8 tensors where that is possible."""
        types = self.typed.types
        if isinstance(source := types.get(name), QuantParams):
            table = _IDENTITY if source == params else params.quantize(source.floats())
            return self._look_up(before, name, table, params)
        node, clamp = _arithmetic(self.typed, name)
        if node is not None and types.keys() >= {*node.inputs}:
            return self.typed.add(before, f"weebill.{node.op}", node.inputs, params, to=params, clamp=clamp)
        inputs = [*without_factors(self.graph, name)]
        return self.typed.add(before, "weebill.Convert", inputs, params, to=params, for_chain=for_chain)

    def _look_up(self, before: Node, name: str, table: Array, result: QuantParams, rank: int = 0) -> str:
        """Add a look-up in a table. It merges with a look-up before it, unless others need the tensor between them."""
        if not rank and table is _IDENTITY and self.typed.types[name] == result:
            return name
        earlier = self.graph.producer(name, "weebill.LookUp")
        if earlier is not None and (self.graph.sole_reader(name) or not self.graph.is_used(name)):
            name, earlier_table = earlier.inputs
            table, rank = table[self.graph.constants[earlier_table]], max(rank, earlier.attrs["rank"])
        inputs = [name, self.graph.constant(table, "table")]
        return self.typed.add(before, "weebill.LookUp", inputs, result, to=result, rank=rank)
