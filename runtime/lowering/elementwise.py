"""Elementwise work on float32 tensors. It stays deferred, so that a chain of operators becomes one step."""

from math import frexp
from typing import TypeAlias

from numpy import ndarray

from .._kernels.elementwise import Elementwise
from ..graph import Node, Shape
from ..steps.builder import Builder
from ..steps.deferred import Deferred, order_of
from ..steps.tensor import FLOAT, Tensor, broadcast_shape
from .functions import (
    ADD,
    AFFINE,
    BINARY,
    DIV,
    LOAD,
    MUL,
    SELECT,
    SUB,
    UNARY,
    Activation,
    is_tiny,
    needs_subnormals,
)

MOST_LEAVES = 7
LONG_PROGRAM = 32

Postfix: TypeAlias = tuple[tuple[int, int, float, float], ...]

_LOAD: Postfix = ((LOAD, 0, 0.0, 0.0),)


class DeferredElementwise(Deferred):
    """A postfix program, and the stored tensors that it reads."""

    __slots__ = ("leaves", "program")

    def __init__(self, node: Node | None, program: Postfix, leaves: list[Tensor]) -> None:
        super().__init__(node)
        self.program = program
        self.leaves = leaves

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        shape = tensor.shape
        result = destination or new_like(builder, shape, *self.leaves)
        if 0 not in shape:
            operands = [result, *[x if x.shape == shape else x.broadcast(shape) for x in self.leaves]]
            kernel = builder.descriptor(Elementwise, self.program, shape, tuple([x.strides for x in operands]))
            builder.step(kernel, *operands, node=self.node, in_place=destination is None)
        return result

    def order(self, tensor: Tensor) -> Shape | None:
        return next((order_of(x) for x in self.leaves if x.shape == tensor.shape), None)


def new_like(builder: Builder, shape: Shape, *examples: Tensor) -> Tensor:
    """A float tensor whose axes lie like those of the first example that has its shape and is not a broadcast."""
    for x in examples:
        if x.shape == shape and (0 not in x.strides or all(n == 1 or s for n, s in zip(shape, x.strides, strict=True))):
            order = x.order()
            result = builder.new(FLOAT, shape, order)
            if result.strides != x.strides and x.is_dense(order):
                result.strides = x.strides  # they differ only on axes of size 1, but would keep it from being in place
            return result
    return builder.new(FLOAT, shape)


def apply(builder: Builder, x: Tensor, function: Activation) -> Tensor:
    """A function of each element."""
    if x.deferred is not None and not needs_subnormals(function) and x.deferred.then(function):
        return x
    program, leaves = _operand(builder, x, x.shape, MOST_LEAVES)
    return _deferred(builder, x.shape, (*program, (UNARY, *function)), leaves)


def combine(builder: Builder, kind: int, a: Tensor, b: Tensor) -> Tensor:
    """A function of two tensors, which broadcast."""
    shape = broadcast_shape(a.shape, b.shape)
    if kind in (ADD, MUL):
        for x, other in (b, a), (a, b):
            work = x.deferred
            if work is None or x.shape != shape or _is_epsilon(other):
                continue
            if (work.plus if kind == ADD else work.times)(builder, shape, other):
                return x
    first, leaves = _operand(builder, a, shape, MOST_LEAVES - 1)
    second, more = _operand(builder, b, shape, MOST_LEAVES - len(leaves))
    return _deferred(builder, shape, (*first, *second, (BINARY, kind, 0.0, 0.0)), leaves + more)


def _is_epsilon(x: Tensor) -> bool:
    """Whether a tensor is a constant that a sum of products would flush to zero. Its first element stands for all."""
    array = x.buffer.array
    return type(array) is ndarray and array.size > 0 and is_tiny(array.item(0))


def select(builder: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shape(broadcast_shape(a.shape, b.shape), condition.shape)
    first, leaves = _operand(builder, a, shape, MOST_LEAVES - 2)
    second, more = _operand(builder, b, shape, MOST_LEAVES - 1 - len(leaves))
    leaves = [*leaves, *more, builder.stored(condition)]
    return _deferred(builder, shape, (*first, *second, (SELECT, 0, 0.0, 0.0)), leaves)


def _operand(builder: Builder, x: Tensor, shape: Shape, room: int) -> tuple[Postfix, list[Tensor]]:
    """How to get `x` on the stack. What is to be broadcast is stored first, so that it is computed only once."""
    work = x.deferred
    if work is None and x.weights is None:
        return _LOAD, [x]
    if (
        type(work) is DeferredElementwise
        and x.shape == shape
        and len(work.leaves) <= room
        and len(work.program) < LONG_PROGRAM
    ):
        return work.program, work.leaves
    return _LOAD, [builder.stored(x)]


def _deferred(builder: Builder, shape: Shape, program: Postfix, leaves: list[Tensor]) -> Tensor:
    result = Tensor(FLOAT, shape)
    result.deferred = DeferredElementwise(builder.node, program, leaves)
    return result


def as_affine(kind: int, c: float, on_left: bool) -> Activation | None:
    """The same as arithmetic with a constant, to the last bit."""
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
    """Plan one operation on float32."""
    for x, c in (a, b), (b, a):
        array = c.buffer.array  # of one element also where ConstantOfShape or Expand has repeated it
        if array is not None and array.size == 1 and broadcast_shape(x.shape, c.shape) == x.shape:
            function = as_affine(kind, array.item(), c is a)
            if function is not None:
                return x if function == (AFFINE, 1, 0) else apply(builder, x, function)
    return combine(builder, kind, a, b)
