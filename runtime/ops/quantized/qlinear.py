"""Quantized operators that are decomposed at load, into a float operator between DequantizeLinear and QuantizeLinear.

These are ONNX's two QLinear operators, and those in the domain com.microsoft that ONNX Runtime's quantizer writes.
"""

from typing import ClassVar

import numpy as np

from ...errors import ModelError, UnsupportedError
from ...graph import Node
from ...records import NamedTuple
from ..base import REQUIRED
from ..decompose import Decomposed, Decomposition
from ..window import Windowed


class Operand(NamedTuple):
    """The names of a quantized tensor, its scale and its zero point."""

    values: str
    scale: str
    zero_point: str

    def floats(self, s: Decomposition, axis: int = 1) -> str:
        return s.add("DequantizeLinear", *self, axis=axis)

    def quantize_alike(self, s: Decomposition, y: str, scale: str, zero_point: str, axis: int = 1) -> str:
        """Quantize `y`. Without a zero point, it gets this operand's type."""
        zero_point = zero_point or s.add("CastLike", s.constant(0, np.uint8), self.values)
        return s.add("QuantizeLinear", y, scale, zero_point, axis=axis)


def _two_operands(inputs: tuple[str, ...]) -> tuple[Operand, Operand, tuple[str, ...]]:
    """Return the operands that the first six inputs name, and the other inputs."""
    return Operand(*inputs[:3]), Operand(*inputs[3:6]), inputs[6:]


class QLinear(Decomposed):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if self.attrs.get("channels_last"):
            raise UnsupportedError("channels_last is not supported")
        self.float_attrs = {name: value for name, value in node.attrs.items() if name != "channels_last"}

    @property
    def plain(self) -> str:
        """The name of the float operator."""
        return self.node.op.rpartition(".")[2].removeprefix("QLinear")


class QLinearConv(QLinear):
    names = ("QLinearConv",)
    since = 10
    attributes = {**Windowed.attributes, "group": 1}
    arity = (1, 9)

    def decompose(self, s: Decomposition, *inputs: str) -> str:
        x, weights, (scale, zero_point, bias) = _two_operands(inputs)
        bias = bias and Operand(bias, s.add("Mul", x.scale, weights.scale), "").floats(s, -1)
        return x.quantize_alike(
            s, s.add("Conv", x.floats(s), weights.floats(s, 0), bias, **self.float_attrs), scale, zero_point
        )


class QLinearMatMul(QLinear):
    names = ("QLinearMatMul",)
    since = 10
    arity = (1, 8)

    def decompose(self, s: Decomposition, *inputs: str) -> str:
        a, b, (scale, zero_point) = _two_operands(inputs)
        return a.quantize_alike(s, s.add("MatMul", a.floats(s, -2), b.floats(s, -1)), scale, zero_point, -2)


class QGemm(QLinear):
    names = ("com.microsoft.QGemm",)
    attributes = {"alpha": 1.0, "transA": 0, "transB": 0}
    arity = (1, 9)

    def decompose(self, s: Decomposition, *inputs: str) -> str:
        a, b, (bias, scale, zero_point) = _two_operands(inputs)
        if bias:  # It broadcasts against the weights' scales.
            bias = s.add("Mul", Operand(bias, s.constant(1, np.float32), "").floats(s), s.add("Mul", a.scale, b.scale))
        matrices = a.floats(s), b.floats(s, 0 if self.attrs["transB"] else 1)
        y = s.add("Gemm", *matrices, bias, beta=self.attrs["alpha"], **self.float_attrs)
        return a.quantize_alike(s, y, scale, zero_point) if scale else y


class QLinearBinary(QLinear):
    names = ("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
    arity = (1, 8)

    def decompose(self, s: Decomposition, *inputs: str) -> str:
        a, b, (scale, zero_point) = _two_operands(inputs)
        return a.quantize_alike(s, s.add(self.plain, a.floats(s), b.floats(s)), scale, zero_point)


class QLinearUnary(QLinear):
    names: ClassVar[tuple[str, ...]] = ("com.microsoft.QLinearSigmoid",)
    arity = (1, 5)

    def decompose(self, s: Decomposition, *inputs: str) -> str:
        x, (scale, zero_point) = Operand(*inputs[:3]), inputs[3:]
        return x.quantize_alike(s, s.add(self.plain, x.floats(s), **self.float_attrs), scale, zero_point)


class QLinearLeakyRelu(QLinearUnary):
    names = ("com.microsoft.QLinearLeakyRelu",)
    attributes = {"alpha": 0.01}


class QLinearGlobalAveragePool(QLinearUnary):
    names = ("com.microsoft.QLinearGlobalAveragePool",)
    attributes = {"channels_last": 0}


class QLinearAveragePool(QLinearUnary):
    names = ("com.microsoft.QLinearAveragePool",)
    attributes = {**Windowed.attributes, "ceil_mode": 0, "count_include_pad": 0, "channels_last": 0}


class QLinearSoftmax(QLinearUnary):
    names = ("com.microsoft.QLinearSoftmax",)
    attributes = {"axis": -1, "opset": REQUIRED}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.float_attrs = self.attrs


class QLinearConcat(QLinear):
    names = ("com.microsoft.QLinearConcat",)
    attributes = {"axis": REQUIRED}
    arity = (1, None)

    def decompose(self, s: Decomposition, *inputs: str) -> str:
        if len(inputs) < 5 or len(inputs) % 3 != 2:
            raise ModelError(f"it has {len(inputs)} inputs, but takes two and then three for each tensor")
        scale, zero_point, *others = inputs
        parts = [Operand(*others[start : start + 3]) for start in range(0, len(others), 3)]
        return parts[0].quantize_alike(
            s, s.add("Concat", *[x.floats(s) for x in parts], **self.float_attrs), scale, zero_point
        )


class QLinearWhere(QLinear):
    names = ("com.microsoft.QLinearWhere",)
    arity = (1, 9)

    def decompose(self, s: Decomposition, condition: str, *inputs: str) -> str:
        a, b, (scale, zero_point) = _two_operands(inputs)
        return a.quantize_alike(s, s.add("Where", condition, a.floats(s), b.floats(s)), scale, zero_point)


class QEmbedLayerNormalization(QLinear):
    """The tables and the norm's parameters are quantized. Only the rows that are looked up are dequantized."""

    names = ("com.microsoft.QEmbedLayerNormalization",)
    attributes = {"epsilon": 1e-12}
    arity = (1, 18)
    most_outputs = 2

    def decompose(self, s: Decomposition, tokens: str, segments: str, *inputs: str) -> list[str]:
        constants, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
        floats = [x.values and x.floats(s) for x in map(Operand, constants, scales, zero_points)]
        outputs = [name and s.editor.name() for name in self.node.outputs]
        op = "com.microsoft.EmbedLayerNormalization"
        s.add(op, tokens, segments, *floats, mask, opset=1, outputs=outputs, **self.float_attrs)
        return outputs


class Alias(QLinear):
    """This is how 4-bit and 16-bit quantization is written before opset 21."""

    names = ("com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear")
    attributes = {"axis": 1}
    arity = (1, 3)

    def decompose(self, s: Decomposition, *x: str) -> str:
        return s.add(self.plain, *x, **self.float_attrs)
