"""The attention and embedding operators that ONNX Runtime's optimizer and its model builder write."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError, ModelError, UnsupportedError
from ...graph import Array, Node
from ...lowering.attention import LAST_KEYS, Scoring
from ...lowering.elementwise import combine
from ...lowering.functions import ADD
from ...lowering.kv_cache import FIRST_POSITIONS, LAST_POSITIONS, write_cache
from ...lowering.rotary import rotate_by_position
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT32, Tensor
from ..base import REQUIRED, Operator
from ..checks import number
from ..contrib import Contrib, scaled_product
from ..decompose import Decomposition
from .heads import (
    appended,
    attend_heads,
    check_heads,
    check_past,
    head_count,
    join_heads,
    padded,
    refuse_options,
    require,
    split_heads,
)
from .rotary import by_token, check_tables

_SHARED = {"mask_filter_value": -10000.0, "num_heads": REQUIRED, "scale": 0.0, "unidirectional": 0}

_PLAIN_CACHE = {"k_quant_type": "NONE", "qk_output": 0, "sliding_window_cache": 0, "v_quant_type": "NONE"}


class MultiHeadAttention(Operator):
    names = ("com.microsoft.MultiHeadAttention",)
    attributes = _SHARED
    arity = (1, 10)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        refuse_options(node, {}, {8: "past_sequence_length", 9: "cache_indirection"}, 3)
        if sum(map(bool, node.inputs[:3])) < 3:
            raise UnsupportedError("packed keys and values are not supported")
        self.heads = head_count(self.attrs, "num_heads")
        self.scoring = Scoring(self.attrs["scale"], after=0 if self.attrs["unidirectional"] else -1)

    def plan(self, builder: Builder, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None) -> list[Tensor]:
        shift, mask, bias, *past = (x and builder.stored(x) for x in padded(optional, 5))
        require(q, "the queries", FLOAT, (None,) * 3)
        if k.ndim == 4:  # Keys and values that are in heads already have had their shift.
            q = self._shifted(builder, shift, [q], None)[0]
            k, v = builder.stored(k), builder.stored(v)
        else:
            q, k, v = self._shifted(builder, shift, [q, k, v], sum([x.shape[-1] for x in (q, k, v) if x.ndim]))
        check_heads(q, k, v)
        check_past((k, v), past)
        k, v = appended(builder, self.node, past[0], k), appended(builder, self.node, past[1], v)
        biases = [mask and self._padding(builder, mask, q, k), bias]
        return [join_heads(builder, attend_heads(builder, q, k, v, self.scoring, biases, past[0])[0]), k, v]

    def _shifted(self, builder: Builder, shift: Tensor | None, inputs: list[Tensor], size: int | None) -> list[Tensor]:
        """The inputs in heads, each with its part of the projections' bias."""
        results, start = [], 0
        for x in inputs:
            require(x, "the keys and values", FLOAT, (None,) * 3)
            if shift is not None:
                require(shift, "the bias", FLOAT, (size,))
                if shift.size < start + x.shape[2]:
                    raise InputError(f"a bias of {shift.size} is too short for queries of {x.shape[2]}")
                x, start = combine(builder, ADD, x, shift.narrow(0, start, x.shape[2])), start + x.shape[2]
            results.append(split_heads(builder, x, self.heads, "an input"))
        return results

    def _padding(self, builder: Builder, mask: Tensor, q: Tensor, k: Tensor) -> Tensor:
        """What a mask adds to the scores. All the layers that it serves share that."""
        batch, length, fill = q.shape[0], k.shape[2], self.attrs["mask_filter_value"]
        require(mask, "the mask", INT32, (batch,), (2 * batch,), (None, None), (batch, None, None))
        shape = (batch, 1, 1, length) if mask.ndim == 1 else (mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])
        bias: Tensor | None = builder.derived.get((mask, fill))
        if bias is None or bias.shape != shape:
            bias = builder.derived[mask, fill] = builder.new(FLOAT, shape)
            builder.numpy(partial(_padding_bias, fill), [mask, k if mask.ndim == 1 else None], [bias])
        return bias


def _padding_bias(fill: float, mask: Array, k: "Array | None") -> Array:
    """A mask has a flag for each key; or where each sequence ends, and then perhaps where each begins."""
    if k is None:
        kept = mask[:, None, None] > 0 if mask.ndim == 2 else mask[:, None] > 0
    else:
        keys, (ends, *starts) = np.arange(k.shape[2]), mask.reshape(-1, len(k), 1, 1, 1)
        kept = (keys < ends) & (keys >= (starts[0] if starts else 0))
    return np.where(kept, np.float32(0), np.float32(fill))


class ProjectingAttention(Contrib):
    """One projection gives the queries, keys and values. The past is the keys stacked on the values."""

    names: ClassVar[tuple[str, ...]] = ("com.microsoft.Attention",)
    attributes: ClassVar[dict[str, Any]] = {
        **_SHARED,
        "do_rotary": 0,
        "past_present_share_buffer": 0,
        "qkv_hidden_sizes": (0,),
    }
    arity = (2, 7)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, weights, shift, mask, past, bias, _ = inputs
        return self._attend(out, out.plus(out.add("MatMul", x, weights), shift), mask, past, bias)

    def _attend(self, out: Decomposition, projected: str, mask: str, past: str, bias: str) -> list[str]:
        refuse_options(self.node, {"do_rotary": 0, "past_present_share_buffer": 0}, {}, 2)
        parts = [out.editor.name() for _ in range(3)]
        if sizes := self.node.attrs.get("qkv_hidden_sizes"):
            out.add("Split", projected, out.constant(sizes), outputs=parts, axis=-1)
        else:
            out.add("Split", projected, outputs=parts, axis=-1, num_outputs=3)
        halves = [out.add("Gather", past, out.constant(index)) for index in range(2)] if past else []
        results = [out.editor.name() for _ in range(3 if any(out.node.outputs[1:]) else 1)]
        attrs = {name: self.attrs[name] for name in _SHARED}
        out.add("com.microsoft.MultiHeadAttention", *parts, "", mask, bias, *halves, outputs=results, **attrs)
        present = [out.add("Unsqueeze", name, out.constant([0])) for name in results[1:]]
        return [results[0], out.add("Concat", *present, axis=0) if present else ""]


