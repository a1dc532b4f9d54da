"""Operators on weights of a few bits, with a scale for each block."""

import numpy as np

from ...dtypes import is_4bit, type_name
from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Array, Node
from ...steps.tensor import FLOAT, Tensor
from ..base import REQUIRED, Operator, Type, axis_index
from ..decompose import Decomposed, Decomposition
from ..gather import Gather
from .linear import DequantizeLinear


class MatMulNBits(Decomposed):
    """It runs in float, on the dequantized weights."""

    names = ("com.microsoft.MatMulNBits",)
    attributes = {"K": REQUIRED, "N": REQUIRED, "bits": 4, "block_size": REQUIRED, "accuracy_level": 0}
    arity = (3, 6)

    def decompose(self, s: Decomposition, a: str, b: str, scale: str, zero_point: str, groups: str, bias: str) -> str:
        if groups:
            raise UnsupportedError("the input g_idx is not supported")
        attrs = {name: self.attrs[name] for name in DequantizeBits.attributes}
        weights = s.add("weebill.DequantizeBits", b, scale, zero_point, **attrs)
        return s.plus(s.add("MatMul", a, weights), bias)


class DequantizeBits(Operator):
    """The K x N weights of a MatMulNBits. Each column's codes are packed in blocks, low bits first."""

    names = ("weebill.DequantizeBits",)
    attributes = dict.fromkeys(["K", "N", "bits", "block_size"], REQUIRED)
    arity = (2, 3)
    output_types = (1,)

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
    output_types = (2,)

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
