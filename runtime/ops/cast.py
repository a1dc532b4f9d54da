"""Conversions between element types."""

from ..dtypes import STRING, element_type, is_4bit, type_code, type_name
from ..errors import UnsupportedError
from ..graph import Array, Node
from ..lowering.typed import cast
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import REQUIRED, Operator, Type
from .strings import format_numbers, holds_strings, parse_numbers

# These two concern only the 8-bit float types.
_FLOAT8 = {"saturate": 1, "round_mode": "up"}


class Cast(Operator):
    names = ("Cast",)
    stable_since = 13
    added_in = {"saturate": 19, "round_mode": 24}
    since = 6
    attributes = {"to": REQUIRED, **_FLOAT8}
    takes_deferred = takes_sizes = takes_strings = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dynamic = self.attrs["to"] == type_code(STRING)
        self.dtype = STRING if self.dynamic else element_type(self.attrs["to"])
        self.output_types = (self.dtype,)
        if is_4bit(self.dtype):
            raise UnsupportedError(f"type {type_name(self.dtype)} is not supported")

    def infer(self, x: Tensor) -> Type:
        return self.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        if self.dynamic:
            return format_numbers(x)
        if holds_strings(x):
            return parse_numbers(x, self.dtype)
        return x if x.dtype == object and self.dtype.kind == "i" else x.astype(self.dtype)

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        return cast(builder, x, self.dtype)


class CastLike(Operator):
    names = ("CastLike",)
    stable_since = 15
    added_in = {"saturate": 19, "round_mode": 24}
    attributes = _FLOAT8
    arity = (2, 2)
    output_types = (1,)

    def infer(self, x: Tensor, like: Tensor) -> Type:
        if is_4bit(like.dtype):
            raise UnsupportedError(f"type {type_name(like.dtype)} is not supported")
        return like.dtype, x.shape

    def evaluate(self, x: Array, like: Array) -> Array:
        return x.astype(like.dtype)

    def plan(self, builder: Builder, x: Tensor, like: Tensor) -> Tensor:
        return cast(builder, x, self.infer(x, like)[0])
