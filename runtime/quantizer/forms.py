"""The forms that a layer can take, and the standard operators that express each."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ..dtypes import type_code
from ..graph import Graph, Node
from ..passes.rewrite import Rewriter
from .calibration import Statistics
from .editing import edited
from .layers import Layer, WeightView
from .rounding import INT4_BLOCK, InputCode, WeightCode, input_code, weight_code


class Precision:
    """One way to quantize one set of weights. This one stores them in `bits` bits, and computes in float.

    With `statistics`, the weights' codes are fitted to the layer's input.
    """

    integer = False
    """The products are taken in integers."""

    def __init__(self, weights: WeightView, statistics: Statistics | None = None, bits: int = 8) -> None:
        self.weights = weights
        self.statistics = statistics
        self.bits = bits

    def __str__(self) -> str:
        return f"int{self.bits} weights"

    @cached_property
    def code(self) -> WeightCode:
        return weight_code(self.weights, self.bits, self.statistics)

    def write(self, editor: Rewriter, node: Node) -> None:
        weights, name = self.weights, node.inputs[self.weights.index]
        inputs = [editor.constant(self.code.codes, name), editor.constant(self.code.scale, "scale")]
        attrs = {"axis": weights.input_axis, "block_size": INT4_BLOCK}
        if self.bits == 8:
            attrs = {"axis": weights.output_axis}
        if self.integer:
            # ONNX Runtime's integer operators need the zero points spelled out.
            inputs.append(editor.constant(np.zeros(self.code.scale.shape, np.int8), "zero"))
        floats = Node("DequantizeLinear", inputs, [editor.name("q")], attrs)
        if self.integer or editor.home(node) is editor.graph:
            editor.insert(node, floats)
        else:
            # ONNX Runtime refuses to load a subgraph that dequantizes outer weights for a float MatMul.
            editor.prepend(floats)
        editor.set_input(node, weights.index, floats.outputs[0])


class Table(Precision):
    """An embedding table with a scale for each row. Only the rows that are looked up are dequantized."""

    def write(self, editor: Rewriter, node: Node) -> None:
        table, indices = node.inputs
        codes = _add(editor, node, "Gather", [editor.constant(self.code.codes, table), indices])
        scales = _add(editor, node, "Gather", [editor.constant(self.code.scale[:, None], "scale"), indices])
        rows = _add(editor, node, "DequantizeLinear", [codes, editor.constant(np.ones((), np.float32), "one")])
        editor.replace(node, Node("Mul", [rows, scales], node.outputs, name=node.name))


class Tied(Precision):
    """Weights that are both looked up and multiplied. They are stored once, as the table."""

    def write(self, editor: Rewriter, node: Node) -> None:
        codes, scale = (part.T if self.weights.output_axis else part for part in self.code)
        attrs = {"axis": 0} if self.bits == 8 else {"axis": 1, "block_size": INT4_BLOCK}
        inputs, table = [editor.constant(codes, "table"), editor.constant(scale, "scale")], editor.name("q")
        nodes = [Node("DequantizeLinear", inputs, [table], attrs)]
        nodes.append(Node("Transpose", [table], [editor.name("q")], {"perm": (1, 0)}))
        editor.prepend(*nodes)
        for name, transposed in self.weights.ties.items():
            editor.redirect(name, nodes[transposed].outputs[0])


class Static(Precision):
    """Integer products, with the input's range from calibration. The bias and the output stay float.

    The multiplication before QuantizeLinear also keeps other runtimes from taking that node for the end of the layer
    before, which they would then round a second time, bias and all.
    """

    integer = True
    weights: Layer

    def __init__(self, weights: WeightView, statistics: Statistics | None, ranges: Statistics) -> None:
        super().__init__(weights, statistics)
        self._ranges = ranges

    def __str__(self) -> str:
        return "int8"

    @cached_property
    def input(self) -> InputCode:
        return input_code(self._ranges, equalise=self.statistics is not None)

    @cached_property
    def code(self) -> WeightCode:
        layer = self.weights
        paired = layer.is_matrix or (layer.node.op == "Conv" and max(layer.values.shape[2:]) == 1)
        return weight_code(layer, 8, self.statistics, self.input.multipliers, paired)

    def write(self, editor: Rewriter, node: Node) -> None:
        layer = self.weights
        later_axes = -1 - layer.channel_axis if layer.is_matrix else layer.values.ndim - 2
        multipliers = editor.constant(self.input.multipliers.reshape(-1, *[1] * later_axes), "multipliers")
        scale = editor.constant(np.ones((), np.float32), "one")
        zero_point = editor.constant(np.array(self.input.zero_point, np.uint8), "zero")
        x = _add(editor, node, "Mul", [node.inputs[0], multipliers])
        x = _add(editor, node, "QuantizeLinear", [x, scale, zero_point])
        editor.set_input(node, 0, _add(editor, node, "DequantizeLinear", [x, scale, zero_point]))
        super().write(editor, node)


class Dynamic(Precision):
    """An integer matrix product whose input's range is taken on every run."""

    integer = True

    def __str__(self) -> str:
        return "dynamic int8"

    @cached_property
    def code(self) -> WeightCode:
        return weight_code(self.weights, 8, self.statistics, paired=True)

    def write(self, editor: Rewriter, node: Node) -> None:
        constant = editor.constant
        x, weights, *bias = node.inputs
        if node.attrs.get("transA"):
            x = _add(editor, node, "Transpose", [x])
        # Layers with one input share its codes: `merge_duplicates` sees to that.
        codes, scale, zero_point = (editor.name(hint) for hint in ("codes", "scale", "zero"))
        editor.insert(node, Node("DynamicQuantizeLinear", [x], [codes, scale, zero_point]))
        matrix = constant(self.code.codes.T if self.weights.input_axis else self.code.codes, weights)
        zeros = constant(np.zeros(self.code.scale.shape, np.int8), "zero")
        sums = editor.name()
        editor.insert(node, Node("MatMulInteger", [codes, matrix, zero_point, zeros], [sums], name=node.name))
        sums = _add(editor, node, "Cast", [sums], {"to": type_code(np.dtype(np.float32))})
        scales = constant(self.code.scale * np.float32(node.attrs.get("alpha", 1)), "scale")
        last = Node("Mul", [sums, _add(editor, node, "Mul", [scale, scales])], node.outputs)
        if bias and (beta := node.attrs.get("beta", 1)):
            if beta != 1:
                bias = [_add(editor, node, "Mul", [*bias, constant(np.array(beta, np.float32), "beta")])]
            last = Node("Add", [_add(editor, node, "Mul", last.inputs), *bias], node.outputs)
        editor.replace(node, last)


def _add(editor: Rewriter, before: Node, op: str, inputs: list[str], attrs: dict[str, int] | None = None) -> str:
    """Add a node, and return its output."""
    name = editor.name("q")
    editor.insert(before, Node(op, inputs, [name], attrs))
    return name


def quantized(graph: Graph, forms: Iterable[Precision]) -> Graph:
    """A copy of the graph with these forms in it."""
    changes = [(form.weights.node, form) for form in forms]
    return edited(graph, changes, lambda editor, node, form: form.write(editor, node))
