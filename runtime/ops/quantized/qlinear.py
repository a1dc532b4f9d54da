"""Operators on codes that are spelled out at load, as a float operator between DequantizeLinear and QuantizeLinear.

These are ONNX's two QLinear operators, and those in the domain com.microsoft that ONNX Runtime's quantizer writes.
"""

from typing import Any, ClassVar

import numpy as np

from ...dtypes import is_4bit, type_name
from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Array, Node
from ...steps.tensor import FLOAT, Tensor
from .. import find
from ..base import REQUIRED, Editor, Operator, Type, axis_index
from ..gather import Gather
from ..window import Windowed
from .linear import DequantizeLinear


class Spelling:
    """Collects the nodes that stand for one."""

    def __init__(self, node: Node, target: int, editor: Editor) -> None:
        self.node, self.target, self.editor = node, target, editor
        self.nodes: list[Node] = []

    def add(self, op: str, *inputs: str, opset: int = 21, outputs: list[str] | None = None, **attrs: Any) -> str:
        """Add a node in its form at `opset`, and return its first output."""
        names, kind = list(inputs), find(op)
        assert kind is not None
        while names and not names[-1]:
            names.pop()
        outputs = outputs or [self.editor.name()]
        self.nodes += kind.upgrade(Node(op, names, outputs, attrs, self.node.name), opset, self.target, self.editor)
        return outputs[0]

    def floats(self, codes: str, scale: str, zero_point: str, axis: int = 1) -> str:
        return self.add("DequantizeLinear", codes, scale, zero_point, axis=axis)

    def bias(self, sums: str, x_scale: str, w_scale: str) -> str:
        return sums and self.floats(sums, self.add("Mul", x_scale, w_scale), "", -1)

    def codes(self, y: str, scale: str, zero_point: str, like: str, axis: int = 1) -> None:
        """End with the node's output. Without a zero point, its type is that of the codes `like`."""
        zero_point = zero_point or self.add("CastLike", self.editor.constant(np.zeros((), np.uint8)), like)
        self.add("QuantizeLinear", y, scale, zero_point, axis=axis, outputs=self.node.outputs)


