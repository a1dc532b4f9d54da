"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..dtypes import is_4bit, type_name
from ..errors import InputError, show_shape
from ..graph import Array, Node
from ..lowering import typed
from ..lowering.functions import (
    ABS,
    AFFINE,
    ATAN,
    CEIL,
    CLAMP,
    COS,
    ELU,
    ERF,
    EXP,
    FLOOR,
    GATE,
    GELU,
    GELU_TANH,
    HARD_SIGMOID,
    LEAKY,
    LOG,
    MISH,
    RECIPROCAL,
    ROUND,
    SIGMOID,
    SIGN,
    SIN,
    SOFTPLUS,
    SQRT,
    SWISH,
    TANH,
    Activation,
)
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .base import REGISTRY, Editor, Operator, Type
from .checks import choice


def activation_of(node: Node, constants: Mapping[str, Array]) -> Activation | None:
    """Return what a node does to its first input, if the unary microkernel can do it to float32."""
    kind = REGISTRY.get(node.op)
    if kind is None or not issubclass(kind, Unary) or any(name and name not in constants for name in node.inputs[1:]):
        return None
    parameters = [constants[name] if name else None for name in node.inputs[1:]]
    if any(value is not None and (value.size != 1 or value.dtype.hasobject) for value in parameters):
        return None
    return kind(node).activation(*parameters)


def sigmoid(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-x))  # type: ignore[no-any-return]


def softplus(x: Array) -> Array:
    return np.logaddexp(x, x.dtype.type(0))  # type: ignore[no-any-return]


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape).astype(x.dtype)


class Unary(Operator):
    """A subclass gives `evaluate`, and the `activation` that the kernels compute in its place."""

    since = 6
    takes_deferred = True
    integers = False
    """This says whether the operator takes integers as well as floats."""

    def activation(self, *parameters: "Array | None") -> Activation | None:
        return None

    def infer(self, x: Tensor, *parameters: Tensor | None) -> Type:
        if x.dtype.kind not in ("fiu" if self.integers else "f") or is_4bit(x.dtype):
            raise InputError(f"it takes {'numbers' if self.integers else 'floats'}, not {type_name(x.dtype)}")
        return x.dtype, x.shape

    def plan(self, builder: Builder, x: Tensor, *parameters: Tensor | None) -> "Tensor | list[Tensor]":
        self.infer(x, *parameters)
        if all(given is None or given.is_known for given in parameters):
            activation = self.activation(*[None if given is None else given.data for given in parameters])
            if activation is not None and typed.has_function(activation.kind, x.dtype):
                return typed.apply(builder, x, activation)
        return self.plan_numpy(builder, x, *parameters)


# operator: its activation, its NumPy form, and whether it takes integers
_PLAIN: dict[str, tuple[Activation, Callable[[Array], Any], bool]] = {
    "Relu": (Activation(CLAMP, 0.0, math.inf), lambda x: np.maximum(x, 0), True),
    "HardSwish": (Activation(GATE, 1 / 6, 0.5), lambda x: x * np.clip(x / 6 + 0.5, 0, 1), False),
    "Sigmoid": (Activation(SIGMOID), sigmoid, False),
    "Tanh": (Activation(TANH), np.tanh, False),
    "Mish": (Activation(MISH), lambda x: x * np.tanh(softplus(x)), False),
    "Softplus": (Activation(SOFTPLUS), softplus, False),
    "Erf": (Activation(ERF), erf, True),
    "Exp": (Activation(EXP), np.exp, False),
    "Log": (Activation(LOG), np.log, False),
    "Sqrt": (Activation(SQRT), np.sqrt, False),
    "Reciprocal": (Activation(RECIPROCAL), np.reciprocal, False),
    "Neg": (Activation(AFFINE, -1.0, -0.0), np.negative, True),
    "Abs": (Activation(ABS), np.abs, True),
    "Sign": (Activation(SIGN), np.sign, True),
    "Floor": (Activation(FLOOR), np.floor, False),
    "Ceil": (Activation(CEIL), np.ceil, False),
    "Round": (Activation(ROUND), np.rint, False),
    "Sin": (Activation(SIN), np.sin, False),
    "Cos": (Activation(COS), np.cos, False),
    "Atan": (Activation(ATAN), np.arctan, False),
}


class Plain(Unary):
    """The functions that have no parameters."""

    names = tuple(_PLAIN)
    stable_since = 13
    added_in = {"HardSwish": 14, "Mish": 18}
    since = 1

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._activation, self.evaluate, self.integers = _PLAIN[node.op]

    def activation(self, *_: "Array | None") -> Activation | None:
        return self._activation


