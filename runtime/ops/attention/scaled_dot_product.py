"""Scaled dot-product attention on checked heads: by the kernel for float32, and otherwise by NumPy."""

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from ... import costs
from ...errors import InputError, show_shape
from ...graph import Array
from ...lowering.attention import CLEAR_MASKED, LAST_KEYS, Scoring, attend, broadcasts_to
from ...lowering.functions import ADD
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor


def attend_heads(
    builder: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    biases: Sequence[Tensor | None],
    past: Tensor | None = None,
    lengths: Tensor | None = None,
    scores_mode: int | None = None,
) -> list[Tensor]:
    """Plan attention for queries that follow the keys of `past`, or that end where `lengths` say.

    With a `scores_mode`, the scores are returned too: 0 scaled, 1 capped, 2 masked, 3 as probabilities.
    """
    batch, heads, queries, head_size = q.shape
    _, kv_heads, keys, value_size = v.shape
    scores = (batch, heads, queries, keys)
    given = [builder.stored(bias) for bias in biases if bias is not None]
    for bias in given:
        if bias.dtype != q.dtype or not broadcasts_to(bias.shape, scores):
            problem = f"{bias.dtype} of shape {show_shape(bias.shape)}"
            raise InputError(f"a mask that is {problem} does not fit {q.dtype} scores of shape {show_shape(scores)}")
    if lengths is not None:
        lengths = per_sequence(builder, lengths)
    if scoring.scale is None:
        scoring = scoring._replace(scale=1 / sqrt(head_size or 1))
    if q.dtype == FLOAT and scores_mode is None and 0 not in (*q.shape, *v.shape):
        masks, position = [(ADD, bias) for bias in given], 0 if past is None else past.shape[2]
        return [attend(builder, q, k.transpose((0, 1, 3, 2)), v, scoring, masks, position, lengths, heads // kv_heads)]
    results = [builder.new(q.dtype, (batch, heads, queries, value_size)), builder.new(q.dtype, scores)]
    cost = costs.NUMPY_ELEMENT * batch * heads * queries * keys * (head_size + value_size)
    builder.numpy(partial(_evaluate, scoring, scores_mode or 0), [q, k, v, past, lengths, *given], results, cost)
    return results


def per_sequence(builder: Builder, x: Tensor) -> Tensor:
    """Return a tensor that has one number for each sequence of the batch, with the rank of the heads."""
    return builder.dense(x).view((x.size, 1, 1, 1), (1, 0, 0, 0))


def _evaluate(
    scoring: Scoring,
    scores_mode: int,
    q: Array,
    k: Array,
    v: Array,
    past: "Array | None",
    lengths: "Array | None",
    *biases: Array,
) -> list[Array]:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    keys = np.arange(k.shape[2])
    queries = np.arange(q.shape[2])[:, None] + (0 if past is None else past.shape[2])
    hidden: Any = np.False_
    if lengths is not None:
        counts = lengths.astype(np.int64) + (scoring.lengths == LAST_KEYS)
        if ((counts < 0) | (counts > keys.size)).any():
            raise InputError(f"the length of a sequence is out of range for {keys.size} keys")
        hidden, start = keys >= counts, counts - q.shape[2]
        queries = queries + (np.maximum(start, 0) if scoring.lengths == LAST_KEYS else start)
    if scoring.left_window >= 0:
        hidden = hidden | (queries - keys > scoring.left_window)
    if scoring.right_window >= 0:
        hidden = hidden | (keys - queries > scoring.right_window)
    scaled = q @ k.swapaxes(2, 3) * scoring.scale
    capped = np.tanh(scaled / scoring.softcap) * scoring.softcap if scoring.softcap else scaled
    masked = np.where(hidden, -np.inf, sum(biases, capped))
    top = masked.max(3, keepdims=True, initial=-np.inf)
    powers = np.exp(masked - top)
    weights = powers / powers.sum(3, keepdims=True)
    if scoring.clearing == CLEAR_MASKED:
        weights = np.where(top == -np.inf, 0, weights)
    return [weights @ v, (scaled, capped, masked, weights)[scores_mode]]
