"""Matrix products of every format. One stays deferred, so that a bias, a residual and an activation join its step."""

from math import prod

from .._kernels import matmul as kernels
from .._kernels.stream import GemmConfig
from ..graph import Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import FLOAT, INT32, Tensor, broadcast_shape
from .functions import AFFINE, NONE, Activation, fits_epilogue
from .gemm import Matrix, float_matrix, strided_matrix


class Operands(NamedTuple):
    """The operands of the kernel, in its order."""

    y: Tensor
    a: Tensor
    addend: Tensor | None
    b: Tensor
    b_scales: Tensor | None
    b_zeros: Tensor | None
    b_sums: Tensor | None
    bias: Tensor | None
    a_scale: Tensor | None
    a_zero: Tensor | None


def has_dense_rows(x: Tensor) -> bool:
    """Return whether the kernel can read or write a tensor as it lies."""
    return (x.strides[-1] == 1 or x.shape[-1] == 1) and min(x.strides) >= 0


def right_operand(builder: Builder, b: Tensor) -> Tensor:
    """Return B as the kernels can pack it: with a stride of 1 along its rows or its columns."""
    if not has_dense_rows(b) and (b.strides[-2] != 1 or min(b.strides) < 0):
        b = builder.dense(b)
    return b.view(b.shape, (*b.strides[:-1], 1)) if b.shape[-1] == 1 else b


def new_product(builder: Builder, shape: Shape, b: Tensor) -> Tensor:
    """Return a result that lies like B. Attention's heads are then side by side in each row, as in its values."""
    if b.strides[-1] != 1 or b.shape[:-2] != shape[:-2]:
        return builder.new(FLOAT, shape)
    return builder.new(FLOAT, shape, (*[axis for axis in b.order() if axis < len(shape) - 1], len(shape) - 1))


def pack_activations(
    builder: Builder,
    config: GemmConfig,
    x: Tensor,
    *,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    factors: Tensor | None = None,
    already_quantized: bool = False,
    block: int = 0,
    b_bits: int = 8,
) -> Tensor:
    """Quantize rows of floats for a configuration: by `scale` and `zero`, or dynamically for each `block` of a row.

    The result has a row of 32-bit words for each row, which only that configuration can read.
    """
    x, (*rows, depth) = builder.dense(x), x.shape
    y = builder.new(INT32, (*rows, config.packed_row_words(depth, block, b_bits)))
    if y.size:
        is_signed = zero is not None and zero.dtype.kind == "i"
        geometry = prod(rows), depth, block, b_bits, is_signed, already_quantized
        builder.step(builder.descriptor(kernels.PackActivations, config, *geometry), y, x, scale, zero, factors)
    return y


class DeferredMatMul(Deferred):
    """A B, for stacks of matrices that broadcast. Where B's configuration packs A, it comes from `pack_activations`."""

    __slots__ = ("a", "a_scale", "a_zero", "addend", "affine", "b", "bias", "function")

    def __init__(
        self, builder: Builder, a: Tensor, b: Matrix, a_scale: Tensor | None = None, a_zero: Tensor | None = None
    ) -> None:
        super().__init__(builder.node)
        self.a = a if has_dense_rows(a) else builder.dense(a)
        self.b, self.a_scale, self.a_zero = b, a_scale, a_zero
        self.bias: Tensor | None = None
        self.addend: Tensor | None = None
        self.function = Activation(NONE)
        self.affine: tuple[float, float] | None = None

    def then(self, function: Activation) -> bool:
        if self.affine is not None:
            return False
        if function.kind == AFFINE and fits_epilogue(self.function.kind):
            self.affine = function.alpha, function.beta
        elif function.kind != AFFINE and self.function.kind == NONE:
            self.function = function
        else:
            return False
        return True

    def plus(self, builder: Builder, shape: Shape, addend: Tensor) -> bool:
        # A bias starts the accumulators. The residual of a lone row must not, or it would round unlike that of many.
        is_bias = self.bias is None and addend.size == shape[-1] and (addend.is_known or addend.shape != shape)
        if self.function.kind or self.affine or addend.shape[-1:] != shape[-1:] or (self.addend and not is_bias):
            return False
        addend = builder.stored(addend)
        if not has_dense_rows(addend):
            if addend.shape != shape:
                return False
            addend = builder.dense(addend)  # or the sum, and every later residual, would lie as awkwardly
        if is_bias:
            self.bias = addend
        else:
            self.addend = addend.broadcast(shape)
        return True

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        shape, a, b = tensor.shape, self.a, self.b
        if destination is not None and has_dense_rows(destination):
            y = destination
        elif b.format.strides is None:
            y = builder.new(tensor.dtype, shape)
        else:
            y = new_product(builder, shape, b.values)
        rows = shape[:-1]
        if a.ndim > 1:
            stack = Tensor(INT32, (*b.stack, 1), (*b.stack_strides, 0))
        else:
            stack = Tensor(INT32, b.stack, b.stack_strides)
        a_strides = a.broadcast((*rows, a.shape[-1])).strides
        strides = y.strides, a_strides, (self.addend or y).strides, stack.broadcast(rows).strides
        is_signed = self.a_zero is not None and self.a_zero.dtype.kind == "i"
        geometry = b.config, rows, strides, b.format, is_signed, self.function, self.affine
        operands = Operands(
            y, a, self.addend, b.values, b.scales, b.zeros, b.sums, self.bias, self.a_scale, self.a_zero
        )
        builder.step(builder.descriptor(kernels.MatMul, *geometry), *operands, node=self.node)
        return y


def multiply(builder: Builder, a: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """Plan A B, or A B' if `transposed`, for checked floats that are not empty. A float16 B is constant."""
    a = builder.stored(a)
    # A vector is multiplied as a matrix of one row or one column, and that axis is missing from the result.
    kept = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim > 1]
    if a.ndim == 1:
        a = a.broadcast((1, *a.shape))
    view = b.shape if b.ndim > 1 else (*b.shape, 1)
    ndim = len(view)
    order = (*range(ndim - 2), ndim - 1, ndim - 2) if transposed else tuple(range(ndim))
    if b.weights is not None:
        matrix = float_matrix(builder, b, view, order)
    else:
        b = builder.stored(b)
        b = b.transpose(order) if b.ndim > 1 else b.view(view, (*b.strides, 1))
        matrix = strided_matrix(builder, right_operand(builder, b))
    y = Tensor(a.dtype, (*broadcast_shape(a.shape[:-2], matrix.stack), a.shape[-2], matrix.format.columns))
    y.deferred = DeferredMatMul(builder, a, matrix)
    return y if len(kept) == 2 else builder.stored(y).transpose([*range(y.ndim - 2), *kept])
