"""The operators that passes/assign_types.py adds, for tensors of int8 and of float16.

Each reads the types of its inputs from the tensors. The attribute `to` is the type of the result: "float32", "float16",
or the `QuantParams` of an int8 tensor.
"""

from typing import TypeAlias

import numpy as np

from ..graph import Array, DType, Node
from ..lowering import conversions, int8
from ..lowering.chain import lies_as_image
from ..lowering.functions import ADD, MUL, Activation
from ..steps.builder import Builder
from ..steps.quantized import QuantParams, quantized_type
from ..steps.tensor import FLOAT, HALF, Tensor
from . import create
from .arithmetic import common_type
from .base import REQUIRED, Operator, Type

ElementType: TypeAlias = QuantParams | str


def dtype_of(element_type: ElementType) -> DType:
    return np.dtype(element_type) if isinstance(element_type, str) else quantized_type(element_type)


def _with_rank(builder: Builder, x: Tensor, rank: int) -> Tensor:
    return builder.stored(x).broadcast((1,) * (rank - x.ndim) + x.shape) if rank > x.ndim else x


class Typed(Operator):
    attributes = {"to": REQUIRED}
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = dtype_of(self.attrs["to"])
        self.output_types = (self.dtype,)


class Convert(Typed):
    """Quantizes, dequantizes or casts. A second input holds constant factors to multiply by before quantizing.

    `for_chain` says that convolutions read the result.
    """

    names = ("weebill.Convert",)
    attributes = {**Typed.attributes, "for_chain": False}
    arity = (1, 2)

    def plan(self, builder: Builder, x: Tensor, factors: Tensor | None = None) -> Tensor:
        if x.dtype == HALF or x.dtype.metadata is not None:
            x = conversions.to_float32(builder, x)
        if factors is not None or self.dtype == HALF:
            common_type(x, factors or Tensor(FLOAT, ()))
        return conversions.from_float32(
            builder, conversions.as_float32(builder, x), self.dtype, factors, self.attrs["for_chain"]
        )


class Requantize(Operator):
    """A QuantizeLinear by `params` and the DequantizeLinear after it, from floats to floats.

    With a table, each quantized value gives its entry there, and the result has at least `rank` dimensions. `result`
    holds the parameters by which the result could be int8 without any loss, if there are such.
    """

    names = ("weebill.Requantize",)
    attributes = {"params": REQUIRED, "rank": 0, "result": None}
    arity = (1, 2)
    takes_deferred = True
    output_types = (FLOAT,)

    def infer(self, x: Tensor, table: Tensor | None = None) -> Type:
        return FLOAT, (1,) * (self.attrs["rank"] - x.ndim) + x.shape

    def evaluate(self, x: Array, table: "Array | None" = None) -> Array:
        params = self.attrs["params"]
        x = x.astype(FLOAT).reshape((1,) * (self.attrs["rank"] - x.ndim) + x.shape)
        values = np.fmin(np.fmax(np.rint(x / np.float32(params.scale)) + params.zero_point, 0), params.highest)
        return np.asarray((params.floats() if table is None else table)[values.astype(np.intp)])

    def plan(self, builder: Builder, x: Tensor, table: Tensor | None = None) -> Tensor:
        y = conversions.requantize(builder, conversions.as_float32(builder, x), self.attrs["params"], table)
        return _with_rank(builder, y, self.attrs["rank"])


class LookUp(Typed):
    """Each value of an int8 tensor gives its entry in a constant table. The result has at least `rank` dimensions."""

    names = ("weebill.LookUp",)
    attributes = {**Typed.attributes, "rank": 0}
    arity = (2, 2)

    def plan(self, builder: Builder, x: Tensor, table: Tensor) -> Tensor:
        return _with_rank(builder, conversions.look_up(builder, x, table.data, self.dtype), self.attrs["rank"])


class Arithmetic(Typed):
    """The sum or the product of two int8 tensors, or of two float16 ones. An int8 result has the bounds `clamp`."""

    names = ("weebill.Add", "weebill.Mul")
    attributes = {**Typed.attributes, "clamp": None}
    arity = (2, 2)

    def plan(self, builder: Builder, a: Tensor, b: Tensor) -> Tensor:
        kind = ADD if self.node.op == "weebill.Add" else MUL
        if self.dtype == HALF:
            from ..lowering import float16

            return float16.combine(builder, kind, a, b)
        return int8.combine(builder, kind, a, b, self.dtype, self.attrs["clamp"])


class HalfActivation(Operator):
    """Applies `function`, the fields of an `Activation`, to a float16 tensor."""

    names = ("weebill.Activation",)
    attributes = {"function": REQUIRED}
    takes_deferred = True

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        from ..lowering import float16

        return float16.apply(builder, x, Activation(*self.attrs["function"]))


class Int8GlobalAveragePool(Operator):
    """Takes an int8 tensor, and gives float32."""

    names = ("weebill.GlobalAveragePool",)
    takes_deferred = True
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.plain = create(Node("GlobalAveragePool", node.inputs, node.outputs, {}, node.name))

    def plan(self, builder: Builder, x: Tensor) -> Tensor | list[Tensor]:
        if lies_as_image(x):
            return int8.mean(builder, x)
        return self.plain.plan(builder, builder.stored(conversions.to_float32(builder, x)))
