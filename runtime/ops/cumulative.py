"""Running sums and products."""

import numpy as np

from ..graph import Array
from ..lowering.along_axis import accumulate
from ..lowering.typed import TYPE_NAMES
from ..steps.builder import Builder
from ..steps.tensor import BOOL, Tensor
from .base import Operator, Type, axis_index
from .checks import integer


class Cumulative(Operator):
    names = ("CumSum", "CumProd")
    stable_since = 13
    added_in = {"CumProd": 26}
    attributes = {"exclusive": 0, "reverse": 0}
    arity = (2, 2)

    def infer(self, x: Tensor, axis: Tensor) -> Type:
        return x.dtype, x.shape

    def evaluate(self, x: Array, axis: Array) -> Array:
        along = axis_index(integer(axis, "axis"), x.ndim)
        function = np.add if self.node.op == "CumSum" else np.multiply
        result = np.full(x.shape, function.identity, x.dtype)
        source, sums = x.swapaxes(0, along), result.swapaxes(0, along)
        if self.attrs["reverse"]:
            source, sums = source[::-1], sums[::-1]
        if self.attrs["exclusive"]:
            source, sums = source[:-1], sums[1:]
        function.accumulate(source, 0, x.dtype, sums)
        return result

    def plan(self, builder: Builder, x: Tensor, axis: Tensor) -> "Tensor | list[Tensor]":
        if not axis.is_known or x.dtype not in TYPE_NAMES or x.dtype == BOOL or 0 in x.shape:
            return self.plan_numpy(builder, x, axis)
        operation, along = "add" if self.node.op == "CumSum" else "mul", axis_index(integer(axis.data, "axis"), x.ndim)
        return accumulate(builder, operation, x, along, bool(self.attrs["exclusive"]), bool(self.attrs["reverse"]))
