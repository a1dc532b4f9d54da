"""Standard Attention, and TensorScatter, which fills the cache that it reads."""

from math import inf
from typing import Any

import numpy as np

from ...errors import InputError, ModelError, show_shape
from ...graph import Array, Node
from ...lowering.attention import ALL_KEYS, CLEAR_MASKED, KEY_COUNTS, Scoring, distinct, unrepeated
from ...lowering.elementwise import select
from ...lowering.kv_cache import AT_ZERO, FIRST_POSITIONS, write_cache
from ...steps.builder import Builder
from ...steps.tensor import BOOL, FLOAT, INT64, Tensor, known
from ..base import Operator, axis_index
from ..checks import choice
from .heads import appended, attend_heads, check_heads, check_past, join_heads, padded, require, split_heads


class Attention(Operator):
    """The softmax is computed in the type of the queries, and never below float32, whatever `softmax_precision`."""

    names = ("Attention",)
    since = 23
    attributes = {
        "is_causal": 0,
        "kv_num_heads": 0,
        "left_window_size": -1,
        "q_num_heads": 0,
        "qk_matmul_output_mode": 0,
        "right_window_size": -1,
        "scale": 0.0,
        "softcap": 0.0,
        "softmax_precision": 0,
    }
    arity = (3, 7)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        attrs = self.attrs
        before, after = attrs["left_window_size"], attrs["right_window_size"]
        if min(before, after) < -1 or attrs["qk_matmul_output_mode"] not in range(4):
            raise ModelError("a window's size must be -1 or more, and qk_matmul_output_mode from 0 to 3")
        counted = any(node.inputs[6:])
        if counted and any(node.inputs[4:6]):
            raise ModelError("nonpad_kv_seqlen cannot be combined with past keys and values")
        self.scoring = Scoring(
            attrs["scale"],
            max(0.0, attrs["softcap"]),
            before,
            0 if attrs["is_causal"] else after,
            CLEAR_MASKED,
            KEY_COUNTS if counted else ALL_KEYS,
        )
        self.stage = attrs["qk_matmul_output_mode"] if any(node.outputs[3:]) else None

    def plan(self, builder: Builder, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None) -> list[Tensor]:
        mask, *past, lengths = (x and builder.stored(x) for x in padded(optional, 4))
        once = None if any(past) or any(self.node.outputs[1:]) else unrepeated(k, v, False)
        if once and once[3] == 1 and q.shape[1:2] == k.shape[1:2]:
            k, v = once[:2]
        q, k, v = map(builder.stored, (q, k, v))
        if flat := q.ndim == 3:
            q = split_heads(builder, q, self.attrs["q_num_heads"], "the queries")
            k, v = (split_heads(builder, x, self.attrs["kv_num_heads"], "the keys and values") for x in (k, v))
        check_heads(q, k, v)
        check_past((k, v), past)
        k, v = appended(builder, self.node, past[0], k), appended(builder, self.node, past[1], v)
        if lengths is not None:
            require(lengths, "nonpad_kv_seqlen", INT64, q.shape[:1])
        bias = mask and _bias(builder, mask, k)
        y, *scores = attend_heads(builder, q, k, v, self.scoring, [bias], past[0], lengths, self.stage)
        return [join_heads(builder, y) if flat else y, k, v, *scores]


def _bias(builder: Builder, mask: Tensor, k: Tensor) -> Tensor:
    """What a mask adds to the scores. It hides the keys that it is too short for."""
    short = mask.ndim > 0 and mask.shape[-1] < k.shape[2]
    if mask.dtype == k.dtype and not short:
        return mask
    if mask.dtype == BOOL and k.dtype == FLOAT and not short:
        return select(builder, distinct(mask), known(np.array(0, FLOAT)), known(np.array(-inf, FLOAT)))
    bias = builder.new(k.dtype, (*mask.shape[:-1], k.shape[2]) if short else mask.shape)
    builder.numpy(_padded_bias, [mask, k], [bias])
    return bias


def _padded_bias(mask: Array, k: Array) -> Any:
    bias = np.where(mask, 0, -inf) if mask.dtype == BOOL else mask.astype(k.dtype)
    if not bias.ndim:
        return bias
    return np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, max(0, k.shape[2] - bias.shape[-1]))], constant_values=-inf)


class TensorScatter(Operator):
    names = ("TensorScatter",)
    since = 24
    attributes = {"axis": -2, "mode": "linear"}
    arity = (2, 3)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.circular = choice(self.attrs, "mode", "linear", "circular") == "circular"

    def plan(self, builder: Builder, past: Tensor, new: Tensor, starts: Tensor | None = None) -> Tensor:
        axis = axis_index(self.attrs["axis"], past.ndim)
        require(new, "the update", past.dtype, (*past.shape[:axis], None, *past.shape[axis + 1 :]))
        if not axis or new.shape[axis] > past.shape[axis]:
            raise InputError(f"cannot write {show_shape(new.shape)} along axis {axis} of {show_shape(past.shape)}")
        if starts is not None:
            require(starts, "write_indices", INT64, past.shape[:1])
        kind = AT_ZERO if starts is None else FIRST_POSITIONS
        return write_cache(builder, past, new, axis, past.shape[axis], kind, starts, circular=self.circular)
