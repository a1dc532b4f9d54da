"""What the attention operators share: heads, caches, masks, and the NumPy form of attention."""

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Array, Node
from ...lowering.attention import CLEAR_MASKED, LAST_KEYS, Scoring, attend, fits
from ...lowering.concat import DeferredConcat
from ...lowering.functions import ADD
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor
from ..shape import reshaped

SWAPPED = (0, 2, 1, 3)
"""From [batch, tokens, heads, size] to [batch, heads, tokens, size], and back."""


def head_count(attrs: dict[str, Any], name: str) -> int:
    count: int = attrs[name]
    if type(count) is not int or count < 1:
        raise ModelError(f'attribute "{name}" must be an integer from 1 up')
    return count


def refuse_options(node: Node, defaults: dict[str, Any], inputs: dict[int, str], outputs: int) -> None:
    """Refuse these attributes unless they have their defaults, these inputs, and more outputs than so many."""
    for name, default in defaults.items():
        if node.attrs.get(name, default) != default:
            raise UnsupportedError(f'attribute "{name}" is supported only as {default!r}')
    for index, name in inputs.items():
        if any(node.inputs[index : index + 1]):
            raise UnsupportedError(f'input "{name}" is not supported')
    if any(node.outputs[outputs:]):
        raise UnsupportedError(f"it can give only its first {outputs} outputs")


def padded(inputs: Sequence[Tensor | None], count: int) -> list[Any]:
    """So many inputs, with None for those that are omitted at the end."""
    return [*inputs, *[None] * count][:count]


def require(x: Tensor, what: str, dtype: Any, *shapes: tuple[int | None, ...]) -> None:
    """Check a tensor's type, and that it has one of some shapes, in which None is any size."""
    for shape in shapes if x.dtype == dtype else ():
        if len(shape) == x.ndim and all(want is None or want == got for want, got in zip(shape, x.shape, strict=True)):
            return
    wanted = " or ".join([show_shape(shape) for shape in shapes])
    raise InputError(f"{what} must be {np.dtype(dtype)} of shape {wanted}, but is {x.dtype} of {show_shape(x.shape)}")


def split_heads(builder: Builder, x: Tensor, heads: int, what: str) -> Tensor:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise InputError(f"{what} of shape {show_shape(x.shape)} cannot be split into {heads} heads")
    return reshaped(builder, builder.stored(x), (*x.shape[:2], heads, x.shape[2] // heads)).transpose(SWAPPED)


def join_heads(builder: Builder, x: Tensor) -> Tensor:
    batch, heads, tokens, size = x.shape
    return reshaped(builder, x.transpose(SWAPPED), (batch, tokens, heads * size))


def check_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(q, "the queries", q.dtype if q.dtype.kind == "f" else FLOAT, (None,) * 4)
    require(k, "the keys", q.dtype, (q.shape[0], None, None, q.shape[3]))
    require(v, "the values", q.dtype, (*k.shape[:3], None))
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise InputError(f"{q.shape[1]} heads of queries cannot share {k.shape[1]} heads of keys")


def check_past(new: Sequence[Tensor], past: Sequence[Tensor | None]) -> int:
    """Return how many keys and values are past."""
    keys, values = past
    if keys is None and values is None:
        return 0
    if keys is None or values is None:
        raise InputError("past keys and past values must come together")
    require(keys, "the past keys", new[0].dtype, (*new[0].shape[:2], None, new[0].shape[3]))
    require(values, "the past values", keys.dtype, (*keys.shape[:3], new[1].shape[3]))
    return keys.shape[2]


def appended(builder: Builder, node: Node, past: Tensor | None, new: Tensor) -> Tensor:
    if past is None:
        return new
    present = Tensor(new.dtype, (*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3]))
    present.deferred = DeferredConcat(node, [builder.stored(x) for x in (past, new) if 0 not in x.shape], 2)
    return builder.dense(present)


def attend_heads(
    builder: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    biases: Sequence[Tensor | None],
    past: Tensor | None = None,
    lengths: Tensor | None = None,
    stage: int | None = None,
) -> list[Tensor]:
    """Attention on checked heads. A scale of 0 is the usual one. The queries follow the keys of `past`.

    With a `stage`, the scores are returned too: 0 scaled, 1 capped, 2 masked, 3 as probabilities.
    """
    scores = (*q.shape[:3], k.shape[2])
    given = [builder.stored(bias) for bias in biases if bias is not None]
    for bias in given:
        if bias.dtype != q.dtype or not fits(bias.shape, scores):
            problem = f"{bias.dtype} of shape {show_shape(bias.shape)}"
            raise InputError(f"a mask that is {problem} does not fit {q.dtype} scores of shape {show_shape(scores)}")
    if lengths is not None:
        lengths = builder.dense(lengths).view((q.shape[0], 1, 1, 1), (1, 0, 0, 0))
    scoring = scoring._replace(scale=scoring.scale or 1 / sqrt(q.shape[3] or 1))
    if q.dtype == FLOAT and stage is None and 0 not in (*q.shape, *v.shape):
        masks, position = [(ADD, bias) for bias in given], 0 if past is None else past.shape[2]
        group = q.shape[1] // k.shape[1]
        return [attend(builder, q, k.transpose((0, 1, 3, 2)), v, scoring, masks, position, lengths, group)]
    results = [builder.new(q.dtype, shape) for shape in ((*q.shape[:3], v.shape[3]), scores)]
    cost = (q.size + results[0].size) * k.shape[2]
    builder.numpy(partial(_evaluate, scoring, stage or 0), [q, k, v, past, lengths, *given], results, cost)
    return results


def _evaluate(
    scoring: Scoring,
    stage: int,
    q: Array,
    k: Array,
    v: Array,
    past: "Array | None",
    lengths: "Array | None",
    *biases: Array,
) -> list[Array]:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    keys, own = np.arange(k.shape[2]), np.arange(q.shape[2])[:, None] + (0 if past is None else past.shape[2])
    hidden: Any = np.False_
    if lengths is not None:
        counts = lengths.astype(np.int64) + (scoring.lengths == LAST_KEYS)
        if ((counts < 0) | (counts > keys.size)).any():
            raise InputError(f"the length of a sequence is out of range for {keys.size} keys")
        hidden, start = keys >= counts, counts - q.shape[2]
        own = own + (np.maximum(start, 0) if scoring.lengths == LAST_KEYS else start)
    hidden = hidden | (scoring.before >= 0) & (own - keys > scoring.before)
    hidden = hidden | (scoring.after >= 0) & (keys - own > scoring.after)
    scaled = q @ k.swapaxes(2, 3) * scoring.scale
    capped = np.tanh(scaled / scoring.softcap) * scoring.softcap if scoring.softcap else scaled
    masked = np.where(hidden, -np.inf, sum(biases, capped))
    top = masked.max(3, keepdims=True, initial=-np.inf)
    powers = np.exp(masked - top)
    weights = powers / powers.sum(3, keepdims=True)
    if scoring.clearing == CLEAR_MASKED:
        weights = np.where(top == -np.inf, 0, weights)
    return [weights @ v, (scaled, capped, masked, weights)[stage]]
