"""Comparisons, tests, Boolean operators and Where."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..graph import Array, Node
from ..lowering.elementwise import select
from ..steps.builder import Builder
from ..steps.tensor import BOOL, FLOAT, Tensor, broadcast_shape
from .arithmetic import common_type
from .base import Operator, Type

# operator: its NumPy form, and the kinds of type that it takes
_TESTS: dict[str, tuple[Any, str]] = {
    "Equal": (np.equal, "fiubO"),
    "Less": (np.less, "fiu"),
    "LessOrEqual": (np.less_equal, "fiu"),
    "Greater": (np.greater, "fiu"),
    "GreaterOrEqual": (np.greater_equal, "fiu"),
    "And": (np.logical_and, "b"),
    "Or": (np.logical_or, "b"),
    "Xor": (np.logical_xor, "b"),
    "Not": (np.logical_not, "b"),
    "IsNaN": (np.isnan, "f"),
}


class Test(Operator):
    names = ("Not", "IsNaN")
    stable_since = 13
    output_types = (BOOL,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.evaluate, self.kinds = _TESTS[node.op]

    def infer(self, *inputs: Tensor) -> Type:
        dtype, shape = common_type(*inputs)
        if dtype.kind not in self.kinds:
            raise InputError(f"it does not take {dtype}")
        return BOOL, shape


class Relation(Test):
    names = tuple(name for name in _TESTS if name not in Test.names)  # type: ignore[assignment]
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

    def plan(self, builder: Builder, condition: Tensor, a: Tensor, b: Tensor) -> "Tensor | list[Tensor]":
        if self.infer(condition, a, b)[0] == FLOAT:
            return select(builder, condition, a, b)
        return self.plan_numpy(builder, condition, a, b)
