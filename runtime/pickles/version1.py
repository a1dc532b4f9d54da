"""Brings the graph of a pickle of version 1 up to date: its fused nodes are spelled out, and it is optimised again.

The numbers and the orders of inputs here are those of version 1, and must not follow the runtime's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import element_type
from ..graph import Array, Graph, Node
from ..onnx.file import CURRENT
from ..ops.decompose import Decomposition
from ..passes import optimize
from ..passes.rewrite import Rewriter

_CLAMP, _GATE, _AFFINE = 1, 2, 4
_FUNCTIONS = {
    3: "LeakyRelu alpha", 5: "HardSigmoid alpha beta", 6: "Sigmoid", 7: "Tanh", 8: "Gelu", 9: "Gelu", 10: "Swish alpha",
    11: "Mish", 12: "Selu alpha gamma", 13: "Softplus", 14: "Erf", 15: "Exp", 17: "Sqrt", 18: "Reciprocal", 19: "Log",
    20: "Abs", 21: "Sign", 22: "Floor", 23: "Ceil", 24: "Round", 25: "Sin", 26: "Cos",
}  # fmt: skip
"""The other functions after a convolution: each one's operator, and the attributes that take its parameters."""
_GELU_TANH = 9
_UNSIGNED = {15: 21, 255: 2, 65535: 4}
"""ONNX's type for each highest code."""


class _Spelling(Decomposition):
    """Each public method takes the inputs of one kind of fused node, and returns the name of its result."""

    def __init__(self, node: Node, graph: Rewriter) -> None:
        super().__init__(node, CURRENT, graph)
        self.graph, self.attrs = graph, node.attrs

    def _float(self, value: float) -> str:
        return self.constant(value, np.float32)

    def _function(self, x: str, kind: int, alpha: float, beta: float) -> str:
        if kind == _CLAMP:
            return self.add("Clip", x, self._float(alpha), self._float(beta))
        if kind == _GATE:
            return self.add("Mul", x, self.add("HardSigmoid", x, alpha=alpha, beta=beta))
        if kind == _AFFINE:
            x = x if alpha == 1 else self.add("Mul", x, self._float(alpha))
            return x if beta == 0 else self.add("Add", x, self._float(beta))
        op, *names = _FUNCTIONS[kind].split()
        attrs: dict[str, Any] = dict(zip(names, (alpha, beta), strict=False))
        return self.add(op, x, opset=24, **({"approximate": "tanh"} if kind == _GELU_TANH else attrs))

    def _finished(self, y: str) -> str:
        for function in self.attrs.get("then", ()):
            y = self._function(y, *function[:3])
        return y

    def _window(self) -> dict[str, Any]:
        return {name: value for name, value in self.attrs.items() if name not in ("then", "holds", "paired")}

    def _rounded(self, x: str, scale: float, low: int, high: int) -> str:
        """`low` and `high` are the extreme codes, less the zero point."""
        parameters = self._float(scale), self.constant(-low, element_type(_UNSIGNED[high - low]))
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *parameters), *parameters)

    def _static_input(self, x: str, scale: str, zero: str, factors: str = "") -> str:
        zero_point = self.graph.constants[zero]
        low = int(np.iinfo(zero_point.dtype).min) - zero_point.item()
        x = self.add("Mul", x, factors) if factors else x
        return self._rounded(x, self.graph.constants[scale].item(), low, low + 255)

    def _dequantized(self, codes: Array, scales: str, zeros: str, axis: int) -> str:
        """A grouped deconvolution's parameters repeat for each group."""
        parameters = [self.graph.constants[name][: codes.shape[axis]] for name in (scales, zeros) if name]
        return self.add("DequantizeLinear", *map(self.graph.constant, [codes, *parameters]), axis=axis)

    def _dynamic_layer(self, op: str, scale: str, codes: str, scales: Array, zeros: str, **attrs: Any) -> str:
        source = self.graph.producer(scale)
        assert source is not None
        sums = self.add(op, source.outputs[0], codes, source.outputs[2], zeros, **attrs)
        return self.add("Mul", self.add("Cast", sums, to=1), self.add("Mul", scale, self.graph.constant(scales)))

    def conv(self, *inputs: str) -> str:
        return self._finished(self.add(self.node.op.removeprefix("weebill."), *inputs, **self._window()))

    def integer_conv(self, *inputs: str) -> str:
        x, scale, zero, codes, scales, zeros, bias, factors = inputs
        op, constants = self.node.op.removeprefix("weebill.Integer"), self.graph.constants
        if scale in constants:
            weights = self._dequantized(constants[codes], scales, zeros, int(op != "Conv"))
            y = self.add(op, self._static_input(x, scale, zero, factors), weights, bias, **self._window())
        else:
            by_channel = constants[scales].reshape(-1, *[1] * (constants[codes].ndim - 2))
            y = self._dynamic_layer("ConvInteger", scale, codes, by_channel, zeros, **self._window())
        return self._finished(y)

    def integer_matmul(self, cells: str, scale: str, _: str, codes: str, scales: str, zeros: str) -> str:
        source, constants = self.graph.producer(cells), self.graph.constants
        assert source is not None
        if scale not in constants:
            return self._dynamic_layer("MatMulInteger", scale, codes, constants[scales], zeros)
        matrix = constants[codes].T if self.attrs["transposed"] else constants[codes]
        return self.add("MatMul", self._static_input(*source.inputs), self._dequantized(matrix, scales, zeros, 1))

    def requantize(self, x: str, table: str = "") -> str:
        if table:  # No standard operator looks codes up as fast.
            attrs = {"parameters": self.attrs["grid"], "rank": self.attrs.get("rank", 0)}
            self.nodes.append(Node(self.node.op, [x, table], [self.graph.name()], attrs, self.node.name))
            return self.nodes[-1].outputs[0]
        y, rank = self._rounded(x, *self.attrs["grid"]), self.attrs.get("rank", 0)
        return self.add("Mul", y, self.constant(np.ones((1,) * rank), np.float32)) if rank else y

    def hard_gate(self, x: str) -> str:
        return self.add("Mul", x, self.add("HardSigmoid", x, **self.attrs))

    def attention(self, *inputs: str) -> str:
        names = list(inputs)
        for part in self.attrs["nodes"]:
            sources = [names[int(number)] for number in part.inputs]
            is_flat = part.op == "weebill.FlatSoftmax"
            names.append(
                self.add("Softmax" if is_flat else part.op, *sources, opset=11 if is_flat else 21, **part.attrs)
            )
        return names[-1]

    def flat_softmax(self, x: str) -> str:
        return self.add(self.node.op.removeprefix("weebill.Flat"), x, opset=11, **self.attrs)

    def normalize(self, x: str, scale: str, bias: str) -> str:
        axes = self.constant(self.attrs["axes"])
        if self.attrs["centred"]:
            x = self.add("Sub", x, self.add("ReduceMean", x, axes))
        variance = self.add("ReduceMean", self.add("Mul", x, x), axes)
        epsilon = self.add("CastLike", self.constant(self.attrs["epsilon"], np.float64), x)
        y = self.add("Div", x, self.add("Sqrt", self.add("Add", variance, epsilon)))
        return self.plus(self.add("Mul", y, scale) if scale else y, bias)

    def matmul_bits(self, a: str, b: str) -> str:
        source = self.graph.producer(b)
        assert source is not None
        return self.add("com.microsoft.MatMulNBits", a, *source.inputs, opset=1, **source.attrs)


