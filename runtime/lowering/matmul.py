"""Float matrix products. One stays deferred, so that a bias, a residual and an activation can join its step."""

from .._kernels import matmul as kernels
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import FLOAT, HALF, Tensor, broadcast_shape, dense_strides, derive
from .functions import AFFINE, NONE, Activation, fits_epilogue
from .layouts import Panels, lanes_of, panel_width


def has_dense_rows(x: Tensor) -> bool:
    """What the kernel asks of each operand."""
    return (x.strides[-1] == 1 or x.shape[-1] == 1) and min(x.strides) >= 0


def right_operand(builder: Builder, b: Tensor) -> Tensor:
    """B as the kernels can pack it: with a stride of 1 along its rows or its columns."""
    if not has_dense_rows(b) and (b.strides[-2] != 1 or min(b.strides) < 0):
        b = builder.dense(b)
    return b.view(b.shape, (*b.strides[:-1], 1)) if b.shape[-1] == 1 else b


def new_product(builder: Builder, shape: Shape, b: Tensor) -> Tensor:
    """A result that lies like B. Attention's heads are then side by side in each row, as they were in its values."""
    if b.strides[-1] != 1 or b.shape[:-2] != shape[:-2]:
        return builder.new(FLOAT, shape)
    return builder.new(FLOAT, shape, (*[axis for axis in b.order() if axis < len(shape) - 1], len(shape) - 1))


class DeferredMatMul(Deferred):
    """A B, for stacks of matrices that broadcast."""

    __slots__ = ("a", "addend", "affine", "b", "b_strides", "bias", "function", "width")

    def __init__(self, builder: Builder, a: Tensor, b: Tensor, b_strides: Shape | None, width: int) -> None:
        super().__init__(builder.node)
        self.a, self.b, self.b_strides, self.width = a, b, b_strides, width
        self.bias: Tensor | None = None
        self.addend: Tensor | None = None
        self.function = Activation(NONE)
        self.affine: tuple[float, float] | None = None

    def then(self, function: Activation) -> bool:
        held = self.function.kind
        if self.affine is not None or not (fits_epilogue(held) if function.kind == AFFINE else held == NONE):
            return False
        if function.kind == AFFINE:
            self.affine = function[1:]
        else:
            self.function = function
        return True

    def plus(self, builder: Builder, shape: Shape, addend: Tensor) -> bool:
        is_bias = self.bias is None and addend.size == shape[-1]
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
        else:
            y = builder.new(b.dtype, shape) if self.b_strides is None else new_product(builder, shape, b)
        rows, depth = shape[:-1], a.shape[-1]
        matrices = b.broadcast(rows[:-1] + b.shape[-2:]).strides[:-2]
        strides = y.strides, a.broadcast((*rows, depth)).strides, (*matrices, 0), (self.addend or y).strides
        geometry = rows, strides, depth, shape[-1], self.width, self.b_strides
        kernel = builder.descriptor(kernels.MatMul, *geometry, self.function, self.affine, b.dtype == HALF)
        builder.step(kernel, y, a, b, self.addend, self.bias, node=self.node)
        return y


def multiply(builder: Builder, a: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """Plan A B, or A B' if `transposed`, for checked floats that are not empty. A float16 B is constant."""
    a = builder.stored(a)
    kept = [*[-2][: a.ndim - 1], *[-1][: b.ndim - 1]]  # a vector's axis is missing from the result
    if a.ndim == 1:
        a = a.broadcast((1, *a.shape))
    if not has_dense_rows(a):
        a = builder.dense(a)
    stack, ndim = b.shape[:-2], max(2, b.ndim)
    view = b.shape if b.ndim > 1 else (*b.shape, 1)
    order = (*range(ndim - 2), ndim - 1, ndim - 2) if transposed else tuple(range(ndim))
    depth, columns = view[order[-2]], view[order[-1]]
    dtype = a.dtype
    width = derive(panel_width, lanes_of(builder.isa, dtype), columns)
    if b.weights is not None:
        packed = builder.packed(b, Panels(width, depth, columns, view, order, dtype))
        b, b_strides = packed.view((*stack, 1, 1), _stack_strides(stack, packed.strides[0])), None
    else:
        b = builder.stored(b)
        b = b.transpose(order) if b.ndim > 1 else b.view(view, (*b.strides, 1))
        b = right_operand(builder, b)
        b_strides = b.strides[-2:]
    y = Tensor(dtype, (*broadcast_shape(a.shape[:-2], stack), a.shape[-2], columns))
    y.deferred = DeferredMatMul(builder, a, b, b_strides, width)
    return y if len(kept) == 2 else builder.stored(y).transpose([*range(y.ndim - 2), *kept])


def _stack_strides(stack: Shape, matrix: int) -> Shape:
    return tuple([stride * matrix for stride in dense_strides((*stack, 1, 1))])
