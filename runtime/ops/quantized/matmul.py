"""Matrix products of 8-bit codes: MatMulInteger, and what the passes make of a quantized MatMul or Gemm."""

from math import prod
from typing import Any

import numpy as np

from ..._kernels import integer, linear
from ...errors import InputError, show_shape
from ...graph import Array, Shape
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor, dense_strides, known
from ..base import REQUIRED, Operator, Type
from ..matmul import DeferredMatMul, MatMul
from .linear import convert
from .operands import INT32, CodePanels, centred, check_codes, weight_operands, with_factors


def cells(
    builder: Builder, x: Tensor, scale: Tensor | None, zero: Tensor, factors: Tensor | None, holds: bool, paired: bool
) -> Tensor:
    """Plan the step that quantizes rows of floats into the words that the integer tiles read."""
    x, (*rows, depth) = builder.dense(x), x.shape
    words = -(-depth // integer.tile_shape(builder.isa, paired)[1])
    y = builder.new(INT32, (*rows, words))
    if y.size:
        kernel = builder.descriptor(linear.Cells, prod(rows), depth, words, zero.dtype.kind == "i", holds, paired)
        builder.step(kernel, y, x, scale, zero, factors)
    return y


class DeferredIntegerMatMul(DeferredMatMul):
    """Cells times a stack of matrices. `scales` are B's and A's, and `zeros` likewise."""

    __slots__ = ("a_zero", "depth", "paired", "scales", "stack", "weights")

    def __init__(
        self,
        builder: Builder,
        a: Tensor,
        b: Tensor,
        transposed: bool,
        scales: tuple[Tensor | None, Tensor | None],
        zeros: tuple[Tensor | None, Tensor],
        paired: bool = False,
    ) -> None:
        self.stack = b.shape[:-2]
        view, order = (prod(self.stack), 1, *b.shape[-2:]), (0, 1, 3, 2) if transposed else (0, 1, 2, 3)
        panels = CodePanels.choose(builder.isa, b, view, order, paired)
        _, _, self.depth, columns = panels.sizes()
        super().__init__(builder, builder.dense(a), b, None, panels.width)
        self.weights = weight_operands(builder, panels, b, zeros[0], columns)
        self.scales, self.a_zero, self.paired = scales, zeros[1], paired

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        shape, a = tensor.shape, self.a
        suits = destination is not None and destination.strides[-1] == 1 and min(destination.strides) >= 0
        y = destination if destination is not None and suits else builder.new(tensor.dtype, shape)
        rows, stack = shape[:-1], self.stack + (1,) * (a.ndim > 1)
        matrices = Tensor(INT32, stack, dense_strides(stack)).broadcast(rows).strides
        strides = y.strides, a.broadcast((*rows, a.shape[-1])).strides, (self.addend or y).strides, matrices
        geometry = rows, strides, self.depth, shape[-1], self.width, self.a_zero.dtype.kind == "i"
        kernel = builder.descriptor(integer.IntegerMatMul, *geometry, self.paired, self.function, self.affine)
        reader, builder.node = builder.node, self.node
        builder.step(kernel, y, a, self.addend, *self.weights, self.scales[0], self.bias, self.scales[1], self.a_zero)
        builder.node = reader
        return y


class Cells(Operator):
    """Quantizes the input of one or more `IntegerMatMul`. Inputs: floats, scale, zero point, and their factors.

    `holds` says that the floats lie on the grid already, and `paired` that the weights suit pyx/simd/paired.c.
    """

    names = ("weebill.Cells",)
    attributes = {"depth": REQUIRED, "holds": False, "paired": False}
    arity = (3, 4)

    def plan(self, builder: Builder, x: Tensor, scale: Tensor, zero: Tensor, factors: Tensor | None = None) -> Tensor:
        x, factors = with_factors(builder, x, factors, x.ndim - 1)
        if x.shape[-1:] != (self.attrs["depth"],):
            raise InputError(f"cannot multiply {show_shape(x.shape)} by weights of {self.attrs['depth']} rows")
        return cells(builder, x, scale, zero, factors, self.attrs["holds"], self.attrs["paired"])


class IntegerMatMul(Operator):
    """Inputs: cells, their scale and zero point, a constant matrix of codes, and each column's scale and zero point."""

    names = ("weebill.IntegerMatMul",)
    attributes = {"transposed": False, "paired": False}
    arity = (5, 6)
    weight_inputs = (3,)

    def plan(
        self,
        builder: Builder,
        a: Tensor,
        scale: Tensor,
        zero: Tensor,
        b: Tensor,
        scales: Tensor,
        zeros: Tensor | None = None,
    ) -> Tensor:
        shape: Shape = a.shape[:-1] + scales.shape
        if 0 in shape:
            return builder.new(FLOAT, shape)
        y = Tensor(FLOAT, shape)
        transposed, paired = self.attrs["transposed"], self.attrs["paired"]
        y.deferred = DeferredIntegerMatMul(builder, a, b, transposed, (scales, scale), (zeros, zero), paired)
        return y


class MatMulInteger(MatMul):
    names = ("MatMulInteger",)
    since = 10
    arity = (2, 4)

    def infer(self, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Type:
        _, shape = super().infer(Tensor(FLOAT, a.shape), Tensor(FLOAT, b.shape))
        check_codes(a, a_zero, a.shape[-2:-1], (*a.shape[:-1], 1))
        check_codes(b, b_zero, b.shape[1:][-1:], (*b.shape[:-2], 1, *b.shape[1:][-1:]))
        return INT32, shape

    def evaluate(self, a: Array, b: Array, a_zero: "Array | None" = None, b_zero: "Array | None" = None) -> Any:
        return np.matmul(centred(a, a_zero, 1), centred(b, b_zero, 0))

    def plan(
        self, builder: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        y = Tensor(*self.infer(a, b, a_zero, b_zero))
        by_row = a_zero is not None and a_zero.size != 1
        by_matrix = b_zero is not None and b_zero.size not in (1, b.shape[-1])
        if by_row or by_matrix or b.ndim < 2 or 0 in a.shape + b.shape:
            return self.plan_numpy(builder, a, b, a_zero, b_zero)
        zero = a_zero or known(np.zeros((), a.dtype))
        a = cells(builder, convert(builder, a, FLOAT, None, zero), None, zero, None, True, False)
        return DeferredIntegerMatMul(builder, a, b, False, (None, None), (b_zero, zero)).emit(builder, y, None)
