"""MatMul and Gemm. A product stays deferred, so that a bias, a residual and an activation can join its step."""

from math import prod
from typing import Any

import numpy as np

from .._kernels import matmul as kernels
from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..lowering.elementwise import ADD, Extensible, Function, apply, combine
from ..lowering.layouts import Panels, panel_width
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, broadcast_shape, dense_strides
from .activation import AFFINE, LEAKY, NONE
from .base import Operator, Type


def has_dense_rows(x: Tensor) -> bool:
    """What the kernel asks of each operand."""
    return (x.strides[-1] == 1 or x.shape[-1] == 1) and min(x.strides) >= 0


def right_operand(builder: Builder, b: Tensor) -> Tensor:
    """B as the kernels can pack it: with a stride of 1 along its rows or its columns."""
    if not has_dense_rows(b) and (b.strides[-2] != 1 or min(b.strides) < 0):
        b = builder.dense(b)
    return b.view(b.shape, (*b.strides[:-1], 1)) if b.shape[-1] == 1 else b


def new_product(builder: Builder, shape: Shape, b: Tensor) -> Tensor:
    """A result that lies like B. Attention's heads are then side by side in each row, as they were in its values."""
    if b.strides[-1] != 1 or b.shape[:-2] != shape[:-2]:
        return builder.new(FLOAT, shape)
    return builder.new(FLOAT, shape, (*[axis for axis in b.order() if axis < len(shape) - 1], len(shape) - 1))


class DeferredMatMul(Extensible):
    """A B, for stacks of matrices that broadcast."""

    __slots__ = ("a", "addend", "affine", "b", "b_strides", "bias", "function", "node", "width")

    def __init__(self, builder: Builder, a: Tensor, b: Tensor, b_strides: Shape | None, width: int) -> None:
        self.node = builder.node
        self.a, self.b, self.b_strides, self.width = a, b, b_strides, width
        self.bias: Tensor | None = None
        self.addend: Tensor | None = None
        self.function: Function = (NONE, 0.0, 0.0)
        self.affine: tuple[float, float] | None = None

    def then(self, function: Function) -> bool:
        if self.affine is not None or self.function[0] > (LEAKY if function[0] == AFFINE else NONE):
            return False
        if function[0] == AFFINE:
            self.affine = function[1:]
        else:
            self.function = function
        return True

    def plus(self, builder: Builder, shape: Shape, addend: Tensor) -> bool:
        is_bias = self.bias is None and addend.size == shape[-1]
        if self.function[0] or self.affine or addend.shape[-1:] != shape[-1:] or (self.addend and not is_bias):
            return False
        addend = builder.stored(addend)
        if not has_dense_rows(addend):
            if addend.shape != shape:
                return False
            addend = builder.dense(addend)  # or the sum, and every later residual, would lie as awkwardly
        if is_bias:
            self.bias = addend
        else:
            self.addend = addend.broadcast(shape)
        return True

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        shape, a, b = tensor.shape, self.a, self.b
        if destination is not None and has_dense_rows(destination):
            y = destination
        else:
            y = builder.new(FLOAT, shape) if self.b_strides is None else new_product(builder, shape, b)
        rows, depth = shape[:-1], a.shape[-1]
        matrices = b.broadcast(rows[:-1] + b.shape[-2:]).strides[:-2]
        strides = y.strides, a.broadcast((*rows, depth)).strides, (*matrices, 0), (self.addend or y).strides
        kernel = builder.descriptor(
            kernels.MatMul, rows, strides, depth, shape[-1], self.width, self.b_strides, self.function, self.affine
        )
        reader, builder.node = builder.node, self.node
        builder.step(kernel, y, a, b, self.addend, self.bias)
        builder.node = reader
        return y


def multiply(builder: Builder, a: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """Plan A B, or A B' if `transposed`, for float32 that is not empty and has been checked."""
    a = builder.stored(a)
    kept = [*[-2][: a.ndim - 1], *[-1][: b.ndim - 1]]  # a vector's axis is missing from the result
    if a.ndim == 1:
        a = a.broadcast((1, *a.shape))
    if not has_dense_rows(a):
        a = builder.dense(a)
    stack, ndim = b.shape[:-2], max(2, b.ndim)
    view = b.shape if b.ndim > 1 else (*b.shape, 1)
    order = (*range(ndim - 2), ndim - 1, ndim - 2) if transposed else tuple(range(ndim))
    depth, columns = view[order[-2]], view[order[-1]]
    width = panel_width(builder.isa.lanes, columns)
    if b.weights is not None:
        packed = builder.packed(b, Panels(width, depth, columns, view, order))
        b, b_strides = packed.view((*stack, 1, 1), _stack_strides(stack, packed.strides[0])), None
    else:
        b = builder.stored(b)
        b = b.transpose(order) if b.ndim > 1 else b.view(view, (*b.strides, 1))
        b = right_operand(builder, b)
        b_strides = b.strides[-2:]
    y = Tensor(FLOAT, (*broadcast_shape(a.shape[:-2], stack), a.shape[-2], columns))
    y.deferred = DeferredMatMul(builder, a, b, b_strides, width)
    return y if len(kept) == 2 else builder.stored(y).transpose([*range(y.ndim - 2), *kept])


def _stack_strides(stack: Shape, matrix: int) -> Shape:
    return tuple([stride * matrix for stride in dense_strides((*stack, 1, 1))])


def _check_types(a: Tensor, *others: Tensor | None) -> None:
    for x in filter(None, others):
        if x.dtype != a.dtype or a.dtype.kind == "b":
            raise InputError(f"the inputs must be numbers of one type, but are {a.dtype} and {x.dtype}")


def _product_cost(a: Tensor) -> float:
    """Of one multiply-add in NumPy, whose BLAS takes only floats."""
    return 0.05 if a.dtype.char in "fd" else 1.0


def _mismatch(a: Tensor, b: Tensor) -> InputError:
    return InputError(f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}")


class MatMul(Operator):
    names = ("MatMul",)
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
        if dtype != FLOAT or 0 in a.shape or 0 in b.shape:
            return self.plan_numpy(builder, a, b)
        return multiply(builder, a, b)


class Gemm(Operator):
    """From opset 29 on, A may have any rank but 0."""

    names = ("Gemm",)
    since = 7
    attributes = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    arity = (2, 3)
    weight_inputs = (1,)

    def _order(self, ndim: int) -> list[int]:
        """A's axes, as they are multiplied."""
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
        if dtype != FLOAT or 0 in a.shape or 0 in b.shape:
            return self.plan_numpy(builder, a, b, c)
        alpha, beta = self.attrs["alpha"], self.attrs["beta"]
        y = multiply(builder, a.transpose(self._order(a.ndim)), b, bool(self.attrs["transB"]))
        if alpha != 1:
            y = apply(builder, y, (AFFINE, alpha, -0.0))
        if c is None or not beta:
            return y
        return combine(builder, ADD, y, c if beta == 1 else apply(builder, c, (AFFINE, beta, -0.0)))
