"""Reductions that end in a logarithm, and the losses that are made of them."""

from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..lowering import typed
from ..lowering.functions import LOG, Activation
from ..lowering.reduce import REDUCE_SUM, log_sum_exp, reduced
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Operator, Type, axis_index
from .checks import check_floats, check_index_type, check_numbers, check_range, choice
from .decompose import Decomposed, Decomposition
from .reduce import Reduce


class ReduceLog(Reduce):
    names = ("ReduceLogSum", "ReduceLogSumExp")

    def infer(self, x: Tensor, axes: Tensor | None = None) -> Type:
        check_numbers(x)
        return super().infer(x, axes)

    def evaluate(self, x: Array, axes: "Array | None" = None) -> Any:
        over, values, shift = self._axes(x.ndim, axes), x if x.dtype.kind == "f" else x.astype(np.float64), 0
        if self.node.op == "ReduceLogSumExp":
            shift = np.nan_to_num(values.max(over, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
            values = np.exp(values - shift)
        y = np.log(values.sum(over, keepdims=True)) + shift
        return (y if self.attrs["keepdims"] else y.squeeze(over)).astype(x.dtype)

    def has_kernel(self, x: Tensor) -> bool:
        return x.dtype.kind == "f"

    def reduce(self, builder: Builder, x: Tensor, axes: Shape) -> Tensor:
        if self.node.op == "ReduceLogSumExp":
            return log_sum_exp(builder, x, axes)
        return typed.apply(builder, reduced(builder, REDUCE_SUM, x, axes), Activation(LOG))


class LogCumSumExp(Operator):
    names = ("LogCumSumExp",)
    attributes = {"axis": 0}

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        axis_index(self.attrs["axis"], x.ndim)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        return np.logaddexp.accumulate(x, self.attrs["axis"], np.float64)


class NegativeLogLikelihoodLoss(Operator):
    names = ("NegativeLogLikelihoodLoss",)
    attributes = {"ignore_index": None, "reduction": "mean"}
    arity = (2, 3)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.reduction = choice(self.attrs, "reduction", "none", "sum", "mean")

    def infer(self, x: Tensor, labels: Tensor, weights: Tensor | None = None) -> Type:
        check_floats(x)
        check_index_type(labels)
        if x.ndim < 2 or labels.shape != x.shape[:1] + x.shape[2:] or (weights and weights.shape != x.shape[1:2]):
            raise InputError(f"its labels or weights do not fit scores of shape {show_shape(x.shape)}")
        return x.dtype, labels.shape if self.reduction == "none" else ()

    def evaluate(self, x: Array, labels: Array, weights: "Array | None" = None) -> Any:
        counted = labels != self.attrs["ignore_index"]
        labels = np.where(counted, labels, 0)
        check_range("label", labels, x.shape[1])
        factors = np.where(counted, x.dtype.type(1) if weights is None else weights[labels], 0)
        losses = np.where(counted, -np.take_along_axis(x, labels[:, None], 1)[:, 0] * factors, 0)
        if self.reduction == "none":
            return losses
        return losses.sum() / (factors.sum() if self.reduction == "mean" else 1)


class SoftmaxCrossEntropyLoss(Decomposed):
    names = ("SoftmaxCrossEntropyLoss",)
    attributes = NegativeLogLikelihoodLoss.attributes
    arity = (2, 3)
    most_outputs = 2

    def decompose(self, out: Decomposition, scores: str, *others: str) -> list[str]:
        logarithms = out.add("LogSoftmax", scores, axis=1)
        return [out.add("NegativeLogLikelihoodLoss", logarithms, *others, **self.node.attrs), logarithms]
