"""Operators that a user supplies as NumPy functions."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from ..errors import InputError, UnsupportedError
from ..graph import Array, Node
from ..steps.tensor import FLOAT
from . import CUSTOM
from .base import REGISTRY, Editor, Operator

F = TypeVar("F", bound=Callable[..., Any])

# Under a name of its own, a user's operator is safe from the passes that know a built-in one of the same name.
_PREFIX = "weebill.user."


class _Custom(Operator):
    dynamic = True
    stateful = True  # it may keep state, so two equal nodes are not merged
    function: Callable[..., Any]
    output_types = (None,)

    def __init__(self, node: Node) -> None:
        if node.subgraphs():
            raise UnsupportedError("a registered operator cannot take a graph as an attribute")
        self.node = node

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        node.op = _PREFIX + node.op
        return [node]

    def evaluate(self, *inputs: "Array | None") -> list[Array]:
        attrs = {name: _read_only(value) for name, value in self.node.attrs.items()}
        results = self.function(*map(_read_only, inputs), **attrs)
        return [_checked(result) for result in (results if isinstance(results, list | tuple) else [results])]


def _read_only(value: Any) -> Any:
    """Protect an array from the user's function: it may be the caller's input, or weights that clones share."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _checked(result: Any) -> Array:
    array = np.asarray(result)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise InputError(f"its function must return arrays of numbers, got {type(result).__name__} of {array.dtype}")
    dtype = array.dtype.newbyteorder("=")
    # A copy, since the function may write to the same array in its next call.
    return np.array(array, FLOAT if dtype == np.float16 else dtype.name, order="C")


@overload
def register_op(name: str, function: F, *, domain: str = "") -> F: ...
@overload
def register_op(name: str, *, domain: str = "") -> Callable[[F], F]: ...
def register_op(name: str, function: F | None = None, *, domain: str = "") -> F | Callable[[F], F]:
    """Supply an operator to the models that are loaded from now on. Without `function`, return a decorator.

    `function(*inputs, **attributes)` gets read-only arrays, or None for an omitted input, and returns an array or a
    tuple of them. It takes the place of a built-in or an earlier operator of the same name.
    """
    if not isinstance(name, str) or not name or not isinstance(domain, str):
        raise InputError(f"an operator's name and domain must be strings, got {name!r} and {domain!r}")
    op = name if domain in ("", "ai.onnx") else f"{domain}.{name}"
    if op.startswith("weebill.") or op == "Constant":
        raise InputError(f'"{op}" is reserved')

    def register(function: F) -> F:
        if not callable(function):
            raise InputError(f"an operator needs a function, got {type(function).__name__}")
        CUSTOM[op] = REGISTRY[_PREFIX + op] = type(name, (_Custom,), {"function": staticmethod(function)})
        return function

    return register if function is None else register(function)
