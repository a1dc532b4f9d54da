"""Matrix products of 8-bit codes."""

from math import prod

from .._kernels import integer, linear
from ..steps.builder import Builder
from ..steps.tensor import INT32, Tensor, dense_strides
from .integer_layouts import CodePanels, weight_operands
from .matmul import DeferredMatMul


def pack_activations(
    builder: Builder,
    x: Tensor,
    scale: Tensor | None,
    zero: Tensor,
    factors: Tensor | None,
    already_quantized: bool,
    traits: int,
) -> Tensor:
    """Plan the step that quantizes rows of floats into the words that the integer microkernels read."""
    x, (*rows, depth) = builder.dense(x), x.shape
    words = -(-depth // integer.tile_shape(builder.isa, traits)[1])
    y = builder.new(INT32, (*rows, words))
    if y.size:
        kernel = builder.descriptor(
            linear.PackActivations, prod(rows), depth, words, zero.dtype.kind == "i", already_quantized, traits
        )
        builder.step(kernel, y, x, scale, zero, factors)
    return y


class DeferredIntegerMatMul(DeferredMatMul):
    """Packed activations times a stack of matrices. `scales` are B's and A's, and `zeros` likewise."""

    __slots__ = ("a_zero", "depth", "scales", "stack", "traits", "weights")

    def __init__(
        self,
        builder: Builder,
        a: Tensor,
        b: Tensor,
        transposed: bool,
        scales: tuple[Tensor | None, Tensor | None],
        zeros: tuple[Tensor | None, Tensor],
        traits: int = 0,
    ) -> None:
        self.stack = b.shape[:-2]
        view, order = (prod(self.stack), 1, *b.shape[-2:]), (0, 1, 3, 2) if transposed else (0, 1, 2, 3)
        panels = CodePanels.choose(builder.isa, b, view, order, traits)
        _, _, self.depth, columns = panels.sizes()
        super().__init__(builder, builder.dense(a), b, None, panels.width)
        self.weights = weight_operands(builder, panels, b, zeros[0], columns)
        self.scales, self.a_zero, self.traits = scales, zeros[1], traits

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        shape, a = tensor.shape, self.a
        suits = destination is not None and destination.strides[-1] == 1 and min(destination.strides) >= 0
        y = destination if destination is not None and suits else builder.new(tensor.dtype, shape)
        rows, stack = shape[:-1], self.stack + (1,) * (a.ndim > 1)
        matrices = Tensor(INT32, stack, dense_strides(stack)).broadcast(rows).strides
        strides = y.strides, a.broadcast((*rows, a.shape[-1])).strides, (self.addend or y).strides, matrices
        geometry = rows, strides, self.depth, shape[-1], self.width, self.a_zero.dtype.kind == "i"
        kernel = builder.descriptor(integer.IntegerMatMul, *geometry, self.traits, self.function, self.affine)
        layer = *self.weights, self.scales[0], self.bias, self.scales[1], self.a_zero
        builder.step(kernel, y, a, self.addend, *layer, node=self.node)
        return y
