"""Identity matrices, determinants, and products with a choice of weights."""

from typing import Any

import numpy as np

from .. import costs
from ..dtypes import element_type
from ..errors import InputError, show_shape
from ..graph import Array, Node
from ..steps.tensor import Tensor
from .base import Operator, Type
from .checks import check_floats, check_index_type, check_range


class EyeLike(Operator):
    names = ("EyeLike",)
    attributes = {"dtype": None, "k": 0}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = None if self.attrs["dtype"] is None else element_type(self.attrs["dtype"])
        self.output_types = (0 if self.dtype is None else self.dtype,)

    def infer(self, x: Tensor) -> Type:
        if x.ndim != 2:
            raise InputError(f"expected a matrix, got shape {show_shape(x.shape)}")
        return x.dtype if self.dtype is None else self.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        return np.eye(len(x), x.shape[1], max(-len(x), self.attrs["k"]), bool)


class Det(Operator):
    names = ("Det",)

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise InputError(f"expected square matrices, got shape {show_shape(x.shape)}")
        return x.dtype, x.shape[:-2]

    def cost(self, x: Tensor) -> float:
        return costs.BLAS_MULTIPLY_ADD * x.size * x.shape[-1]

    def evaluate(self, x: Array) -> Any:
        return np.linalg.det(x)


class GroupedMatMul(Operator):
    names = ("GroupedMatMul",)
    attributes = {"transB": 0}
    arity = (3, 4)

    def infer(self, x: Tensor, weights: Tensor, choices: Tensor, bias: Tensor | None = None) -> Type:
        check_floats(x)
        check_index_type(choices)
        if (x.ndim, weights.ndim, choices.ndim) == (2, 3, 2):
            _, depth, width = weights.shape
            if self.attrs["transB"]:
                depth, width = width, depth
            if x.shape == (choices.shape[0], depth) and (bias is None or bias.shape == (weights.shape[0], width)):
                return x.dtype, (*choices.shape, width)
        shapes = ", ".join(show_shape(each.shape) for each in (x, weights, choices, bias) if each)
        raise InputError(f"inputs of shapes {shapes} do not fit one another")

    def cost(self, x: Tensor, weights: Tensor, choices: Tensor, bias: Tensor | None = None) -> float:
        return choices.size * (
            costs.BLAS_MULTIPLY_ADD * weights.shape[1] * weights.shape[2] + costs.NUMPY_ELEMENT * weights.shape[0]
        )

    def evaluate(self, x: Array, weights: Array, choices: Array, bias: "Array | None" = None) -> Array:
        weights = weights.swapaxes(1, 2) if self.attrs["transB"] else weights
        y = np.empty((*choices.shape, weights.shape[2]), x.dtype)
        check_range("group", choices, len(weights))
        for group in np.unique(choices).tolist():
            rows, places = np.nonzero(choices == group)
            y[rows, places] = x[rows] @ weights[group] + (0 if bias is None else bias[group])
        return y
