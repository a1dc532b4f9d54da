"""Splits tensors into attention heads, and checks the inputs that the attention operators share."""

from typing import Any

import numpy as np

from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Node
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, HALF, Tensor
from ..shape import reshaped

HEADS_FIRST = (0, 2, 1, 3)
"""The permutation from [batch, tokens, heads, head_size] to [batch, heads, tokens, head_size], and back."""


def head_count(attrs: dict[str, Any], name: str) -> int:
    count: int = attrs[name]
    if type(count) is not int or count < 1:
        raise ModelError(f'attribute "{name}" must be an integer from 1 up')
    return count


def given_inputs(node: Node, names: tuple[str, ...]) -> set[str]:
    """Return those of an operator's input names for which the node has a tensor."""
    return {name for name, tensor in zip(names, node.inputs, strict=False) if tensor}


def refuse_options(node: Node, defaults: dict[str, Any], most_outputs: int) -> None:
    """Refuse a node that gives these attributes other values, or that uses more outputs than `most_outputs`."""
    for name, default in defaults.items():
        if node.attrs.get(name, default) != default:
            raise UnsupportedError(f'attribute "{name}" is supported only as {default!r}')
    if any(node.outputs[most_outputs:]):
        raise UnsupportedError(f"it can give only its first {most_outputs} outputs")


def require(x: Tensor, what: str, dtype: Any, *shapes: tuple[int | None, ...]) -> None:
    """Check that a tensor has this type and one of these shapes, in which None stands for any size."""
    if x.dtype != dtype or not any(_matches(x, shape) for shape in shapes):
        wanted = f"{np.dtype(dtype)} of shape {' or '.join(map(show_shape, shapes))}"
        raise InputError(f"{what} must be {wanted}, but is {x.dtype} of {show_shape(x.shape)}")


def _matches(x: Tensor, shape: tuple[int | None, ...]) -> bool:
    return len(shape) == x.ndim and all(want is None or want == got for want, got in zip(shape, x.shape, strict=True))


def split_heads(builder: Builder, x: Tensor, heads: int, what: str) -> Tensor:
    """Return [batch, tokens, heads * head_size] as [batch, heads, tokens, head_size]."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise InputError(f"{what} of shape {show_shape(x.shape)} cannot be split into {heads} heads")
    batch, tokens, width = x.shape
    return reshaped(builder, builder.stored(x), (batch, tokens, heads, width // heads)).transpose(HEADS_FIRST)


def join_heads(builder: Builder, x: Tensor) -> Tensor:
    batch, heads, tokens, head_size = x.shape
    return reshaped(builder, x.transpose(HEADS_FIRST), (batch, tokens, heads * head_size))


def check_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q, "the queries", q.dtype if q.dtype.kind == "f" else FLOAT, (None,) * 4)
    batch, heads, _, head_size = q.shape
    require(k, "the keys", q.dtype, (batch, None, None, head_size))
    _, kv_heads, length, _ = k.shape
    require(v, "the values", q.dtype, (batch, kv_heads, length, None))
    if not kv_heads or heads % kv_heads:
        raise InputError(f"{heads} heads of queries cannot share {kv_heads} heads of keys")


def checked_past(k: Tensor, v: Tensor, past_key: Tensor | None, past_value: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the KV cache that the new keys and values follow.

    One that is omitted has no tokens. So has an empty one of any shape: a model may leave its head size free.
    """
    if (past_key is None) != (past_value is None):
        raise InputError("past keys and past values must come together")
    if past_key is None or past_value is None or (0 in past_key.shape[2:3] and 0 in past_value.shape[2:3]):
        return k.narrow(2, 0, 0), v.narrow(2, 0, 0)
    batch, heads, _, head_size = k.shape
    # A state may keep the cache of a float32 model in float16.
    key_type, value_type = (HALF if (x.dtype, k.dtype) == (HALF, FLOAT) else k.dtype for x in (past_key, past_value))
    require(past_key, "the past keys", key_type, (batch, heads, None, head_size))
    require(past_value, "the past values", value_type, (batch, heads, past_key.shape[2], v.shape[3]))
    return past_key, past_value
