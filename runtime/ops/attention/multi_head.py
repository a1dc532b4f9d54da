"""MultiHeadAttention of ONNX Runtime, and its Attention and QAttention, which project their input first."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError, UnsupportedError
from ...graph import Array, Node, Shape
from ...lowering.attention import Scoring
from ...lowering.elementwise import combine
from ...lowering.functions import ADD
from ...lowering.kv_cache import FIRST_POSITIONS, append, write_cache
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT32, INT64, Tensor, derive, known
from ..base import REQUIRED, Operator
from ..checks import number
from ..contrib import Contrib, scaled_product
from ..decompose import Decomposition
from .heads import check_heads, checked_past, given_inputs, head_count, join_heads, refuse_options, require, split_heads
from .scaled_dot_product import attend_heads

_SHARED = {"mask_filter_value": -10000.0, "num_heads": REQUIRED, "scale": 0.0, "unidirectional": 0}
_NOT_ON_CPU = {"do_rotary": 0, "past_present_share_buffer": 0}


class MultiHeadAttention(Operator):
    """With `past_sequence_length`, the KV cache has a fixed capacity, of which so many tokens are filled."""

    names = ("com.microsoft.MultiHeadAttention",)
    attributes = _SHARED
    input_names = (
        *("query", "key", "value", "bias", "key_padding_mask", "attention_bias"),
        *("past_key", "past_value", "past_sequence_length", "cache_indirection"),
    )
    arity = (1, len(input_names))
    most_outputs = 4
    shape_inputs = (input_names.index("past_sequence_length"),)
    takes_deferred = optional_outputs = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        refuse_options(node, {}, most_outputs=3)
        if not given_inputs(node, self.input_names) >= {"key", "value"}:
            raise UnsupportedError("packed keys and values are not supported")
        self.heads = head_count(self.attrs, "num_heads")
        self.scoring = Scoring(self.attrs["scale"] or None)

    def plan(
        self,
        builder: Builder,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        projection_bias: Tensor | None = None,
        mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        past_key: Tensor | None = None,
        past_value: Tensor | None = None,
        past_length: Tensor | None = None,
        beams: Tensor | None = None,
    ) -> list[Tensor]:
        if k.ndim == 4:  # Keys and values that are in heads already have had their bias.
            (q,) = self._biased_heads(builder, projection_bias, q)
            k, v = builder.stored(k), builder.stored(v)
        else:
            q, k, v = self._biased_heads(builder, projection_bias, q, k, v)
        check_heads(q, k, v)
        if beams is not None and beams.shape[1:2] != (1,):
            raise UnsupportedError("cache_indirection is supported only for one beam")
        past_length = past_key and past_length
        past_key, past_value = map(builder.stored, checked_past(k, v, past_key, past_value))
        if past_length is not None:
            filled, capacity = number(past_length, "past_sequence_length"), past_key.shape[2]
            if past_length.dtype != INT32 or not 0 <= filled <= capacity - k.shape[2]:
                raise InputError(f"past_sequence_length must be an int32 that leaves room in a cache of {capacity}")
            starts = known(derive(np.full, q.shape[:1], filled, INT64), shape=q.shape[:1])
            present = [
                write_cache(builder, past, new, 2, capacity, FIRST_POSITIONS, starts)
                for past, new in ((past_key, k), (past_value, v))
            ]
            past_key = past_key.narrow(2, 0, filled)
            k, v = (x.narrow(2, 0, filled + k.shape[2]) for x in present)
        else:
            present = k, v = [append(builder, past_key, k), append(builder, past_value, v)]
        scoring, biases = self.scoring, [mask and self._padding(builder, builder.stored(mask), q, k), attention_bias]
        queries = q.shape[2]
        if self.attrs["unidirectional"] == 1 and queries > 1:
            if past_key.shape[2] + queries >= k.shape[2]:
                scoring = scoring._replace(right_window=0)
            else:
                causal = builder.new(FLOAT, (queries, k.shape[2]))
                builder.numpy(_causal_bias, [q, k, past_key], [causal])
                biases.append(causal)
        y = attend_heads(builder, q, k, v, scoring, biases, past_key)[0]
        return [join_heads(builder, y), *present]

    def _biased_heads(self, builder: Builder, bias: Tensor | None, *inputs: Tensor) -> list[Tensor]:
        """Return the inputs in heads, each with its part of the bias of the projections."""
        for x in inputs:
            require(x, "the queries, keys and values", FLOAT, (None,) * 3)
        width = sum([x.shape[2] for x in inputs])
        if bias is not None:
            require(bias, "the bias", FLOAT, (width if len(inputs) == 3 else None,))
            if bias.size < width:
                raise InputError(f"a bias of {bias.size} is too short for queries of {width}")
        results, start = [], 0
        for x in inputs:
            if bias is not None:
                x = combine(builder, ADD, x, builder.stored(bias).narrow(0, start, x.shape[2]))
                start += x.shape[2]
            results.append(split_heads(builder, x, self.heads, "an input"))
        return results

    def _padding(self, builder: Builder, mask: Tensor, q: Tensor, k: Tensor) -> Tensor | None:
        """Return what a mask adds to the scores. All the layers that it serves share that."""
        batch, keys, fill = q.shape[0], k.shape[2], self.attrs["mask_filter_value"]
        require(mask, "the mask", INT32, (batch,), (2 * batch,), (3 * batch + 2,), (None, None), (batch, None, None))
        if mask.ndim == 1:
            shape: Shape = (batch, 1, 1, keys)
        elif mask.ndim == 3:
            shape = (batch, 1, *mask.shape[1:])
        elif mask.shape[1] == 1:
            return None  # It adds the same to every score, which a softmax ignores.
        else:
            shape = (mask.shape[0], 1, 1, mask.shape[1])
        bias: Tensor | None = builder.derived.get((mask, fill))
        if bias is None or bias.shape != shape:
            bias = builder.derived[mask, fill] = builder.new(FLOAT, shape)
            builder.numpy(partial(_padding_bias, fill), [mask, k if mask.ndim == 1 else None], [bias])
        return bias


def _padding_bias(fill: float, mask: Array, k: "Array | None") -> Array:
    """A mask has a flag for each key, or else it starts with where each sequence ends.

    In one of twice the batch's size, the rest is where each begins. In a longer one, the rest serves only GPUs.
    """
    if k is None:
        kept = mask[:, None, None] > 0 if mask.ndim == 2 else mask[:, None] > 0
    else:
        batch, keys, bounds = len(k), np.arange(k.shape[2]), mask.reshape(-1, 1, 1, 1)
        kept = keys < bounds[:batch]
        if len(mask) == 2 * batch:
            kept &= keys >= bounds[batch:]
    return np.where(kept, np.float32(0), np.float32(fill))


def _causal_bias(q: Array, k: Array, past: Array) -> Array:
    """With more new keys than queries, ONNX Runtime lets the last query see them all, and aligns the rest left."""
    seen = np.tri(q.shape[2], k.shape[2], past.shape[2], bool)
    seen[-1] = True
    return np.where(seen, np.float32(0), np.float32(-np.inf))


class ProjectingAttention(Contrib):
    """One projection gives the queries, keys and values. The past is the keys stacked on the values."""

    names: ClassVar[tuple[str, ...]] = ("com.microsoft.Attention",)
    attributes: ClassVar[dict[str, Any]] = {**_SHARED, **_NOT_ON_CPU, "qkv_hidden_sizes": (0,)}
    arity = (2, 7)
    most_outputs = 2

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, weights, bias, mask, past, attention_bias, _ = inputs
        return self._attend(out, out.plus(out.add("MatMul", x, weights), bias), mask, past, attention_bias)

    def _attend(self, out: Decomposition, projected: str, mask: str, past: str, attention_bias: str) -> list[str]:
        refuse_options(self.node, _NOT_ON_CPU, most_outputs=2)
        qkv = [out.editor.name() for _ in range(3)]
        if sizes := self.node.attrs.get("qkv_hidden_sizes"):
            out.add("Split", projected, out.constant(sizes), outputs=qkv, axis=-1)
        else:
            out.add("Split", projected, outputs=qkv, axis=-1, num_outputs=3)
        pasts = [out.add("Gather", past, out.constant(index)) for index in range(2)] if past else []
        y, *presents = [out.editor.name() for _ in range(3 if any(out.node.outputs[1:]) else 1)]
        attrs = {name: self.attrs[name] for name in _SHARED}
        inputs = *qkv, "", mask, attention_bias, *pasts
        out.add("com.microsoft.MultiHeadAttention", *inputs, outputs=[y, *presents], **attrs)
        stacked = [out.add("Unsqueeze", name, out.constant([0])) for name in presents]
        return [y, out.add("Concat", *stacked, axis=0) if stacked else ""]


class QAttention(ProjectingAttention):
    names = ("com.microsoft.QAttention",)
    attributes = {**_SHARED, **_NOT_ON_CPU}
    arity = (5, 9)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, weights, bias, x_scale, scales, mask, x_zero, zeros, past = inputs
        projected = scaled_product(out, x, weights, x_scale, scales, x_zero, zeros, bias)
        return self._attend(out, projected, mask, past, "")
