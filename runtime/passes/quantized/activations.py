"""Keeps the activations of integer convolutions in 8-bit codes from one layer to the next.

The passes before this one leave floats everywhere, rounded by weebill.Requantize or by the layer that reads them. This
one builds a twin in codes beside each such tensor that a convolution makes or reads, and beside whatever follows from
those by moving, pooling, joining, adding or multiplying them. A reader that still needs floats dequantizes the twin.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ...graph import Array, Node
from ...lowering.codes import Quantization
from ...lowering.functions import CLAMP
from ...ops.activation import activation_of
from ...ops.quantized.linear import code_range
from ..rewrite import Rewriter
from .parameters import keeps_values

LAYERS = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
MOST_MOVES = 16
_SAME = np.arange(256, dtype=np.uint8)


class Twin(NamedTuple):
    codes: str
    quantization: Quantization


def keep_activations_quantized(graph: Rewriter) -> None:
    nodes, twins = list(graph.nodes()), Twins(graph)
    inputs = {node: key for node in graph.nodes(*LAYERS) if (key := _static_input(graph, node))}
    counts = Counter(inputs.values())
    changes: dict[Node, str] = {}
    for node in nodes:
        x = node.inputs[0] if node.inputs else ""
        if node in inputs:
            # A layer that is alone in reading floats rounds them itself, in whichever way suits its method.
            _, quantization, factors = inputs[node]
            if counts[inputs[node]] > 1 or (not factors and (twins.can_find(x) or twins.follows_codes(x))):
                changes[node] = twins.quantized(node, x, quantization, factors)
        elif node.op == "weebill.Requantize":
            if twins.follows_codes(x):
                twins.find(node.outputs[0])
        elif x in twins.made and _moves(node):
            twins.find(node.outputs[0])
    for node, codes in changes.items():
        graph.set_input(node, 0, codes)
        graph.set_input(node, 7, "")
        node.attrs = {**node.attrs, "already_quantized": True}
    # From the last node back, so that floats which only other such floats need are gone before their turn.
    for node in reversed(nodes):
        for name in node.outputs:
            if name in twins.made and graph.producer(name) is node:
                _dequantize_for_readers(graph, name, twins.made[name])


def _static_input(graph: Rewriter, layer: Node) -> tuple[str, Quantization, str] | None:
    """The floats that a layer quantizes, how, and their factors."""
    x, scale, zero, *_, factors = layer.inputs
    if scale not in graph.constants:
        return None
    zero_point = graph.constants[zero]
    return x, Quantization(graph.constants[scale].item(), zero_point.item() - code_range(zero_point.dtype)[0]), factors


def _moves(node: Node) -> bool:
    """Whether a node only picks among the elements of its first input."""
    return node.op == "Split" or keeps_values(node)


def _dequantize_for_readers(graph: Rewriter, name: str, twin: Twin) -> None:
    """Each has a node of its own, so that the floats can stay in its chain. A graph's output keeps its producer."""
    attrs = {"quantization": tuple(twin.quantization)}
    for reader in graph.readers(name):
        if reader.op in ("Shape", "Size"):
            graph.set_input(reader, 0, twin.codes)
            continue
        if reader.op == "GlobalAveragePool":
            pool = Node("weebill.QuantizedGlobalAveragePool", [twin.codes], reader.outputs, attrs, reader.name)
            graph.replace(reader, pool)
            continue
        floats = graph.name(name)
        graph.insert(reader, Node("weebill.Dequantize", [twin.codes], [floats], attrs, reader.name))
        for index in [index for index, source in enumerate(reader.inputs) if source == name]:
            graph.set_input(reader, index, floats)
    if (node := graph.producer(name)) is not None and len(node.outputs) == 1:
        graph.replace(node, Node("weebill.Dequantize", [twin.codes], [name], attrs, node.name))


