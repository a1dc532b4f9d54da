"""MatMul and Gemm. A product stays deferred, so that a bias, a residual and an activation can join its step."""

from math import prod
from typing import Any

import numpy as np

from .. import costs
from ..errors import InputError, show_shape
from ..graph import Array
from ..lowering.elementwise import apply, combine
from ..lowering.functions import ADD, AFFINE, Activation
from ..lowering.matmul import multiply
from ..lowering.typed import binary
from ..lowering.typed_matmul import MATMUL_TYPES, multiply_typed
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, Tensor, broadcast_shape
from .base import Operator, Type


def _check_types(a: Tensor, *others: Tensor | None) -> None:
    for x in filter(None, others):
        if x.dtype != a.dtype or a.dtype.kind == "b":
            raise InputError(f"the inputs must be numbers of one type, but are {a.dtype} and {x.dtype}")


def _product_cost(a: Tensor) -> float:
    """Return the cost of one multiply-add in NumPy, whose BLAS takes only floats."""
    return costs.BLAS_MULTIPLY_ADD if a.dtype.char in "fd" else costs.NUMPY_ELEMENT


def _mismatch(a: Tensor, b: Tensor) -> InputError:
    return InputError(f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}")


class MatMul(Operator):
    names = ("MatMul",)
    stable_since = 13
    arity = (2, 2)
    weight_inputs = (1,)

    def infer(self, a: Tensor, b: Tensor) -> Type:
        _check_types(a, b)
        if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(2, b.ndim)]:
            raise _mismatch(a, b)
        return a.dtype, broadcast_shape(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + b.shape[1:][-1:]

    def cost(self, a: Tensor, b: Tensor, *others: Tensor | None) -> float:
        stack = broadcast_shape(a.shape[:-2], b.shape[:-2])
        return _product_cost(a) * prod(stack) * prod(a.shape[-2:]) * prod(b.shape[1:][-1:])

    def evaluate(self, a: Array, b: Array) -> Any:
        return np.matmul(a, b)

    def plan(self, builder: Builder, a: Tensor, b: Tensor) -> "Tensor | list[Tensor]":
        dtype, _ = self.infer(a, b)
        if dtype in MATMUL_TYPES and 0 not in a.shape + b.shape:
            return multiply_typed(builder, a, b)
        if dtype not in (FLOAT, HALF) or 0 in a.shape or 0 in b.shape:
            return self.plan_numpy(builder, a, b)
        return multiply(builder, a, b)


class Gemm(Operator):
    """From opset 29 on, A may have any rank but 0."""

    names = ("Gemm",)
    stable_since = 13
    since = 7
    attributes = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    arity = (2, 3)
    weight_inputs = (1,)

    def _order(self, ndim: int) -> list[int]:
        """Return A's axes in the order in which they are multiplied."""
        axes = list(range(ndim))
        return axes[:-2] + axes[-2:][::-1] if self.attrs["transA"] else axes

    def infer(self, a: Tensor, b: Tensor, c: Tensor | None = None) -> Type:
        _check_types(a, b, c)
        if not a.shape or b.ndim != 2:
            raise _mismatch(a, b)
        *rows, depth = [a.shape[axis] for axis in self._order(a.ndim)]
        b_depth, columns = b.shape[::-1] if self.attrs["transB"] else b.shape
        if depth != b_depth:
            raise _mismatch(a, b)
        shape = (*rows, columns)
        if c is not None and broadcast_shape(shape, c.shape) != shape:
            raise InputError(f"C of shape {show_shape(c.shape)} does not fit a product of {show_shape(shape)}")
        return a.dtype, shape

    def cost(self, a: Tensor, b: Tensor, c: Tensor | None = None) -> float:
        return _product_cost(a) * a.size * b.shape[not self.attrs["transB"]]

    def evaluate(self, a: Array, b: Array, c: "Array | None" = None) -> Any:
        alpha, beta = self.attrs["alpha"], self.attrs["beta"]
        y = a.transpose(self._order(a.ndim)) @ (b.T if self.attrs["transB"] else b)
        y = y if alpha == 1 else y * alpha
        return (y if c is None or not beta else y + (c if beta == 1 else c * beta)).astype(a.dtype)

    def plan(self, builder: Builder, a: Tensor, b: Tensor, c: Tensor | None = None) -> "Tensor | list[Tensor]":
        dtype, _ = self.infer(a, b, c)
        if dtype in MATMUL_TYPES and 0 not in a.shape + b.shape and self.attrs["alpha"] == self.attrs["beta"] == 1:
            b = builder.stored(b).transpose((1, 0) if self.attrs["transB"] else (0, 1))
            y = multiply_typed(builder, a.transpose(self._order(a.ndim)), b)
            return y if c is None else binary(builder, "add", y, c)
        if dtype not in (FLOAT, HALF) or 0 in a.shape or 0 in b.shape:
            return self.plan_numpy(builder, a, b, c)
        alpha, beta = self.attrs["alpha"], self.attrs["beta"]
        y = multiply(builder, a.transpose(self._order(a.ndim)), b, bool(self.attrs["transB"]))
        if alpha != 1:
            y = apply(builder, y, Activation(AFFINE, alpha, -0.0))
        if c is None or not beta:
            return y
        return combine(builder, ADD, y, c if beta == 1 else apply(builder, c, Activation(AFFINE, beta, -0.0)))
