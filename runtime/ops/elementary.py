"""The rarer functions of one element. Some are decomposed into the kernel's operations, and the rest run in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Array
from ..lowering import typed
from ..lowering.elementwise import select
from ..lowering.functions import ABS, ELU, Activation
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .base import Operator, Type
from .checks import check_floats, check_numbers

_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Sinh": np.sinh,
    "Tan": np.tan,
}


class Elementary(Operator):
    names = tuple(_FUNCTIONS)

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Any:
        return _FUNCTIONS[self.node.op](x)


class Softsign(Elementary):
    names = ("Softsign",)

    def evaluate(self, x: Array) -> Any:
        return x / (1 + np.abs(x))

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        self.infer(x)
        divisor = typed.with_number(builder, "add", typed.apply(builder, x, Activation(ABS)), 1)
        return typed.binary(builder, "div", x, divisor)


class Celu(Elementary):
    names = ("Celu",)
    attributes = {"alpha": 1.0}

    def evaluate(self, x: Array) -> Array:
        return np.where(x < 0, self.attrs["alpha"] * np.expm1(x / self.attrs["alpha"]), x)

    def plan(self, builder: Builder, x: Tensor) -> "Tensor | list[Tensor]":
        alpha = self.attrs["alpha"]
        if x.dtype != FLOAT or not 1e-6 < alpha < 1e6:
            return self.plan_numpy(builder, x)
        below_zero = typed.apply(builder, typed.with_number(builder, "div", x, alpha), Activation(ELU, 1.0, alpha))
        return below_zero if alpha == 1 else select(builder, typed.with_number(builder, "less", x, 0), below_zero, x)


class ThresholdedRelu(Elementary):
    names = ("ThresholdedRelu",)
    attributes = {"alpha": 1.0}

    def evaluate(self, x: Array) -> Array:
        return np.where(x > self.attrs["alpha"], x, 0)

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        self.infer(x)
        passes = typed.binary(builder, "less", typed.scalar(self.attrs["alpha"], x.dtype), x)
        return select(builder, passes, x, typed.scalar(0, x.dtype))


class Shrink(Operator):
    names = ("Shrink",)
    attributes = {"bias": 0.0, "lambd": 0.5}

    def infer(self, x: Tensor) -> Type:
        check_numbers(x)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        bias, bound = self.attrs["bias"], self.attrs["lambd"]
        return np.where(x < -bound, x + bias, np.where(x > bound, x - bias, 0)).astype(x.dtype)