_FORMS: dict[str, Callable[..., str]] = {
    "weebill.Conv": _Spelling.conv,
    "weebill.ConvTranspose": _Spelling.conv,
    "weebill.IntegerConv": _Spelling.integer_conv,
    "weebill.IntegerConvTranspose": _Spelling.integer_conv,
    "weebill.IntegerMatMul": _Spelling.integer_matmul,
    "weebill.Requantize": _Spelling.requantize,
    "weebill.HardGate": _Spelling.hard_gate,
    "weebill.Attention": _Spelling.attention,
    "weebill.FlatSoftmax": _Spelling.flat_softmax,
    "weebill.FlatLogSoftmax": _Spelling.flat_softmax,
    "weebill.Normalize": _Spelling.normalize,
}


def migrate(old: Graph) -> Graph:
    graph = Rewriter(old)
    for node in graph.nodes("weebill.DynamicGrid"):
        graph.replace(node, Node("DynamicQuantizeLinear", node.inputs, [graph.name(), *node.outputs], {}, node.name))
    for node in graph.nodes(*_FORMS):
        _spell_out(graph, node, _FORMS[node.op])
    for node in graph.nodes("MatMul"):
        if graph.producer(node.inputs[1], "weebill.DequantizeBits"):
            _spell_out(graph, node, _Spelling.matmul_bits)
    return optimize(graph.finish())


def _spell_out(graph: Rewriter, node: Node, form: Callable[..., str]) -> None:
    parts = _Spelling(node, graph)
    form(parts, *node.inputs)
    parts.nodes[-1].outputs = node.outputs
    graph.replace(node, *parts.nodes)
