"""Operators on the bits of integers."""

from typing import Any, ClassVar

import numpy as np

from ..dtypes import element_type, is_4bit, type_name
from ..errors import InputError, ModelError, UnsupportedError
from ..graph import Array, Node, Shape
from ..lowering import typed
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT64, Tensor
from .arithmetic import common_type
from .base import REQUIRED, Operator, Type, axis_index
from .checks import checked_shape, choice, integer

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint32)
_FUNCTIONS: dict[str, Any] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    # Like ONNX, NumPy shifts every bit out when the count is negative or too large.
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
"""The keys are the names of the operations in lowering/typed.py."""


class Bitwise(Operator):
    names: ClassVar[tuple[str, ...]] = ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
    arity = (2, 2)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.operation = node.op.removeprefix("Bitwise").lower()

    def infer(self, *inputs: Tensor) -> Type:
        dtype, shape = common_type(*inputs)
        if dtype.kind not in "iu":
            raise InputError(f"it takes integers, not {dtype}")
        return dtype, shape

    def evaluate(self, *inputs: Array) -> Any:
        return _FUNCTIONS.get(self.operation, np.invert)(*inputs)

    def plan(self, builder: Builder, *inputs: Tensor) -> "Tensor | list[Tensor]":
        if self.infer(*inputs)[0] not in typed.TYPE_NAMES:
            return self.plan_numpy(builder, *inputs)
        if self.operation == "not":
            return typed.with_number(builder, "xor", inputs[0], -1)
        return typed.binary(builder, self.operation, *inputs)


class BitwiseNot(Bitwise):
    names = ("BitwiseNot",)
    arity = (1, 1)


class BitShift(Bitwise):
    names = ("BitShift",)
    attributes = {"direction": REQUIRED}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.operation = "shift_" + choice(self.attrs, "direction", "LEFT", "RIGHT").lower()


class BitCast(Operator):
    """Inside a graph float16 is held as float32, so it is narrowed before, or widened after."""

    names = ("BitCast",)
    attributes = {"to": REQUIRED}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = element_type(self.attrs["to"])
        self.output_types = (self.dtype,)
        if is_4bit(self.dtype) or self.dtype.kind not in "biuf":
            raise UnsupportedError(f"type {type_name(self.dtype)} is not supported")

    def infer(self, x: Tensor) -> Type:
        fits = x.dtype.itemsize == self.dtype.itemsize or (x.dtype == FLOAT and self.dtype.itemsize == 2)
        if not fits or is_4bit(x.dtype) or x.dtype.kind not in "biuf":
            raise InputError(f"{type_name(x.dtype)} and {self.dtype} differ in width")
        return FLOAT if self.dtype == np.float16 else self.dtype, x.shape

    def evaluate(self, x: Array) -> Any:
        x = x if x.itemsize == self.dtype.itemsize else x.astype(np.float16)
        return x.view(_BYTE) != 0 if self.dtype.kind == "b" else x.view(self.dtype)

    def plan(self, builder: Builder, x: Tensor) -> "Tensor | list[Tensor]":
        dtype, shape = self.infer(x)
        if self.dtype.itemsize < 4 or 0 in shape:
            return self.plan_numpy(builder, x)
        y = builder.new(dtype, shape)
        same_bits = y.view(shape, y.strides)
        same_bits.dtype = x.dtype
        builder.write(x, same_bits)
        return y


class _Packing(Operator):
    """The packed values are the digits of a number in base `radix`, `digits` to a group. A group takes `width` bits."""

    attributes = {"axis": -1, "bits": 0, "group_size": 0, "radix": 0}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        bits, radix, digits = (self.attrs[name] for name in ("bits", "radix", "group_size"))
        if 1 <= bits <= 8 and not (radix or digits):
            radix, digits = 1 << bits, 1
        elif bits or not (2 <= radix <= 256 and 1 <= digits < 64 and radix**digits < 1 << 63):
            raise ModelError("it needs bits from 1 to 8, or else a radix and a group_size that fit 63 bits")
        self.radix: int = radix
        self.digits: int = digits
        self.width: int = (radix**digits - 1).bit_length()
        self.powers = radix ** np.arange(digits, dtype=INT64)

    def groups(self, count: int) -> int:
        return -(-count // self.digits)

    def words(self, count: int, itemsize: int) -> int:
        return -(-self.groups(count) * self.width // (8 * itemsize))

    def resized(self, shape: Shape, size: int) -> Shape:
        axis = axis_index(self.attrs["axis"], len(shape))
        return checked_shape((*shape[:axis], size, *shape[axis + 1 :]))


class Pack(_Packing):
    names = ("Pack",)
    attributes = {**_Packing.attributes, "output_type": 2}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = element_type(self.attrs["output_type"])
        self.output_types = (self.dtype,)

    def infer(self, x: Tensor) -> Type:
        if x.dtype != _BYTE or self.dtype not in (_BYTE, _WORD):
            raise InputError(f"it packs uint8 into uint8 or uint32, not {x.dtype} into {self.dtype}")
        count = x.shape[axis_index(self.attrs["axis"], x.ndim)]
        return self.dtype, self.resized(x.shape, self.words(count, self.dtype.itemsize))

    def evaluate(self, x: Array) -> Array:
        rows = np.moveaxis(x, self.attrs["axis"], -1)
        *outer, count = rows.shape
        groups, size = self.groups(count), self.dtype.itemsize
        numbers = _lengthened(rows, groups * self.digits).reshape(*outer, groups, self.digits) @ self.powers
        bits = np.unpackbits(numbers.astype("<i8")[..., None].view(_BYTE), -1, self.width, "little")
        bits = _lengthened(bits.reshape(*outer, groups * self.width), 8 * size * self.words(count, size))
        return np.moveaxis(np.packbits(bits, -1, "little").view(f"<u{size}"), -1, self.attrs["axis"])


class Unpack(_Packing):
    names = ("Unpack",)
    arity = (2, 2)
    shape_inputs = (1,)
    output_types = (_BYTE,)

    def infer(self, x: Tensor, count: Tensor) -> Type:
        length, words = int(integer(count, "count")), x.shape[axis_index(self.attrs["axis"], x.ndim)]
        if x.dtype not in (_BYTE, _WORD) or words != self.words(length, x.dtype.itemsize):
            raise InputError(f"{words} words of {x.dtype} are not the packed form of {length} values")
        return _BYTE, self.resized(x.shape, length)

    def evaluate(self, x: Array, count: Array) -> Any:
        rows = np.ascontiguousarray(np.moveaxis(x, self.attrs["axis"], -1), f"<u{x.itemsize}")
        length = integer(count, "count")
        outer, groups = rows.shape[:-1], self.groups(length)
        bits = np.unpackbits(rows.view(_BYTE), -1, groups * self.width, "little")
        numbers = bits.reshape(*outer, groups, self.width) @ (1 << np.arange(self.width, dtype=INT64))
        values = (numbers[..., None] // self.powers % self.radix).reshape(*outer, groups * self.digits)
        return np.moveaxis(values[..., :length], -1, self.attrs["axis"])


def _lengthened(rows: Array, length: int) -> Array:
    result = np.zeros((*rows.shape[:-1], length), rows.dtype)
    result[..., : rows.shape[-1]] = rows
    return result
