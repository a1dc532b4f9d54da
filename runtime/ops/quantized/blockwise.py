"""Operators on weights of a few bits, with a scale for each block."""

from typing import Any

import numpy as np

from ...dtypes import is_4bit
from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Array, DType, Node
from ...steps.tensor import FLOAT, Tensor
from ..base import REQUIRED, Operator, Type, axis_index
from ..decompose import Decomposed, Decomposition
from ..gather import Gather
from .linear import DequantizeLinear


def is_packed(dtype: DType) -> bool:
    return dtype == np.uint8 and not is_4bit(dtype)


def unpacked(packed: Array, bits: int) -> Array:
    """Unpack bit-packed values along the last axis, one to a byte. The first of a byte's values is in its low bits."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(fields & np.uint8(2**bits - 1)).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _checked_bits(bits: int) -> int:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"{bits} bits are not supported, only 2, 4 and 8")
    return bits


class MatMulNBits(Decomposed):
    """Constant weights are never dequantized: passes/quantized/packed.py finds them."""

    names = ("com.microsoft.MatMulNBits",)
    attributes = {"K": REQUIRED, "N": REQUIRED, "bits": 4, "block_size": REQUIRED, "accuracy_level": 0}
    arity = (3, 6)

    def decompose(self, s: Decomposition, a: str, b: str, scale: str, zero_point: str, groups: str, bias: str) -> str:
        if groups:
            raise UnsupportedError("the input g_idx is not supported")
        weights = s.add("weebill.DequantizeBits", b, scale, zero_point, **self.attrs)
        return s.plus(s.add("MatMul", a, weights), bias)


class DequantizeBits(Operator):
    """The K x N weights of a MatMulNBits. Each column's values are bit-packed in blocks, low bits first."""

    names = ("weebill.DequantizeBits",)
    attributes = MatMulNBits.attributes
    arity = (2, 3)
    output_types = (1,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        sizes = [self.attrs[name] for name in ("K", "N", "bits", "block_size")]
        if not all(type(n) is int and n > 0 for n in sizes) or sizes[3] % 8:
            raise ModelError("K, N, bits and block_size must be positive, and block_size a multiple of 8")
        self.depth, self.columns, self.bits, self.block = sizes
        _checked_bits(self.bits)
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

    def zero_points(self, given: Array) -> Array:
        """Return a zero point for each column and block."""
        given = given.reshape(self.columns, -1)
        return given if given.dtype.kind == "f" else unpacked(given, self.bits)[:, : self.blocks]

    def evaluate(self, packed: Array, scale: Array, zero_point: "Array | None" = None) -> Array:
        shape = (self.columns, self.blocks, -1)
        y = unpacked(packed.reshape(-1), self.bits).reshape(shape).astype(FLOAT)
        y -= 2 ** (self.bits - 1) if zero_point is None else self.zero_points(zero_point).reshape(shape)
        y *= scale.reshape(shape)
        return y.reshape(self.columns, -1)[:, : self.depth].T


class GatherBlockQuantized(Operator):
    """A quantized table with a scale for each block. Only the rows that are looked up are dequantized.

    Values and zero points of type uint8 are bit-packed along their last axis, `bits` each, every row from a new byte.
    """

    names = ("com.microsoft.GatherBlockQuantized",)
    attributes = {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1}
    arity = (3, 4)
    output_types = (2,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if not all(type(n) is int for n in self.attrs.values()) or self.attrs["block_size"] < 1:
            raise ModelError("its attributes must be integers, and block_size positive")
        self.bits = _checked_bits(self.attrs["bits"])
        self.gather = Gather(Node("Gather", node.inputs[:2], node.outputs, {"axis": self.attrs["gather_axis"]}))
        blocks = {"axis": self.attrs["quantize_axis"], "block_size": self.attrs["block_size"]}
        self.dequantize = DequantizeLinear(Node("DequantizeLinear", node.inputs[::2], node.outputs, blocks))

    def infer(self, data: Tensor, indices: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Type:
        axis_index(self.attrs["quantize_axis"], data.ndim)
        if any(each is not None and each.ndim != data.ndim for each in (scale, zero_point)):
            raise InputError(f"the scale and the zero point must have {data.ndim} dimensions, like the data")
        if is_packed(data.dtype):
            data = Tensor(data.dtype, (*data.shape[:-1], data.shape[-1] * 8 // self.bits))
            if zero_point is not None:
                wanted = (*scale.shape[:-1], -(-scale.shape[-1] * self.bits // 8))
                if zero_point.shape != wanted:
                    shapes = f"{show_shape(zero_point.shape)}, but the scale calls for {show_shape(wanted)}"
                    raise InputError(f"the packed zero points have shape {shapes}")
                zero_point = Tensor(zero_point.dtype, scale.shape)
        return self.dequantize.infer(data, scale, zero_point)[0], self.gather.infer(data, indices)[1]

    def evaluate(self, data: Array, indices: Array, scale: Array, zero_point: "Array | None" = None) -> Array:
        axis, parts = self.attrs["gather_axis"] % data.ndim, [data, scale, zero_point]
        if axis == self.attrs["quantize_axis"] % data.ndim or (is_packed(data.dtype) and axis == data.ndim - 1):
            return self.gather.evaluate(self._floats(data, scale, zero_point), indices)
        rows = self._floats(*[x if x is None else self.gather.evaluate(x, indices.reshape(-1)) for x in parts])
        return rows.reshape(rows.shape[:axis] + indices.shape + rows.shape[axis + 1 :])

    def _floats(self, data: Any, scale: Any, zero_point: "Array | None") -> Array:
        if is_packed(data.dtype):
            data = unpacked(data, self.bits)
            if zero_point is None:
                zero_point = np.array(2 ** (self.bits - 1), np.uint8)
            else:
                zero_point = unpacked(zero_point, self.bits)[..., : scale.shape[-1]]
        return self.dequantize.evaluate(data, scale, zero_point)
