"""The functions of one element that are too rare to have a kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Array
from ..steps.tensor import Tensor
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
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tan": np.tan,
}


class Elementary(Operator):
    names = tuple(_FUNCTIONS)

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Any:
        return _FUNCTIONS[self.node.op](x)


class Celu(Elementary):
    names = ("Celu",)
    attributes = {"alpha": 1.0}

    def evaluate(self, x: Array) -> Array:
        return np.where(x < 0, self.attrs["alpha"] * np.expm1(x / self.attrs["alpha"]), x)


class ThresholdedRelu(Elementary):
    names = ("ThresholdedRelu",)
    attributes = {"alpha": 1.0}

    def evaluate(self, x: Array) -> Array:
        return np.where(x > self.attrs["alpha"], x, 0)


class Shrink(Operator):
    names = ("Shrink",)
    attributes = {"bias": 0.0, "lambd": 0.5}

    def infer(self, x: Tensor) -> Type:
        check_numbers(x)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        bias, bound = self.attrs["bias"], self.attrs["lambd"]
        return np.where(x < -bound, x + bias, np.where(x > bound, x - bias, 0)).astype(x.dtype)
