"""The operators on the 8-bit codes that pass between the layers of a quantized model.

Codes have the type that this CPU's dot products take, so none leaves the graph, and attributes and tables count them
from 0 to 255. A `quantization` is a scale and a zero point.
"""

from ...graph import Node
from ...lowering import codes
from ...lowering.chain import CODE
from ...lowering.codes import Quantization
from ...lowering.functions import ADD, MUL
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor
from ..base import REQUIRED, Operator
from ..pool import GlobalPool
from .operands import with_factors


class Quantize(Operator):
    """Takes floats, and a constant to multiply them by first."""

    names = ("weebill.Quantize",)
    attributes = {"quantization": REQUIRED}
    arity = (1, 2)
    takes_deferred = True
    output_types = (CODE,)

    def plan(self, builder: Builder, x: Tensor, factors: Tensor | None = None) -> Tensor:
        x, factors = with_factors(builder, x, factors, 1)
        return codes.quantize(builder, x, Quantization(*self.attrs["quantization"]), factors)


class Dequantize(Operator):
    names = ("weebill.Dequantize",)
    attributes = {"quantization": REQUIRED}
    takes_deferred = True
    output_types = (FLOAT,)

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        return codes.dequantize(builder, x, Quantization(*self.attrs["quantization"]))


class LookUp(Operator):
    """Each code gives its entry in a constant table. The result has at least `rank` dimensions."""

    names = ("weebill.LookUp",)
    attributes = {"rank": 0}
    arity = (2, 2)
    takes_deferred = True

    def plan(self, builder: Builder, x: Tensor, table: Tensor) -> Tensor:
        y, missing = codes.look_up(builder, x, table.data), self.attrs["rank"] - x.ndim
        return builder.stored(y).broadcast((1,) * missing + x.shape) if missing > 0 else y


class QuantizedArithmetic(Operator):
    """`quantizations` are those of both inputs and of the result, which is clamped before it is rounded."""

    names = ("weebill.QuantizedAdd", "weebill.QuantizedMul")
    attributes = {"quantizations": REQUIRED, "clamp": None}
    arity = (2, 2)
    takes_deferred = True

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        *given, result = [Quantization(*pair) for pair in self.attrs["quantizations"]]
        kind = ADD if self.node.op.endswith("Add") else MUL
        return codes.combine(builder, kind, list(zip(inputs, given, strict=True)), result, self.attrs["clamp"])


class QuantizedGlobalAveragePool(Operator):
    """Takes codes, and gives floats."""

    names = ("weebill.QuantizedGlobalAveragePool",)
    attributes = {"quantization": REQUIRED}
    takes_deferred = True
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.plain = GlobalPool(Node("GlobalAveragePool", node.inputs, node.outputs, {}, node.name))

    def plan(self, builder: Builder, x: Tensor) -> Tensor | list[Tensor]:
        quantization = Quantization(*self.attrs["quantization"])
        if codes.lies_as_image(x):
            return codes.mean(builder, x, quantization)
        return self.plain.plan(builder, builder.stored(codes.dequantize(builder, x, quantization)))
