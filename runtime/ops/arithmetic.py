"""Arithmetic on two or more tensors, which broadcast."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Node
from ..lowering import typed
from ..lowering.elementwise import as_affine
from ..lowering.functions import ADD, DIV, MUL, SUB, Activation
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, broadcast_shape
from .base import Operator, Type
from .checks import check_numbers


def common_type(first: Tensor, *others: Tensor) -> Type:
    """Return the type that all the tensors have, and the shape that they broadcast to."""
    shape = first.shape
    for x in others:
        if x.dtype != first.dtype:
            raise InputError(f"the inputs must have one type, but are {first.dtype} and {x.dtype}")
        shape = broadcast_shape(shape, x.shape)
    return first.dtype, shape


def divide(a: Array, b: Array) -> Any:
    """Divide two arrays. A quotient of integers is rounded towards zero, as in C."""
    if a.dtype.kind == "f":
        return a / b
    _check_divisor(b)
    if object in (a.dtype, b.dtype):
        return np.frompyfunc(lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b), 2, 1)(a, b)
    return (a - np.fmod(a, b)) // b


def _check_divisor(b: Array) -> None:
    if not b.all():
        raise InputError("an integer is divided by zero")


# For each operator: the name of its operation in lowering/typed.py, and its NumPy form.
_FUNCTIONS: dict[str, tuple[str, Callable[[Array, Array], Any]]] = {
    "Add": ("add", np.add),
    "Sub": ("sub", np.subtract),
    "Mul": ("mul", np.multiply),
    "Div": ("div", divide),
    "PRelu": ("prelu", lambda x, slope: np.where(x < 0, x * slope, x)),
    "Max": ("max", np.maximum),
    "Min": ("min", np.minimum),
    "Sum": ("add", np.add),
    "Mean": ("add", np.add),
}
_AFFINE_KINDS = {"Add": ADD, "Sub": SUB, "Mul": MUL, "Div": DIV}


def is_bounded(*constants: Array) -> bool:
    """Return whether constants are small enough to merge.

    Larger ones magnify the rounding, and lose what should cancel.
    """
    return all(array.min(initial=0) >= -4096 and array.max(initial=0) <= 4096 for array in constants)


def affine_of(node: Node, constants: Mapping[str, Array], ndim: int) -> Activation | None:
    """Return what a node does to a float32 tensor of `ndim` dimensions, if it is arithmetic with one constant."""
    if node.op in _AFFINE_KINDS and len(node.inputs) == 2 and not node.attrs:
        for index, name in enumerate(node.inputs):
            c = constants.get(name)
            if c is not None and c.size == 1 and c.ndim <= ndim and c.dtype == FLOAT:
                return as_affine(_AFFINE_KINDS[node.op], c.item(), index == 0)
    return None


class Arithmetic(Operator):
    names: ClassVar[tuple[str, ...]] = ("Add", "Sub", "Mul", "Div")
    stable_since = 13
    since = 7
    arity: ClassVar[tuple[int, int | None]] = (2, 2)
    takes_deferred = takes_sizes = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.operation, self.function = _FUNCTIONS[node.op]

    def infer(self, *inputs: Tensor) -> Type:
        check_numbers(inputs[0])
        return common_type(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return reduce(self.function, inputs)

    def plan(self, builder: Builder, *inputs: Tensor) -> "Tensor | list[Tensor]":
        result = inputs[0]
        if any(x.dtype != FLOAT for x in inputs) and typed.compute_type(self.operation, self.infer(*inputs)[0]) is None:
            return self.plan_numpy(builder, *inputs)
        for x in inputs[1:]:
            result = typed.binary(builder, self.operation, result, x)
        return result


class PRelu(Arithmetic):
    names = ("PRelu",)
    takes_sizes = False
    stable_since = 13

    def infer(self, *inputs: Tensor) -> Type:
        x, slope = inputs
        if broadcast_shape(x.shape, slope.shape) != x.shape:
            raise InputError(f"a slope of shape {show_shape(slope.shape)} does not fit input {show_shape(x.shape)}")
        return super().infer(x, slope)

    def plan(self, builder: Builder, *inputs: Tensor) -> "Tensor | list[Tensor]":
        self.infer(*inputs)
        return super().plan(builder, *inputs)


class Variadic(Arithmetic):
    names: ClassVar[tuple[str, ...]] = ("Max", "Min", "Sum")
    stable_since = 13
    since = 6
    arity = (1, None)


class Mean(Variadic):
    names = ("Mean",)
    takes_sizes = False
    stable_since = 13

    def evaluate(self, *inputs: Array) -> Any:
        return super().evaluate(*inputs) / len(inputs)

    def plan(self, builder: Builder, *inputs: Tensor) -> "Tensor | list[Tensor]":
        if inputs[0].dtype.kind != "f":
            return self.plan_numpy(builder, *inputs)
        total = super().plan(builder, *inputs)
        assert isinstance(total, Tensor)
        return typed.with_number(builder, "div", total, len(inputs))


class Pow(Operator):
    """The exponent may have another type than the base."""

    names = ("Pow",)
    stable_since = 13
    since = 7
    arity = (2, 2)
    takes_deferred = True

    def infer(self, x: Tensor, exponent: Tensor) -> Type:
        check_numbers(x, exponent)
        return x.dtype, broadcast_shape(x.shape, exponent.shape)

    def evaluate(self, x: Array, exponent: Array) -> Any:
        if x.dtype.kind == "f":
            return np.power(x, exponent.astype(x.dtype))
        if exponent.dtype.kind == "f" or (exponent < 0).any():
            return np.power(x.astype(np.float64), exponent).astype(x.dtype)
        # Unsigned products wrap around as signed ones do, and uint64 holds every exponent.
        return np.power(x.astype(np.uint64), exponent.astype(np.uint64)).astype(x.dtype)

    def plan(self, builder: Builder, x: Tensor, exponent: Tensor) -> "Tensor | list[Tensor]":
        dtype, shape = self.infer(x, exponent)
        if dtype.kind != "f":
            return self.plan_numpy(builder, x, exponent)
        if shape == x.shape and exponent.is_known and exponent.size == 1:
            return typed.power(builder, x, exponent.data.item())
        return typed.binary(builder, "pow", x, typed.cast(builder, exponent, dtype))


class Mod(Operator):
    names = ("Mod",)
    attributes = {"fmod": 0}
    arity = (2, 2)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.takes_sizes = not self.attrs["fmod"]

    def infer(self, a: Tensor, b: Tensor) -> Type:
        check_numbers(a)
        return common_type(a, b)

    def evaluate(self, a: Array, b: Array) -> Any:
        if a.dtype.kind != "f":
            _check_divisor(b)
        return np.fmod(a, b) if self.attrs["fmod"] else np.mod(a, b)

    def plan(self, builder: Builder, a: Tensor, b: Tensor) -> "Tensor | list[Tensor]":
        operation = "fmod" if self.attrs["fmod"] else "mod"
        if typed.compute_type(operation, self.infer(a, b)[0]) is None:
            return self.plan_numpy(builder, a, b)
        return typed.binary(builder, operation, a, b)
