"""Elementwise work. It stays deferred, so that a run of operators becomes one step.

The functions here are for float32, whose work can also join a product or a chain. typed.py adds the other types.
"""

from math import frexp
from typing import Any, TypeAlias

from numpy import ndarray

from .._kernels.elementwise import Elementwise
from ..graph import DType, Node, Shape
from ..steps.builder import Builder
from ..steps.deferred import Deferred, order_of
from ..steps.tensor import FLOAT, Tensor, broadcast_shape
from .functions import ADD, AFFINE, BINARY, DIV, LOAD, MUL, SUB, TYPED, UNARY, Activation, is_tiny, needs_subnormals

MOST_LEAVES = 7
"""The kernel has room for the result and this many inputs."""
LONG_PROGRAM = 32

Instruction: TypeAlias = tuple[int, Any, float, float]
"""The code, the kind, alpha and beta, as pyx/math/elementwise.pyx describes them."""
Postfix: TypeAlias = tuple[Instruction, ...]


class DeferredElementwise(Deferred):
    """A postfix program, and the stored tensors that it reads."""

    __slots__ = ("leaves", "program")

    def __init__(self, node: Node | None, program: Postfix, leaves: list[Tensor]) -> None:
        super().__init__(node)
        self.program = program
        self.leaves = leaves

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        shape = tensor.shape
        result = destination or new_like(builder, tensor.dtype, shape, *self.leaves)
        if 0 not in shape:
            operands = [result, *[x if x.shape == shape else x.broadcast(shape) for x in self.leaves]]
            kernel = builder.descriptor(Elementwise, self.program, shape, tuple([x.strides for x in operands]))
            builder.step(kernel, *operands, node=self.node, in_place=destination is None)
        return result

    def order(self, tensor: Tensor) -> Shape | None:
        return next((order_of(x) for x in self.leaves if x.shape == tensor.shape), None)


def new_like(builder: Builder, dtype: DType, shape: Shape, *examples: Tensor) -> Tensor:
    """Return a new tensor whose axes lie like those of the first example that has its shape and is not a broadcast."""
    for x in examples:
        if x.shape == shape and not is_broadcast(x):
            order = x.order()
            result = builder.new(dtype, shape, order)
            if result.strides != x.strides and x.is_dense(order):
                result.strides = x.strides  # They differ only on axes of size 1, but would keep it from being in place.
            return result
    return builder.new(dtype, shape)


def is_broadcast(x: Tensor) -> bool:
    """Return whether a stored tensor repeats its elements along some axis."""
    return 0 in x.strides and any(size != 1 and not stride for size, stride in zip(x.shape, x.strides, strict=True))


def expression(builder: Builder, instruction: Instruction, dtype: DType, *inputs: Tensor) -> Tensor:
    """Return the deferred result of one instruction. It takes over the programs of those inputs that have one."""
    shape = inputs[0].shape
    for x in inputs[1:]:
        shape = broadcast_shape(shape, x.shape)
    program: Postfix = ()
    leaves: list[Tensor] = []
    room = MOST_LEAVES - len(inputs)
    for x in inputs:
        work = x.deferred
        # What is to be broadcast is stored first, so that it is computed only once.
        if (
            type(work) is DeferredElementwise
            and x.shape == shape
            and len(work.leaves) - 1 <= room
            and len(work.program) < LONG_PROGRAM
        ):
            program += work.program
            leaves += work.leaves
            room -= len(work.leaves) - 1
        else:
            program += ((LOAD, x.dtype.itemsize, 0.0, 0.0),)
            leaves.append(builder.stored(x))
    result = Tensor(dtype, shape)
    result.deferred = DeferredElementwise(builder.node, (*program, instruction), leaves)
    return result


def apply(builder: Builder, x: Tensor, function: Activation) -> Tensor:
    """Apply a function to each element."""
    if x.deferred is not None and not needs_subnormals(function) and x.deferred.then(function):
        return x
    return expression(builder, (UNARY, *function), FLOAT, x)


def combine(builder: Builder, kind: int, a: Tensor, b: Tensor) -> Tensor:
    """Apply a function of simd/binary.h to two tensors, which broadcast."""
    shape = broadcast_shape(a.shape, b.shape)
    if kind in (ADD, MUL):
        for x, other in (b, a), (a, b):
            work = x.deferred
            if work is None or x.shape != shape or _is_epsilon(other):
                continue
            fuse = work.plus if kind == ADD else work.times
            if fuse(builder, shape, other):
                return x
    return expression(builder, (BINARY, kind, 0.0, 0.0), FLOAT, a, b)


def _is_epsilon(x: Tensor) -> bool:
    """Return whether a tensor is a constant that a sum of products would flush to zero.

    Its first element stands for all.
    """
    array = x.buffer.array
    return type(array) is ndarray and array.size > 0 and is_tiny(array.item(0))


def select(builder: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Take `a` where the condition holds, and else `b`. They have any one type."""
    return expression(builder, (TYPED, f"select uint{8 * a.dtype.itemsize}", 0.0, 0.0), a.dtype, condition, a, b)


def as_affine(kind: int, c: float, on_left: bool) -> Activation | None:
    """Return the function that equals arithmetic with the constant `c` to the last bit, if there is one."""
    if kind == ADD:
        return Activation(AFFINE, 1.0, c)
    if kind == SUB:
        return Activation(AFFINE, -1.0, c) if on_left else Activation(AFFINE, 1.0, -c)
    if kind == MUL:
        return Activation(AFFINE, c, -0.0)
    if kind == DIV and not on_left and abs(frexp(c)[0]) == 0.5 and 1e-30 < abs(c) < 1e30:
        return Activation(AFFINE, 1 / c, -0.0)
    return None


def arithmetic(builder: Builder, kind: int, a: Tensor, b: Tensor) -> Tensor:
    """Do as `combine` does, but take a constant of one element as a parameter of the program."""
    for x, c in (a, b), (b, a):
        array = c.buffer.array  # of one element also where ConstantOfShape or Expand has repeated it
        # A number that follows from a size that varies is no ndarray. As a parameter, it would pin that size.
        if type(array) is ndarray and array.size == 1 and broadcast_shape(x.shape, c.shape) == x.shape:
            function = as_affine(kind, array.item(), c is a)
            if function is not None:
                return x if function == (AFFINE, 1, 0) else apply(builder, x, function)
    return combine(builder, kind, a, b)
