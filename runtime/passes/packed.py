"""Gives a float16 or quantized matrix to operators that read it as it is, so that it is never expanded as a whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph import Array, Node
from ..lowering.packed import Format
from ..records import NamedTuple
from .rewrite import Rewriter

LEAST_CONV_WEIGHTS = 1 << 16
"""Fewer weights would save little, and the rewrites of convolutions need their floats."""


class Use(NamedTuple):
    """A node that multiplies by a matrix, which it takes `transposed` or not; or looks up columns of that."""

    node: Node
    transposed: bool


def uses_of(graph: Rewriter, name: str, swapped: bool = False) -> list[Use] | None:
    """Return what reads a matrix, through any Transposes and Casts to float32; or None if a reader needs floats."""
    uses: list[Use] = []
    for node in graph.readers(name):
        attrs, others = node.attrs, [other for other in node.inputs if other != name]
        if len(node.outputs) != 1 or len(others) != len(node.inputs) - 1:
            return None
        if node.op == "Transpose" and attrs.get("perm") in (None, (1, 0)):
            found = uses_of(graph, node.outputs[0], not swapped)
        elif node.op == "Cast" and attrs["to"] == 1:
            found = uses_of(graph, node.outputs[0], swapped)
        elif not others or others[0] in graph.constants:
            found = None
        elif node.op in ("MatMul", "Gemm") and node.inputs[1] == name and not attrs.get("transA"):
            found = [Use(node, swapped != bool(attrs.get("transB")))]
        elif node.op == "Gather" and node.inputs[0] == name and attrs.get("axis", 0) in (0, -2) and not swapped:
            found = [Use(node, True)]
        else:
            found = None
        if found is None:
            return None
        uses += found
    return None if graph.is_output(name) else uses


def large_conv(graph: Rewriter, name: str, weights: Array) -> Node | None:
    """Return the one reader of weights, if it is a Conv without groups that is worth unpacking them for in each run."""
    cast = graph.sole_reader(name, "Cast")
    name = cast.outputs[0] if cast and cast.attrs["to"] == 1 and cast.outputs else name
    conv = graph.sole_reader(name, "Conv")
    if conv is None or conv.inputs[1] != name or conv.attrs.get("group", 1) != 1 or conv.inputs[0] in graph.constants:
        return None
    if conv.name in graph.float16_layers:
        return None
    return conv if weights.ndim > 2 and weights.size >= LEAST_CONV_WEIGHTS else None


def _is_exact_in_float16(x: Array) -> bool:
    """Tell this by the bits of float32 numbers, which is several times faster than to convert them."""
    if np.bitwise_or.reduce(x.view(np.uint32), None) & 0x1FFF:
        return False
    sizes = np.abs(x)
    if sizes.min() < 2**-14 and (sizes[sizes < 2**-14] % np.float32(2**-24)).any():
        return False
    return bool(sizes.max() <= 65504)


class Packer:
    """Replaces the readers of matrices. Constants that are the same memory become one, so tied weights stay so."""

    def __init__(self, graph: Rewriter) -> None:
        self.graph = graph
        self._names: dict[Any, str] = {}

    def replace(self, nodes: list[Node], form: Format, *parts: "Array | None") -> None:
        """Replace products and look-ups by a matrix, whose `parts` are its values, its scales and its zero points."""
        names = [self._constant(part) for part in parts]
        if form.bits < 8 and parts[1] is not None:
            form = form._replace(half_scales=_is_exact_in_float16(parts[1]))
        for node in nodes:
            if node.op in ("MatMul", "Gemm"):
                self.graph.replace(node, *self._product(node, form, names))
            else:
                inputs = [node.inputs[1], *names]
                self.graph.replace(node, Node("weebill.PackedGather", inputs, node.outputs, form._asdict(), node.name))

    def replace_weights(self, conv: Node, values: Array, scales: "Array | None", zeros: "Array | None") -> None:
        """Give a convolution float16 or 8-bit weights. Scales and zero points have a row for each output channel."""
        matrix = values.reshape(len(values), -1)
        columns, depth = matrix.shape
        form = Format(depth, columns, 8 * values.itemsize, depth, True, taps=depth // values.shape[1])
        names, floats = [self._constant(part) for part in (matrix, scales, zeros)], self.graph.name(conv.inputs[1])
        attrs = form._asdict() | {"shape": values.shape}
        self.graph.insert(conv, Node("weebill.PackedWeights", names, [floats], attrs, conv.name))
        self.graph.set_input(conv, 1, floats)

    def tie(self) -> None:
        """Let each look-up read the panels of a product by the same values."""
        for node in self.graph.nodes("weebill.PackedGather"):
            for reader in self.graph.readers(node.inputs[1]):
                if reader.op == "weebill.PackedMatMul" and reader.attrs["transposed"]:
                    node.attrs |= {"tied": True, "quantizes_input": reader.attrs["quantizes_input"]}

    def _constant(self, value: "Array | None") -> str:
        if value is None:
            return ""
        value = np.ascontiguousarray(value)
        key = value.__array_interface__["data"][0], value.dtype, value.shape
        if key not in self._names:
            self._names[key] = self.graph.constant(value, "packed")
        return self._names[key]

    def _product(self, node: Node, form: Format, names: list[str]) -> list[Node]:
        nodes: list[Node] = []

        def add(op: str, inputs: Sequence[str], **attrs: Any) -> str:
            nodes.append(Node(op, [*inputs], [self.graph.name(node.outputs[0])], attrs, node.name))
            return nodes[-1].outputs[0]

        def times(x: str, factor: float) -> str:
            return x if factor == 1 else add("Mul", [x, self.graph.constant(np.array(factor, np.float32))])

        a, addend, beta = node.inputs[0], "".join(node.inputs[2:]), node.attrs.get("beta", 1)
        if form.quantizes_input:
            a = add("weebill.QuantizeBlocks", [a], depth=form.depth, bits=form.bits, block=form.block)
        y = times(add("weebill.PackedMatMul", [a, *names], **form._asdict()), node.attrs.get("alpha", 1))
        if addend and beta:
            add("Add", [y, times(addend, beta)])
        nodes[-1].outputs = node.outputs
        return nodes


def keep_halves(graph: Rewriter, names: list[str]) -> None:
    """Keep the float16 constants `names` in that type, where their readers can widen them as they go."""
    packer = Packer(graph)
    for name in filter(graph.constants.__contains__, names):
        halves = graph.constants[name].view(np.uint16)
        if conv := large_conv(graph, name, halves):
            packer.replace_weights(conv, halves, None, None)
        for node, transposed in (halves.ndim == 2 and uses_of(graph, name)) or ():
            depth, columns = halves.shape[::-1] if transposed else halves.shape
            packer.replace([node], Format(depth, columns, 16, depth, transposed), halves, None, None)
    packer.tie()
