"""Comparisons, tests, Boolean operators and Where."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..graph import Array, Node
from ..lowering import typed
from ..lowering.elementwise import select
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import BOOL, Tensor, broadcast_shape
from .arithmetic import common_type
from .base import Operator, Type


class _Predicate(NamedTuple):
    function: Any
    """This computes the predicate in NumPy."""
    kinds: str
    """The kinds of type that it takes, by NumPy's letters."""
    operation: str
    """This is the predicate's name in lowering/typed.py."""
    swapped: bool = False
    """Whether that operation takes the inputs the other way round."""


_PREDICATES = {
    "Equal": _Predicate(np.equal, "fiubO", "equal"),
    "Less": _Predicate(np.less, "fiu", "less"),
    "LessOrEqual": _Predicate(np.less_equal, "fiu", "less_equal"),
    "Greater": _Predicate(np.greater, "fiu", "less", swapped=True),
    "GreaterOrEqual": _Predicate(np.greater_equal, "fiu", "less_equal", swapped=True),
    "And": _Predicate(np.logical_and, "b", "and"),
    "Or": _Predicate(np.logical_or, "b", "or"),
    "Xor": _Predicate(np.logical_xor, "b", "xor"),
    "Not": _Predicate(np.logical_not, "b", "xor"),
    "IsNaN": _Predicate(np.isnan, "f", "not_equal"),
}


class Test(Operator):
    names = ("Not", "IsNaN")
    stable_since = 13
    output_types = (BOOL,)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.predicate = _PREDICATES[node.op]
        self.evaluate = self.predicate.function

    def infer(self, *inputs: Tensor) -> Type:
        dtype, shape = common_type(*inputs)
        if dtype.kind not in self.predicate.kinds:
            raise InputError(f"it does not take {dtype}")
        return BOOL, shape

    def plan(self, builder: Builder, *inputs: Tensor) -> "Tensor | list[Tensor]":
        self.infer(*inputs)
        if inputs[0].dtype not in typed.TYPE_NAMES:
            return self.plan_numpy(builder, *inputs)
        if self.node.op == "Not":
            inputs = inputs[0], typed.scalar(True, BOOL)
        elif self.node.op == "IsNaN":
            inputs = (builder.stored(inputs[0]),) * 2
        a, b = reversed(inputs) if self.predicate.swapped else inputs
        return typed.binary(builder, self.predicate.operation, a, b)


class Relation(Test):
    names = tuple(name for name in _PREDICATES if name not in Test.names)  # type: ignore[assignment]
    stable_since = 13
    since = 7
    takes_strings = True
    takes_sizes = True
    arity = (2, 2)


class IsInf(Operator):
    names = ("IsInf",)
    attributes = {"detect_negative": 1, "detect_positive": 1}
    output_types = (BOOL,)

    def infer(self, x: Tensor) -> Type:
        if x.dtype.kind != "f":
            raise InputError(f"it takes floats, not {x.dtype}")
        return BOOL, x.shape

    def evaluate(self, x: Array) -> Any:
        return np.isinf(x) & np.where(x < 0, bool(self.attrs["detect_negative"]), bool(self.attrs["detect_positive"]))

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        self.infer(x)
        # Nothing equals NaN, which stands in for an infinity that is not looked for.
        low, high = (
            -np.inf if self.attrs["detect_negative"] else np.nan,
            np.inf if self.attrs["detect_positive"] else np.nan,
        )
        return typed.binary(builder, "or", *[typed.with_number(builder, "equal", x, bound) for bound in (low, high)])


class Where(Operator):
    names = ("Where",)
    stable_since = 13
    arity = (3, 3)
    takes_strings = True
    takes_deferred = takes_sizes = True
    output_types = (1,)

    def infer(self, condition: Tensor, a: Tensor, b: Tensor) -> Type:
        if condition.dtype != BOOL:
            raise InputError(f"the condition must be bool, not {condition.dtype}")
        dtype, shape = common_type(a, b)
        return dtype, broadcast_shape(shape, condition.shape)

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def plan(self, builder: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        self.infer(condition, a, b)
        return select(builder, condition, a, b)
