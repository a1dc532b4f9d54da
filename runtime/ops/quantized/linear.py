"""The operators between floats and quantized values: QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from ...dtypes import element_type, is_4bit, type_name
from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Array, DType, Node, Shape
from ...lowering.quantize import convert, fit_range
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor
from ..base import Operator, Type, axis_index

UINT8 = np.dtype(np.uint8)


def integer_range(dtype: DType) -> tuple[int, int]:
    bits = 4 if is_4bit(dtype) else 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def saturated(quotient: Array, zero_point: Any, dtype: DType) -> Array:
    """Round to even, add the zero point and saturate. NaN becomes the lowest value."""
    low, high = integer_range(dtype)
    return np.asarray(np.fmin(np.fmax(np.rint(quotient.astype(FLOAT)) + zero_point, low), high), dtype)


class Linear(Operator):
    """Takes a tensor, its scale and its zero point. Those are for the whole, for each index of an axis, or by block."""

    since = 10
    attributes: ClassVar[Mapping[str, Any]] = {"axis": 1, "block_size": 0, "output_dtype": 0}
    added_in = {"saturate": 19, "block_size": 21, "output_dtype": 23, "precision": 23}
    arity = (2, 3)
    precision: DType = FLOAT

    infer: Callable[..., Type]

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.block: int = self.attrs["block_size"]
        if type(self.block) is not int or self.block < 0 or type(self.attrs["axis"]) is not int:
            raise ModelError("axis and block_size must be integers, and block_size not negative")
        self.dtype = element_type(self.attrs["output_dtype"]) if self.attrs["output_dtype"] else None
        self.output_types = (1 if self.dtype is None else self.dtype,)

    def check(self, shape: Shape, scale: Tensor, zero_point: Tensor | None) -> None:
        if scale.dtype.kind != "f":
            raise InputError(f"the scale must be a float, but is {type_name(scale.dtype)}")
        self._check_shape("scale", scale, shape)
        if zero_point is not None:
            self._check_shape("zero point", zero_point, shape)

    def _check_shape(self, role: str, parameter: Tensor, shape: Shape) -> None:
        """The scale and the zero point are checked apart, since QLinearConv may have a list of just one of them."""
        if parameter.size == 1 and (parameter.ndim <= 1 or not self.block):
            return
        axis = axis_index(self.attrs["axis"], len(shape))
        if self.block:
            wanted = (*shape[:axis], -(-shape[axis] // self.block), *shape[axis + 1 :])
        elif parameter.ndim == len(shape) > 1:  # as QLinearMatMul allows
            wanted = tuple([n if own != 1 else 1 for n, own in zip(shape, parameter.shape, strict=True)])
        else:
            wanted = (shape[axis],)
        if parameter.shape != wanted:
            raise InputError(
                f"the {role} has shape {show_shape(parameter.shape)}, but axis {axis} of an input of shape "
                f"{show_shape(shape)} calls for {show_shape(wanted)}"
            )

    def plan(
        self, builder: Builder, x: Tensor, scale: Tensor, zero_point: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        dtype, _ = self.infer(x, scale, zero_point)
        integers, floats = (dtype, x.dtype) if self.node.op == "QuantizeLinear" else (x.dtype, dtype)
        per_tensor = scale.size == 1 and (zero_point is None or zero_point.size == 1)
        is_8bit = integers.itemsize == 1 and not is_4bit(integers)
        if per_tensor and is_8bit and floats == scale.dtype == self.precision == FLOAT:
            return convert(builder, x, dtype, scale, zero_point)
        return self.plan_numpy(builder, x, scale, zero_point)

    def spread(self, parameter: Array, shape: Shape) -> Array:
        """Return a scale or a zero point in a form that broadcasts to `shape`."""
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self.attrs["axis"] % len(shape)
        if self.block:
            return parameter.take(np.arange(shape[axis]) // min(self.block, max(1, shape[axis])), axis)
        return parameter if parameter.ndim > 1 else parameter.reshape(len(parameter), *[1] * (len(shape) - axis - 1))


class QuantizeLinear(Linear):
    names = ("QuantizeLinear",)
    stable_since = 13
    attributes = {**Linear.attributes, "saturate": 1, "precision": 0}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.precision = element_type(self.attrs["precision"] or 1)
        self.output_types = (2,) if any(node.inputs[2:]) else (self.integer_type(None),)
        if self.precision.kind != "f":
            raise UnsupportedError(f"a precision of {type_name(self.precision)} is not supported")

    def integer_type(self, zero_point: "Tensor | Array | None") -> DType:
        if self.dtype is not None:
            return self.dtype
        return UINT8 if zero_point is None else zero_point.dtype

    def infer(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Type:
        self.check(x.shape, scale, zero_point)
        dtype = self.integer_type(zero_point)
        if dtype.kind not in "iu" or dtype.itemsize > 2:
            raise InputError(f"quantized values must be integers of 4 to 16 bits, but are {type_name(dtype)}")
        if zero_point is not None and zero_point.dtype != dtype:
            raise InputError(f"the zero point is {type_name(zero_point.dtype)}, but the values are {type_name(dtype)}")
        return dtype, x.shape

    def evaluate(self, x: Array, scale: Array, zero_point: "Array | None" = None) -> Array:
        quotient = np.asarray(x.astype(self.precision) / self.spread(scale, x.shape).astype(self.precision))
        zero = 0 if zero_point is None else self.spread(zero_point, x.shape).astype(FLOAT)
        return saturated(quotient, zero, self.integer_type(zero_point))


class DequantizeLinear(Linear):
    names = ("DequantizeLinear",)
    stable_since = 13

    def infer(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Type:
        self.check(x.shape, scale, zero_point)
        if x.dtype.kind not in "iu" or x.dtype.itemsize > 4:
            raise InputError(f"quantized values must be integers of 4 to 32 bits, but are {type_name(x.dtype)}")
        if zero_point is not None and zero_point.dtype != x.dtype:
            raise InputError(
                f"the zero point is {type_name(zero_point.dtype)}, but the values are {type_name(x.dtype)}"
            )
        return scale.dtype if self.dtype is None else self.dtype, x.shape

    def evaluate(self, x: Array, scale: Array, zero_point: "Array | None" = None) -> Array:
        y: Array = x.astype(np.float64 if x.itemsize > 2 and zero_point is not None else FLOAT)
        if zero_point is not None:
            y -= self.spread(zero_point, x.shape)
        y = y.astype(scale.dtype, copy=False)
        y *= self.spread(scale, x.shape)
        return y if self.dtype is None else y.astype(self.dtype, copy=False)


class DynamicParameters(Operator):
    """Gives just the scale and the zero point that DynamicQuantizeLinear finds."""

    names: ClassVar[tuple[str, ...]] = ("weebill.DynamicParameters",)
    output_types: tuple[DType, ...] = (FLOAT, UINT8)

    def infer(self, x: Tensor) -> list[Type]:
        if x.dtype != FLOAT:
            raise InputError(f"the input must be float32, but is {type_name(x.dtype)}")
        return [(FLOAT, ()), (UINT8, ())]

    def evaluate(self, x: Array) -> list[Array]:
        low, high = np.fmin.reduce(x, None, initial=0), np.fmax.reduce(x, None, initial=0)
        scale = np.asarray((high - low) / np.float32(255) or 1, FLOAT)
        return [scale, saturated(np.asarray(-low / scale), 0, UINT8)]

    def plan(self, builder: Builder, x: Tensor) -> list[Tensor]:
        DynamicParameters.infer(self, x)
        return fit_range(builder, x)


class DynamicQuantizeLinear(DynamicParameters):
    names = ("DynamicQuantizeLinear",)
    most_outputs = 3
    stable_since = 13
    since = 11
    output_types = (UINT8, FLOAT, UINT8)

    def infer(self, x: Tensor) -> list[Type]:
        return [(UINT8, x.shape), *super().infer(x)]

    def evaluate(self, x: Array) -> list[Array]:
        scale, zero_point = super().evaluate(x)
        return [saturated(np.asarray(x / scale), zero_point.astype(FLOAT), UINT8), scale, zero_point]

    def plan(self, builder: Builder, x: Tensor) -> list[Tensor]:
        parameters = super().plan(builder, x)
        return [convert(builder, x, UINT8, *parameters), *parameters]