class Twins:
    """Adds the nodes on codes. Those that nobody comes to read go by themselves."""

    def __init__(self, graph: Rewriter) -> None:
        self.graph = graph
        self.made: dict[str, Twin] = {}
        self._quantized: dict[Any, str] = {}
        self._shared: set[str] = set()

    def _add(self, before: Node, op: str, *inputs: str, **attrs: Any) -> str:
        name = self.graph.name("codes")
        self.graph.insert(before, Node(op, list(inputs), [name], attrs, before.name))
        return name

    def can_find(self, name: str) -> bool:
        for _ in range(MOST_MOVES):
            node = self.graph.producer(name)
            if name in self.made or node is None:
                return name in self.made
            if node.op == "weebill.Requantize":
                _, low, high = node.attrs["parameters"]
                return high - low == 255 and (len(node.inputs) == 1 or node.attrs.get("result") is not None)
            if not _moves(node):
                break
            name = node.inputs[0]
        return False

    def find(self, name: str) -> Twin | None:
        """The twin of floats that have been rounded to 8-bit codes."""
        node = self.graph.producer(name)
        if name in self.made or node is None or not self.can_find(name):
            return self.made.get(name)
        if node.op == "weebill.Requantize":
            scale, low, _ = node.attrs["parameters"]
            quantization, table = Quantization(scale, -low), _SAME
            codes = self.quantized(node, node.inputs[0], quantization)
            if len(node.inputs) > 1:
                quantization = Quantization(*node.attrs["result"])
                table = quantization.codes(self.graph.constants[node.inputs[1]])
            self.made[name] = Twin(self._look_up(node, codes, table, node.attrs.get("rank", 0)), quantization)
        elif source := self.find(node.inputs[0]):
            outputs = [output and self.graph.name("codes") for output in node.outputs]
            self.graph.insert(node, Node(node.op, [source.codes, *node.inputs[1:]], outputs, node.attrs, node.name))
            self.made |= {a: Twin(b, source.quantization) for a, b in zip(node.outputs, outputs, strict=True) if a}
        if self.graph.sole_reader(name) is None:
            self._shared.add(self.made[name].codes)
        return self.made[name]

    def _look_up(self, before: Node, codes: str, table: Array, rank: int = 0) -> str:
        """One table takes the place of two, unless others need the codes between them."""
        earlier = None if codes in self._shared else self.graph.producer(codes, "weebill.LookUp")
        if earlier is not None:
            codes, table = earlier.inputs[0], table[self.graph.constants[earlier.inputs[1]]]
            rank = max(rank, earlier.attrs["rank"])
        if not rank and np.array_equal(table, _SAME):
            return codes
        return self._add(before, "weebill.LookUp", codes, self.graph.constant(table, "table"), rank=rank)

    def _arithmetic(self, name: str) -> tuple[Node, tuple[float, float] | None] | None:
        """The sum or the product of codes that makes a tensor, and the bounds that it is then clamped to."""
        node, clamp = self.graph.producer(name), None
        if node is not None and (function := activation_of(node, self.graph.constants)) and function.kind == CLAMP:
            node, clamp = self.graph.producer(node.inputs[0]), (function.alpha, function.beta)
        if node is None or node.op not in ("Add", "Mul") or np.isnan(clamp or 0).any():
            return None
        return (
            (node, clamp) if any(x in self.made for x in node.inputs) and all(map(self.can_find, node.inputs)) else None
        )

    def _is_near_codes(self, name: str) -> bool:
        return name in self.made or bool(self.graph.producer(name, *LAYERS) or self._arithmetic(name))

    def follows_codes(self, name: str) -> bool:
        """Whether the codes of a tensor can be had without a pass over floats."""
        joined = self.graph.producer(name, "Concat")
        return any(map(self._is_near_codes, joined.inputs if joined else [name]))

    def quantized(self, before: Node, name: str, quantization: Quantization, factors: str = "") -> str:
        """The codes of any floats, made ahead of the node `before`."""
        key = (name, quantization, factors, self.graph.home(before))
        if key not in self._quantized:
            joined = self.graph.producer(name, "Concat")
            if joined and not factors and self.follows_codes(name):
                parts = [self._round(before, part, quantization) for part in joined.inputs]
                self._quantized[key] = self._add(before, "Concat", *parts, **joined.attrs)
            else:
                self._quantized[key] = self._round(before, name, quantization, factors)
        return self._quantized[key]

    def _round(self, before: Node, name: str, quantization: Quantization, factors: str = "") -> str:
        if not factors and (twin := self.find(name)):
            return self._look_up(before, twin.codes, quantization.codes(twin.quantization.values()))
        if not factors and (found := self._arithmetic(name)):
            node, clamp = found
            a, b = filter(None, map(self.find, node.inputs))
            quantizations = tuple(a.quantization), tuple(b.quantization), tuple(quantization)
            op = f"weebill.Quantized{node.op}"
            return self._add(before, op, a.codes, b.codes, quantizations=quantizations, clamp=clamp)
        return self._add(before, "weebill.Quantize", name, factors, quantization=tuple(quantization))