class QAttention(ProjectingAttention):
    names = ("com.microsoft.QAttention",)
    attributes = {**_SHARED, "do_rotary": 0, "past_present_share_buffer": 0}
    arity = (5, 9)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, weights, shift, x_scale, scales, mask, x_zero, zeros, past = inputs
        projected = scaled_product(out, x, weights, x_scale, scales, x_zero, zeros, shift)
        return self._attend(out, projected, mask, past, "")


class GroupQueryAttention(Operator):
    """Only the longest length decides a shape. Kernels read each sequence's own, so planning need not wait for it."""

    names = ("com.microsoft.GroupQueryAttention",)
    attributes = {
        **_PLAIN_CACHE,
        "causal": 1,
        "do_rotary": 0,
        "kv_num_heads": REQUIRED,
        "local_window_size": -1,
        "num_heads": REQUIRED,
        "rotary_interleaved": 0,
        "scale": 0.0,
        "smooth_softmax": 0,
        "softcap": 0.0,
    }
    arity = (1, 17)
    shape_inputs = (6,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        left_out = ("head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens")
        refuse_options(node, _PLAIN_CACHE, dict(enumerate(left_out, 11)), 3)
        attrs, given = self.attrs, [*map(bool, node.inputs), *[False] * 9]
        if attrs["smooth_softmax"] == 1:
            raise UnsupportedError("smooth_softmax is not supported")
        if given[1] != given[2] or not all(given[5 : 9 if attrs["do_rotary"] else 7]):
            raise ModelError("it lacks its keys or values, its lengths, or its cosines and sines")
        self.heads, self.kv_heads = head_count(attrs, "num_heads"), head_count(attrs, "kv_num_heads")
        window = attrs["local_window_size"]
        if window == 0 or (window > 0 and not attrs["causal"]):
            raise ModelError("local_window_size must be -1, or from 1 up in causal attention")
        self.scoring = Scoring(
            attrs["scale"], max(0.0, attrs["softcap"]), max(-1, window - 1), 0 if attrs["causal"] else -1
        )._replace(lengths=LAST_KEYS)

    def plan(self, builder: Builder, q: Tensor, *inputs: Any) -> list[Tensor]:
        k, v, past_keys, past_values, lasts, total, cosines, sines, positions, bias = padded(inputs, 10)
        require(q, "the queries", FLOAT, (None,) * 3)
        if k is None:
            packed, start = split_heads(builder, q, self.heads + 2 * self.kv_heads, "the packed input"), self.heads
            q, k, v = (
                packed.narrow(1, 0, start),
                packed.narrow(1, start, self.kv_heads),
                packed.narrow(1, start + self.kv_heads, self.kv_heads),
            )
        else:
            q = split_heads(builder, q, self.heads, "the queries")
            k, v = (split_heads(builder, x, self.kv_heads, "the keys and values") for x in (k, v))
        check_heads(q, k, v)
        require(k, "the keys", FLOAT, (*k.shape[:2], *q.shape[2:]))
        held, batch = check_past((k, v), (past_keys, past_values)), q.shape[0]
        require(lasts, "seqlens_k", INT32, (batch,), (batch, 1))
        require(total, "total_sequence_length", INT32, (), (1,))
        length = number(total, "total_sequence_length")
        if length < q.shape[2]:
            raise InputError(f"total_sequence_length is {length}, but there are {q.shape[2]} new tokens")
        lasts = builder.dense(lasts).view((batch, 1, 1, 1), (1, 0, 0, 0))
        if self.attrs["do_rotary"]:
            check_tables(q, cosines, sines, (None, None))
            kind, starts = (LAST_POSITIONS, lasts) if positions is None else (FIRST_POSITIONS, by_token(positions, q))
            interleaved = self.attrs["rotary_interleaved"] != 0
            q, k = (rotate_by_position(builder, x, cosines, sines, interleaved, kind, starts) for x in (q, k))
        present = [
            write_cache(builder, past or new.narrow(2, 0, 0), new, 2, max(held, length), LAST_POSITIONS, lasts, True)
            for past, new in ((past_keys, k), (past_values, v))
        ]
        k, v = (x.narrow(2, 0, length) for x in present)
        y = attend_heads(builder, q, k, v, self.scoring, [bias], lengths=lasts)[0]
        return [join_heads(builder, y), *present]


class EmbedLayerNormalization(Contrib):
    names = ("com.microsoft.EmbedLayerNormalization",)
    attributes = {"epsilon": 1e-12, "mask_index_type": 0}
    arity = (7, 9)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        tokens, segments, words, places, segment_table, scale, shift, mask, positions = inputs
        if positions:
            placed = out.add("Gather", places, positions)
        else:
            placed = out.add("Slice", places, out.constant([0]), out.add("Shape", tokens, start=1))
        total = out.add("Add", out.add("Gather", words, tokens), placed)
        total = out.plus(total, segments and out.add("Gather", segment_table, segments))
        y = out.add("LayerNormalization", total, scale, shift, epsilon=self.attrs["epsilon"])
        counted = mask or out.add("Sub", tokens, tokens)
        return [y, out.add("ReduceSum", counted, out.constant([1]), keepdims=0), total]
