"""MatMulInteger and ConvInteger: exact sums of products of 8-bit codes."""

from typing import Any

import numpy as np

from ..builder import Builder
from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..onnx.types import type_name
from ..tensor import FLOAT, Tensor
from .base import Type
from .conv import Conv
from .matmul import MatMul

INT32 = np.dtype(np.int32)


def _check_codes(x: Tensor, zero_point: Tensor | None, *shapes: Shape) -> None:
    """The zero point is one number, or has one of `shapes`."""
    if x.dtype.kind not in "iu" or x.dtype.itemsize != 1:
        raise InputError(f"codes must be int8 or uint8, but are {type_name(x.dtype)}")
    if zero_point is not None and zero_point.dtype != x.dtype:
        raise InputError(f"a zero point is {type_name(zero_point.dtype)}, but its codes are {type_name(x.dtype)}")
    if zero_point is not None and zero_point.size != 1 and zero_point.shape not in shapes:
        shown = show_shape(zero_point.shape)
        raise InputError(f"a zero point of shape {shown} does not fit codes of shape {show_shape(x.shape)}")


def _centred(x: Array, zero_point: "Array | None", trailing: int) -> Array:
    """The codes less their zero point. A list of those runs along the axis that has `trailing` others after it."""
    if zero_point is None:
        return x.astype(INT32)
    shape = () if zero_point.size == 1 else zero_point.shape + (1,) * trailing * (zero_point.ndim == 1)
    return np.asarray(x.astype(INT32) - zero_point.reshape(shape).astype(INT32))


class MatMulInteger(MatMul):
    names = ("MatMulInteger",)
    since = 10
    arity = (2, 4)

    def infer(self, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Type:
        _, shape = super().infer(Tensor(FLOAT, a.shape), Tensor(FLOAT, b.shape))
        _check_codes(a, a_zero, a.shape[-2:-1], (*a.shape[:-1], 1))
        _check_codes(b, b_zero, b.shape[1:][-1:], (*b.shape[:-2], 1, *b.shape[1:][-1:]))
        return INT32, shape

    def evaluate(self, a: Array, b: Array, a_zero: "Array | None" = None, b_zero: "Array | None" = None) -> Any:
        return np.matmul(_centred(a, a_zero, 1), _centred(b, b_zero, 0))

    def plan(self, builder: Builder, *inputs: Any) -> "Tensor | list[Tensor]":
        return self.plan_numpy(builder, *inputs)


class ConvInteger(Conv):
    names = ("ConvInteger",)
    since = 10
    arity = (2, 4)

    def infer(self, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None) -> Type:
        _, shape = self.geometry(x.shape, w.shape, None)
        _check_codes(x, x_zero)
        _check_codes(w, w_zero, w.shape[:1])
        return INT32, shape

    def evaluate(self, x: Array, w: Array, x_zero: "Array | None" = None, w_zero: "Array | None" = None) -> Array:
        return super().evaluate(_centred(x, x_zero, 0), _centred(w, w_zero, w.ndim - 1))

    def plan(self, builder: Builder, *inputs: Any) -> "Tensor | list[Tensor]":
        return self.plan_numpy(builder, *inputs)
