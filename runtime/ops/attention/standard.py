"""ONNX's Attention, and TensorScatter, which fills a KV cache of a fixed capacity for it."""

from math import inf
from typing import Any

import numpy as np

from ...errors import InputError, ModelError, show_shape
from ...graph import Array, Node
from ...lowering.attention import ALL_KEYS, CLEAR_MASKED, KEY_COUNTS, Scoring, grouped_heads, unbroadcast
from ...lowering.elementwise import select
from ...lowering.kv_cache import AT_ZERO, FIRST_POSITIONS, append, write_cache
from ...steps.builder import Builder
from ...steps.tensor import BOOL, FLOAT, INT64, Tensor, known
from ..base import Editor, Operator, axis_index
from ..checks import choice
from ..decompose import Decomposition
from .heads import check_heads, checked_past, given_inputs, join_heads, require, split_heads
from .scaled_dot_product import attend_heads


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
    input_names = ("Q", "K", "V", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen")
    arity = (3, len(input_names))
    most_outputs = 4
    takes_deferred = optional_outputs = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        attrs, given = self.attrs, given_inputs(node, self.input_names)
        left, right = attrs["left_window_size"], attrs["right_window_size"]
        if min(left, right) < -1 or attrs["qk_matmul_output_mode"] not in range(4):
            raise ModelError("a window's size must be -1 or more, and qk_matmul_output_mode from 0 to 3")
        if "nonpad_kv_seqlen" in given and given & {"past_key", "past_value"}:
            raise ModelError("nonpad_kv_seqlen cannot be combined with past keys and values")
        self.scoring = Scoring(
            scale=node.attrs.get("scale"),  # Unlike in ONNX Runtime's own operators, 0 is a scale like any other.
            softcap=max(0.0, attrs["softcap"]),
            left_window=left,
            right_window=0 if attrs["is_causal"] else right,
            clearing=CLEAR_MASKED,
            lengths=KEY_COUNTS if "nonpad_kv_seqlen" in given else ALL_KEYS,
        )
        self.scores_mode = attrs["qk_matmul_output_mode"] if any(node.outputs[3:]) else None

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        """At opset 23 a mask broadcasts along the keys. From 24 on, it hides those that it is too short for."""
        inputs = dict(zip(cls.input_names, node.inputs, strict=False))
        if not (opset < 24 <= target and inputs.get("attn_mask")):
            return [node]
        out = Decomposition(node, target, editor)
        total = out.add("Shape", inputs["K"], start=-2, end=-1)
        if inputs.get("past_key"):
            total = out.add("Add", total, out.add("Shape", inputs["past_key"], start=-2, end=-1))
        node.inputs[cls.input_names.index("attn_mask")] = out.add("Expand", inputs["attn_mask"], total)
        return [*out.nodes, node]

    def plan(
        self,
        builder: Builder,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        past_key: Tensor | None = None,
        past_value: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> list[Tensor]:
        if past_key is None and not any(self.node.outputs[1:]) and q.shape[1:2] == k.shape[1:2]:
            grouped = grouped_heads(k, v, transposed=False)
            if grouped is not None and grouped.key_factor == 1:
                k, v = grouped.keys, grouped.values
        q, k, v = map(builder.stored, (q, k, v))
        if side_by_side := q.ndim == 3:
            q = split_heads(builder, q, self.attrs["q_num_heads"], "the queries")
            k, v = (split_heads(builder, x, self.attrs["kv_num_heads"], "the keys and values") for x in (k, v))
        check_heads(q, k, v)
        past_key, past_value = checked_past(k, v, past_key, past_value)
        k, v = append(builder, past_key, k), append(builder, past_value, v)
        if lengths is not None:
            require(lengths, "nonpad_kv_seqlen", INT64, q.shape[:1])
        bias = mask and _bias(builder, builder.stored(mask), k)
        y, *scores = attend_heads(builder, q, k, v, self.scoring, [bias], past_key, lengths, self.scores_mode)
        return [join_heads(builder, y) if side_by_side else y, k, v, *scores]


def _bias(builder: Builder, mask: Tensor, k: Tensor) -> Tensor:
    """Return what a mask adds to the scores. It hides the keys that it is too short for."""
    short = mask.ndim > 0 and mask.shape[-1] < k.shape[2]
    if mask.dtype == k.dtype and not short:
        return mask
    if mask.dtype == BOOL and k.dtype == FLOAT and not short:
        return select(builder, unbroadcast(mask), known(np.array(0, FLOAT)), known(np.array(-inf, FLOAT)))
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
    input_names = ("past_cache", "update", "write_indices")
    arity = (2, len(input_names))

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
