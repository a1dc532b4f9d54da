"""Quantized operators that are decomposed at load, into a float operator between DequantizeLinear and QuantizeLinear.

These are ONNX's two QLinear operators, and those in the domain com.microsoft that ONNX Runtime's quantizer writes.
"""

from typing import ClassVar

import numpy as np

from ...errors import ModelError, UnsupportedError
from ...graph import Node
from ..base import REQUIRED
from ..decompose import Decomposed, Decomposition
from ..window import Windowed


def _floats(s: Decomposition, x: str, scale: str, zero_point: str, axis: int = 1) -> str:
    return s.add("DequantizeLinear", x, scale, zero_point, axis=axis)


def _bias(s: Decomposition, bias: str, x_scale: str, w_scale: str) -> str:
    """An int32 bias has the scale of the accumulators. It and the weights' scales broadcast against each other."""
    return bias and s.add("Mul", s.add("Cast", bias, to=1), s.add("Mul", x_scale, w_scale))


def _quantized(s: Decomposition, y: str, scale: str, zero_point: str, like: str, axis: int = 1) -> str:
    """Without a zero point, the result's type is that of the tensor `like`."""
    return s.add("QuantizeLinear", y, scale, zero_point or s.add("CastLike", s.constant(0, np.uint8), like), axis=axis)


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

    def decompose(self, s: Decomposition, *x: str) -> str:
        y = s.add(
            "Conv",
            _floats(s, x[0], x[1], x[2], 1),
            _floats(s, x[3], x[4], x[5], 0),
            _bias(s, x[8], x[1], x[4]),
            **self.float_attrs,
        )
        return _quantized(s, y, x[6], x[7], x[0])


class QLinearMatMul(QLinear):
    names = ("QLinearMatMul",)
    since = 10
    arity = (1, 8)

    def decompose(self, s: Decomposition, *x: str) -> str:
        return _quantized(
            s, s.add("MatMul", _floats(s, x[0], x[1], x[2], -2), _floats(s, x[3], x[4], x[5], -1)), x[6], x[7], x[0], -2
        )


class QGemm(QLinear):
    names = ("com.microsoft.QGemm",)
    attributes = {"alpha": 1.0, "transA": 0, "transB": 0}
    arity = (1, 9)

    def decompose(self, s: Decomposition, *x: str) -> str:
        a, b = _floats(s, x[0], x[1], x[2]), _floats(s, x[3], x[4], x[5], 0 if self.attrs["transB"] else 1)
        y = s.add("Gemm", a, b, _bias(s, x[6], x[1], x[4]), beta=self.attrs["alpha"], **self.float_attrs)
        return _quantized(s, y, x[7], x[8], x[0]) if x[7] else y


class QLinearBinary(QLinear):
    names = ("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
    arity = (1, 8)

    def decompose(self, s: Decomposition, *x: str) -> str:
        return _quantized(
            s, s.add(self.plain, _floats(s, x[0], x[1], x[2]), _floats(s, x[3], x[4], x[5])), x[6], x[7], x[0]
        )


class QLinearUnary(QLinear):
    names: ClassVar[tuple[str, ...]] = ("com.microsoft.QLinearSigmoid",)
    arity = (1, 5)

    def decompose(self, s: Decomposition, *x: str) -> str:
        return _quantized(s, s.add(self.plain, _floats(s, x[0], x[1], x[2]), **self.float_attrs), x[3], x[4], x[0])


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

    def decompose(self, s: Decomposition, *x: str) -> str:
        return _quantized(s, s.add("Softmax", _floats(s, x[0], x[1], x[2]), **self.attrs), x[3], x[4], x[0])


class QLinearConcat(QLinear):
    names = ("com.microsoft.QLinearConcat",)
    attributes = {"axis": REQUIRED}
    arity = (1, None)

    def decompose(self, s: Decomposition, *x: str) -> str:
        if len(x) < 5 or len(x) % 3 != 2:
            raise ModelError(f"it has {len(x)} inputs, but takes two and then three for each tensor")
        parts = [_floats(s, x[i], x[i + 1], x[i + 2]) for i in range(2, len(x), 3)]
        return _quantized(s, s.add("Concat", *parts, **self.float_attrs), x[0], x[1], x[2])


class QLinearWhere(QLinear):
    names = ("com.microsoft.QLinearWhere",)
    arity = (1, 9)

    def decompose(self, s: Decomposition, *x: str) -> str:
        return _quantized(
            s, s.add("Where", x[0], _floats(s, x[1], x[2], x[3]), _floats(s, x[4], x[5], x[6])), x[7], x[8], x[1]
        )


class QEmbedLayerNormalization(QLinear):
    """The tables and the norm's parameters are quantized. Only the rows that are looked up are dequantized."""

    names = ("com.microsoft.QEmbedLayerNormalization",)
    attributes = {"epsilon": 1e-12}
    arity = (1, 18)

    def decompose(self, s: Decomposition, tokens: str, segments: str, *x: str) -> list[str]:
        constants, mask, scales, zero_points = x[:5], x[5], x[6:11], x[11:]
        floats = [parts[0] and _floats(s, *parts) for parts in zip(constants, scales, zero_points, strict=True)]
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


class DynamicQuantizeLSTM(QLinear):
    """The layer runs in float, on the dequantized weights."""

    names = ("com.microsoft.DynamicQuantizeLSTM",)
    attributes = dict.fromkeys(
        ["activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "input_forget"]
    )
    arity = (1, 12)

    def decompose(self, s: Decomposition, *x: str) -> list[str]:
        shape = s.constant([0, 1, -1])
        weights = [
            s.add(
                "Transpose",
                _floats(s, w, s.add("Reshape", scale, shape), s.add("Reshape", zero, shape)),
                perm=(0, 2, 1),
            )
            for w, scale, zero in [(x[1], x[8], x[9]), (x[2], x[10], x[11])]
        ]
        outputs = [name and s.editor.name() for name in self.node.outputs]
        s.add("LSTM", x[0], *weights, *x[3:8], outputs=outputs, **self.float_attrs)
        return outputs