class Spelled(Operator):
    """A subclass gives `spell`, which takes the node's inputs, "" for an omitted one."""

    inputs: ClassVar[int] = 0
    """How many `spell` takes; 0 for as many as there are."""
    arity: ClassVar[tuple[int, int | None]] = (1, None)
    spell: Any

    def __init__(self, node: Node) -> None:
        if len(node.outputs) < 1 or len(node.inputs) > (self.inputs or len(node.inputs)):
            raise ModelError(f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs")
        # The operators that it is spelled with check that the inputs which they need are there.
        super().__init__(Node(node.op, list(filter(None, node.inputs)), node.outputs, node.attrs, node.name))
        if self.attrs.get("channels_last"):
            raise UnsupportedError("channels_last is not supported")
        self.given = {name: value for name, value in node.attrs.items() if name != "channels_last"}

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        spelling = Spelling(node, target, editor)
        cls(node).spell(spelling, *node.inputs, *[""] * (cls.inputs - len(node.inputs)))
        return spelling.nodes

    @property
    def plain(self) -> str:
        """The name of the float operator."""
        return self.node.op.rpartition(".")[2].removeprefix("QLinear")


class QLinearConv(Spelled):
    names = ("QLinearConv",)
    since = 10
    attributes = {**Windowed.attributes, "group": 1}
    inputs = 9

    def spell(self, s: Spelling, *x: str) -> None:
        y = s.add(
            "Conv", s.floats(x[0], x[1], x[2], 1), s.floats(x[3], x[4], x[5], 0), s.bias(x[8], x[1], x[4]), **self.given
        )
        s.codes(y, x[6], x[7], x[0])


class QLinearMatMul(Spelled):
    names = ("QLinearMatMul",)
    since = 10
    inputs = 8

    def spell(self, s: Spelling, *x: str) -> None:
        s.codes(s.add("MatMul", s.floats(x[0], x[1], x[2], -2), s.floats(x[3], x[4], x[5], -1)), x[6], x[7], x[0], -2)


class QGemm(Spelled):
    names = ("com.microsoft.QGemm",)
    attributes = {"alpha": 1.0, "transA": 0, "transB": 0}
    inputs = 9

    def spell(self, s: Spelling, *x: str) -> None:
        a, b = s.floats(x[0], x[1], x[2]), s.floats(x[3], x[4], x[5], 0 if self.attrs["transB"] else 1)
        outputs = None if x[7] else self.node.outputs
        y = s.add("Gemm", a, b, s.bias(x[6], x[1], x[4]), outputs=outputs, beta=self.attrs["alpha"], **self.given)
        if x[7]:
            s.codes(y, x[7], x[8], x[0])


class QLinearBinary(Spelled):
    names = ("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
    inputs = 8

    def spell(self, s: Spelling, *x: str) -> None:
        s.codes(s.add(self.plain, s.floats(x[0], x[1], x[2]), s.floats(x[3], x[4], x[5])), x[6], x[7], x[0])


class QLinearUnary(Spelled):
    names: ClassVar[tuple[str, ...]] = ("com.microsoft.QLinearSigmoid",)
    inputs = 5

    def spell(self, s: Spelling, *x: str) -> None:
        s.codes(s.add(self.plain, s.floats(x[0], x[1], x[2]), **self.given), x[3], x[4], x[0])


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

    def spell(self, s: Spelling, *x: str) -> None:
        s.codes(s.add("Softmax", s.floats(x[0], x[1], x[2]), **self.attrs), x[3], x[4], x[0])


class QLinearConcat(Spelled):
    names = ("com.microsoft.QLinearConcat",)
    attributes = {"axis": REQUIRED}

    def spell(self, s: Spelling, *x: str) -> None:
        if len(x) < 5 or len(x) % 3 != 2:
            raise ModelError(f"it has {len(x)} inputs, but takes two and then three for each tensor")
        parts = [s.floats(x[i], x[i + 1], x[i + 2]) for i in range(2, len(x), 3)]
        s.codes(s.add("Concat", *parts, **self.given), x[0], x[1], x[2])


class QLinearWhere(Spelled):
    names = ("com.microsoft.QLinearWhere",)
    inputs = 9

    def spell(self, s: Spelling, *x: str) -> None:
        s.codes(s.add("Where", x[0], s.floats(x[1], x[2], x[3]), s.floats(x[4], x[5], x[6])), x[7], x[8], x[1])


class Alias(Spelled):
    """How 4-bit and 16-bit codes are written before opset 21."""

    names = ("com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear")
    attributes = {"axis": 1}
    inputs = 3

    def spell(self, s: Spelling, *x: str) -> None:
        s.add(self.plain, *x, outputs=self.node.outputs, **self.given)


class DynamicQuantizeLSTM(Spelled):
    """It runs in float, on the dequantized weights."""

    names = ("com.microsoft.DynamicQuantizeLSTM",)
    attributes = dict.fromkeys(
        ["activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "input_forget"]
    )
    inputs = 12

    def spell(self, s: Spelling, *x: str) -> None:
        shape = s.editor.constant(np.array([0, 1, -1], np.int64))
        weights = [
            s.add(
                "Transpose", s.floats(w, s.add("Reshape", scale, shape), s.add("Reshape", zero, shape)), perm=(0, 2, 1)
            )
            for w, scale, zero in [(x[1], x[8], x[9]), (x[2], x[10], x[11])]
        ]
        s.add("LSTM", x[0], *weights, *x[3:8], outputs=self.node.outputs, **self.given)


class MatMulNBits(Spelled):
    """It runs in float, on the dequantized weights."""

    names = ("com.microsoft.MatMulNBits",)
    attributes = {"K": REQUIRED, "N": REQUIRED, "bits": 4, "block_size": REQUIRED, "accuracy_level": 0}
    inputs = 6

    def spell(self, s: Spelling, a: str, b: str, scale: str, zero_point: str, groups: str, bias: str) -> None:
        if groups:
            raise UnsupportedError("the input g_idx is not supported")
        attrs = {name: self.attrs[name] for name in DequantizeBits.attributes}
        weights = s.add("weebill.DequantizeBits", b, scale, zero_point, **attrs)
        y = s.add("MatMul", a, weights, outputs=None if bias else self.node.outputs)
        if bias:
            s.add("Add", y, bias, outputs=self.node.outputs)


class DequantizeBits(Operator):
    """The K x N weights of a MatMulNBits. Each column's codes are packed in blocks, low bits first."""

    names = ("weebill.DequantizeBits",)
    attributes = dict.fromkeys(["K", "N", "bits", "block_size"], REQUIRED)
    arity = (2, 3)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if not all(type(n) is int and n > 0 for n in self.attrs.values()) or self.attrs["block_size"] % 8:
            raise ModelError("K, N, bits and block_size must be positive, and block_size a multiple of 8")
        self.depth, self.columns, self.bits, self.block = (self.attrs[name] for name in self.attributes)
        if self.bits not in (2, 4, 8):
            raise UnsupportedError(f"{self.bits} bits are not supported, only 2, 4 and 8")
        self.blocks = -(-self.depth // self.block)

    def infer(self, packed: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Type:
        count = self.columns * self.blocks
        wanted = [(packed, "u", count * self.block * self.bits // 8), (scale, "f", count)]
        if zero_point is not None:
            is_float = zero_point.dtype.kind == "f"
            size = count if is_float else self.columns * -(-self.blocks * self.bits // 8)
            wanted.append((zero_point, "f" if is_float else "u", size))
        for x, kind, size in wanted:
            if x.dtype != (FLOAT if kind == "f" else np.uint8) or x.size != size:
                raise InputError(f"{x.dtype} of shape {show_shape(x.shape)} does not fit K, N, bits and block_size")
        return FLOAT, (self.depth, self.columns)

    def _unpacked(self, packed: Array) -> Array:
        fields = packed.reshape(self.columns, -1, 1) >> np.arange(0, 8, self.bits, dtype=np.uint8)
        return np.asarray(fields & np.uint8(2**self.bits - 1)).reshape(self.columns, -1)

    def evaluate(self, packed: Array, scale: Array, zero_point: "Array | None" = None) -> Array:
        shape = (self.columns, self.blocks, -1)
        y = self._unpacked(packed).reshape(shape).astype(FLOAT)
        if zero_point is not None and zero_point.dtype.kind != "f":
            zero_point = self._unpacked(zero_point)[:, : self.blocks]
        y -= 2 ** (self.bits - 1) if zero_point is None else zero_point.reshape(shape)
        y *= scale.reshape(shape)
        return y.reshape(self.columns, -1)[:, : self.depth].T


class GatherBlockQuantized(Operator):
    """A table of 4-bit codes with a scale for each block. Only the rows that are looked up are dequantized."""

    names = ("com.microsoft.GatherBlockQuantized",)
    attributes = {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1}
    arity = (3, 4)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if not all(type(n) is int for n in self.attrs.values()) or self.attrs["block_size"] < 1:
            raise ModelError("its attributes must be integers, and block_size positive")
        self.gather = Gather(Node("Gather", node.inputs[:2], node.outputs, {"axis": self.attrs["gather_axis"]}))
        blocks = {"axis": self.attrs["quantize_axis"], "block_size": self.attrs["block_size"]}
        self.dequantize = DequantizeLinear(Node("DequantizeLinear", node.inputs[::2], node.outputs, blocks))

    def infer(self, codes: Tensor, indices: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Type:
        if not is_4bit(codes.dtype):
            raise UnsupportedError(f"codes of {type_name(codes.dtype)} are not supported, only int4 and uint4")
        if len({axis_index(self.attrs[name], codes.ndim) for name in ("gather_axis", "quantize_axis")}) == 1:
            raise UnsupportedError("blocks along gather_axis are not supported")
        if any(each is not None and each.ndim != codes.ndim for each in (scale, zero_point)):
            raise InputError(f"the scale and the zero point must have {codes.ndim} dimensions, like the codes")
        return self.dequantize.infer(codes, scale, zero_point)[0], self.gather.infer(codes, indices)[1]

    def evaluate(self, codes: Array, indices: Array, scale: Array, zero_point: "Array | None" = None) -> Array:
        axis = self.attrs["gather_axis"] % codes.ndim
        parts = [each for each in (codes, scale, zero_point) if each is not None]
        rows = self.dequantize.evaluate(*[self.gather.evaluate(each, indices.reshape(-1)) for each in parts])
        return rows.reshape(codes.shape[:axis] + indices.shape + codes.shape[axis + 1 :])
