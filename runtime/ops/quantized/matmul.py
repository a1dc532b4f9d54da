"""Matrix products of 8-bit values: MatMulInteger, and what the passes make of a quantized MatMul or Gemm."""

from typing import Any

import numpy as np

from ...errors import InputError, show_shape
from ...graph import Array, Shape
from ...lowering.gemm import int8_config, int8_stack
from ...lowering.matmul import DeferredMatMul, pack_activations
from ...lowering.quantize import convert
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT32, Tensor, known
from ..base import REQUIRED, Operator, Type
from ..matmul import MatMul
from .operands import centred, check_quantized, with_factors


class PackActivations(Operator):
    """Quantizes the input of one or more `IntegerMatMul`. Inputs: floats, scale, zero point, and their factors.

    `already_quantized` says that the floats are whole steps. `traits` are the weights', as in pyx/simd/gemm.h.
    """

    names = ("weebill.PackActivations",)
    attributes = {"depth": REQUIRED, "already_quantized": False, "traits": 0}
    arity = (3, 4)
    output_types = (INT32,)

    def plan(self, builder: Builder, x: Tensor, scale: Tensor, zero: Tensor, factors: Tensor | None = None) -> Tensor:
        x, factors = with_factors(builder, x, factors, x.ndim - 1)
        if x.shape[-1:] != (self.attrs["depth"],):
            raise InputError(f"cannot multiply {show_shape(x.shape)} by weights of {self.attrs['depth']} rows")
        config, exact = int8_config(builder.isa, self.attrs["traits"]), self.attrs["already_quantized"]
        return pack_activations(builder, config, x, scale=scale, zero=zero, factors=factors, already_quantized=exact)


class IntegerMatMul(Operator):
    """Inputs: packed activations and constant weights, each with scale and zero point: the weights' for each column."""

    names = ("weebill.IntegerMatMul",)
    attributes = {"transposed": False, "traits": 0}
    arity = (5, 6)
    weight_inputs = (3,)
    output_types = (FLOAT,)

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
        matrix = int8_stack(builder, b, self.attrs["transposed"], scales, zeros, self.attrs["traits"])
        y.deferred = DeferredMatMul(builder, a, matrix, scale, zero)
        return y


class MatMulInteger(MatMul):
    names = ("MatMulInteger",)
    stable_since = 13
    since = 10
    arity = (2, 4)
    output_types = (INT32,)

    def infer(self, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Type:
        _, shape = super().infer(Tensor(FLOAT, a.shape), Tensor(FLOAT, b.shape))
        check_quantized(a, a_zero, a.shape[-2:-1], (*a.shape[:-1], 1))
        check_quantized(b, b_zero, b.shape[1:][-1:], (*b.shape[:-2], 1, *b.shape[1:][-1:]))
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
        matrix = int8_stack(builder, b, False, None, b_zero, 0)
        a = convert(builder, a, FLOAT, None, zero)
        a = pack_activations(builder, matrix.config, a, zero=zero, already_quantized=True)
        return DeferredMatMul(builder, a, matrix, None, zero).emit(builder, y, None)