class LeakyRelu(Unary):
    names = ("LeakyRelu",)
    stable_since = 13
    attributes = {"alpha": 0.01}

    def activation(self, *_: "Array | None") -> Activation:
        return Activation(LEAKY, self.attrs["alpha"])

    def evaluate(self, x: Array) -> Array:
        return np.where(x < 0, x * self.attrs["alpha"], x)


class HardSigmoid(Unary):
    names = ("HardSigmoid",)
    stable_since = 13
    attributes = {"alpha": 0.2, "beta": 0.5}

    def activation(self, *_: "Array | None") -> Activation:
        return Activation(HARD_SIGMOID, self.attrs["alpha"], self.attrs["beta"])

    def evaluate(self, x: Array) -> Any:
        return np.clip(x * self.attrs["alpha"] + self.attrs["beta"], 0, 1)


class HardGate(HardSigmoid):
    """This is x * HardSigmoid(x), of which HardSwish is a special case."""

    names = ("weebill.HardGate",)

    def activation(self, *_: "Array | None") -> Activation:
        return Activation(GATE, self.attrs["alpha"], self.attrs["beta"])

    def evaluate(self, x: Array) -> Any:
        return x * super().evaluate(x)


class Swish(Unary):
    names = ("Swish",)
    attributes = {"alpha": 1.0}

    def activation(self, *_: "Array | None") -> Activation:
        return Activation(SWISH, self.attrs["alpha"])

    def evaluate(self, x: Array) -> Any:
        return x * sigmoid(x * self.attrs["alpha"])


class Elu(Unary):
    names = ("Elu",)
    stable_since = 13
    attributes = {"alpha": 1.0}

    def activation(self, *_: "Array | None") -> Activation:
        return Activation(ELU, self.attrs["alpha"], self.attrs.get("gamma", 1.0))

    def evaluate(self, x: Array) -> Any:
        _, alpha, gamma = self.activation()
        return gamma * np.where(x < 0, alpha * np.expm1(x), x)


class Selu(Elu):
    names = ("Selu",)
    stable_since = 13
    attributes = {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}


class Gelu(Unary):
    names = ("Gelu",)
    stable_since = 20
    attributes = {"approximate": "none"}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        choice(self.attrs, "approximate", "none", "tanh")

    def activation(self, *_: "Array | None") -> Activation:
        return Activation(GELU if self.attrs["approximate"] == "none" else GELU_TANH)

    def evaluate(self, x: Array) -> Any:
        if self.attrs["approximate"] == "none":
            return x / 2 * (1 + erf(x * math.sqrt(0.5)))
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


class Clip(Unary):
    names = ("Clip",)
    stable_since = 13
    arity = (1, 3)
    integers = True

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 11 <= target:
            bounds = [node.attrs.pop(name, None) for name in ("min", "max")]
            node.inputs += ["" if value is None else editor.constant(np.array(value, FLOAT)) for value in bounds]
        return [node]

    def activation(self, *bounds: "Array | None") -> Activation:
        low, high = (*bounds, None, None)[:2]
        return Activation(CLAMP, -math.inf if low is None else low.item(), math.inf if high is None else high.item())

    def infer(self, x: Tensor, *bounds: Tensor | None) -> Type:
        for bound in bounds:
            if bound is not None and bound.size != 1:
                raise InputError(f"a bound must be one number, but has shape {show_shape(bound.shape)}")
        return super().infer(x)

    def evaluate(self, x: Array, low: "Array | None" = None, high: "Array | None" = None) -> Array:
        if low is not None:
            x = np.maximum(x, low.reshape(()).astype(x.dtype))
        return x if high is None else np.minimum(x, high.reshape(()).astype(x.dtype))

    def plan(self, builder: Builder, x: Tensor, *bounds: Tensor | None) -> "Tensor | list[Tensor]":
        self.infer(x, *bounds)
        are_known = all(bound is None or bound.is_known for bound in bounds)
        if (x.dtype.kind == "f" and are_known) or x.dtype not in typed.TYPE_NAMES:
            return super().plan(builder, x, *bounds)
        for operation, bound in zip(("max", "min"), bounds, strict=False):
            if bound is not None:
                number = builder.stored(typed.cast(builder, bound, x.dtype)).view((), ())
                x = typed.binary(builder, operation, x, number)
        return x
