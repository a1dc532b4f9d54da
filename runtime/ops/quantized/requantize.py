"""A QuantizeLinear and the DequantizeLinear after it, as one step from floats to floats."""

import numpy as np

from ...graph import Array
from ...lowering.requantize import requantize
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor
from ..base import REQUIRED, Operator, Type


class Requantize(Operator):
    """With a table, each code gives its entry there, and the result has at least `rank` dimensions.

    `result` is the scale and the zero point of the 8-bit codes that the entries stand for, if they do.
    """

    names = ("weebill.Requantize",)
    attributes = {"parameters": REQUIRED, "rank": 0, "result": None}
    arity = (1, 2)
    takes_deferred = True
    output_types = (FLOAT,)

    def infer(self, x: Tensor, table: Tensor | None = None) -> Type:
        return FLOAT, (1,) * (self.attrs["rank"] - x.ndim) + x.shape

    def evaluate(self, x: Array, table: "Array | None" = None) -> Array:
        scale, low, high = self.attrs["parameters"]
        x = x.astype(FLOAT).reshape((1,) * (self.attrs["rank"] - x.ndim) + x.shape)
        steps = np.fmin(np.fmax(np.rint(x / np.float32(scale)), low), high)
        return np.asarray(steps * np.float32(scale) + 0 if table is None else table[(steps - low).astype(np.intp)])

    def plan(self, builder: Builder, x: Tensor, table: Tensor | None = None) -> Tensor:
        _, shape = self.infer(x)
        y = requantize(builder, x, self.attrs["parameters"], table)
        return y if y.shape == shape else builder.stored(y).broadcast(shape)
