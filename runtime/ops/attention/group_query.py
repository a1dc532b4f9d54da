"""GroupQueryAttention of ONNX Runtime: rotary embedding, an update of the KV cache, and grouped-query attention."""

from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError, ModelError, UnsupportedError, show_shape
from ...graph import Array, Node
from ...lowering.attention import CLEAR_MASKED, LAST_KEYS, Scoring
from ...lowering.indexing import along_axis, gather
from ...lowering.kv_cache import FIRST_POSITIONS, LAST_POSITIONS, write_cache
from ...lowering.rotary import rotate_by_position
from ...records import NamedTuple
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT32, INT64, Tensor
from ..base import REQUIRED, Operator
from ..checks import number
from ..shape import reshaped
from .heads import check_heads, checked_past, given_inputs, head_count, join_heads, refuse_options, require, split_heads
from .rotary import by_token, check_tables
from .scaled_dot_product import attend_heads, per_sequence

_FLOAT_CACHE = {"k_quant_type": "NONE", "v_quant_type": "NONE", "qk_output": 0}
_UNSUPPORTED_INPUTS = ("head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight")


class Placement(NamedTuple):
    """Where the new tokens of each sequence lie, if `seqlens_k` does not say so itself."""

    last_position: Tensor
    """The position of the last new token in its sequence."""
    last_row: Tensor
    """That token's row in the KV cache is less than its position by the tokens that a sliding window has evicted."""
    kept_rows: Tensor
    """For a sliding window, the rows that stay after this run, as indices into the rows of all heads."""


class GroupQueryAttention(Operator):
    """Only the longest length decides a shape. Kernels read each sequence's own, so planning need not wait for it."""

    names = ("com.microsoft.GroupQueryAttention",)
    attributes = {
        **_FLOAT_CACHE,
        "causal": 1,
        "do_rotary": 0,
        "kv_num_heads": REQUIRED,
        "local_window_size": -1,
        "num_heads": REQUIRED,
        "rotary_interleaved": 0,
        "scale": 0.0,
        "sliding_window_cache": 0,
        "smooth_softmax": 0,
        "softcap": 0.0,
    }
    input_names = (
        *("query", "key", "value", "past_key", "past_value", "seqlens_k", "total_sequence_length"),
        *("cos_cache", "sin_cache", "position_ids", "attention_bias", *_UNSUPPORTED_INPUTS, "query_seqlens"),
    )
    arity = (1, len(input_names))
    most_outputs = 4
    shape_inputs = (input_names.index("total_sequence_length"),)
    optional_outputs = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        attrs, given = self.attrs, given_inputs(node, self.input_names)
        refuse_options(node, _FLOAT_CACHE, most_outputs=3)
        for name in given.intersection(_UNSUPPORTED_INPUTS):
            raise UnsupportedError(f'input "{name}" is not supported')
        if attrs["smooth_softmax"] == 1:
            raise UnsupportedError("smooth_softmax is not supported")
        needed = {"seqlens_k", "total_sequence_length", *(("cos_cache", "sin_cache") if attrs["do_rotary"] else ())}
        if ("key" in given) != ("value" in given) or not given >= needed:
            raise ModelError("it lacks its keys or values, its lengths, or its cosines and sines")
        self.heads, self.kv_heads = head_count(attrs, "num_heads"), head_count(attrs, "kv_num_heads")
        self.window, self.slides = attrs["local_window_size"], attrs["sliding_window_cache"] == 1
        if self.window == 0 or (self.window > 0 and not attrs["causal"]):
            raise ModelError("local_window_size must be -1, or from 1 up in causal attention")
        if (self.slides and self.window < 0) or ("query_seqlens" in given and not attrs["causal"]):
            raise ModelError("sliding_window_cache needs a local_window_size, and query_seqlens causal attention")
        self.scoring = Scoring(
            scale=attrs["scale"] or None,
            softcap=max(0.0, attrs["softcap"]),
            left_window=max(-1, self.window - 1),
            right_window=0 if attrs["causal"] else -1,
            clearing=CLEAR_MASKED,  # The window of a padding token may hold no key.
            lengths=LAST_KEYS,
        )

    def plan(self, builder: Builder, *inputs: Tensor | None) -> list[Tensor]:
        given = {name: x for name, x in zip(self.input_names, inputs, strict=False) if x is not None}
        q, k, v = self._heads(builder, given["query"], given.get("key"), given.get("value"))
        past_key, past_value = checked_past(k, v, given.get("past_key"), given.get("past_value"))
        (batch, _, tokens, _), held, new = q.shape, past_key.shape[2], k.shape[2]
        require(given["total_sequence_length"], "total_sequence_length", INT32, (), (1,))
        total = number(given["total_sequence_length"], "total_sequence_length")
        if total < (1 if self.slides else tokens):
            raise InputError(f"total_sequence_length is {total}, but there are {tokens} new tokens")
        if tokens and not new and (self.slides or total > held or "query_seqlens" in given):
            raise InputError(f"without new keys, the past must be a full-length cache of {total} tokens or more")
        last_position = last_row = _checked_lengths(builder, given["seqlens_k"], "seqlens_k", batch)
        bias, capacity, keys = given.get("attention_bias"), max(held, total), total
        placement = None
        if self.slides or "query_seqlens" in given:
            placement = self._placement(builder, given, k, past_key)
            last_position, last_row = placement.last_position, placement.last_row
            # A sliding window is staged with all new tokens and a row of zeros, and evicts only afterwards.
            keys = capacity = held + tokens + 1 if self.slides else capacity

        if self.attrs["do_rotary"]:
            q, k = self._rotated(builder, given, (q, k), last_position, is_first_prompt=total == tokens)
        present = [past_key, past_value]
        if new or not tokens:
            present = [
                write_cache(builder, past, x, 2, capacity, LAST_POSITIONS, last_row, appends=True)
                for past, x in ((past_key, k), (past_value, v))
            ]
        k, v = (x.narrow(2, 0, keys) for x in present)
        if placement is not None and bias is not None:
            require(bias, "attention_bias", FLOAT, (None, None, tokens, total))
            if bias.shape[0] not in (1, batch):
                raise InputError(f"attention_bias of shape {show_shape(bias.shape)} does not fit a batch of {batch}")
            by_position, bias = bias, builder.new(FLOAT, (batch, *bias.shape[1:3], keys))
            builder.numpy(_bias_by_row, [by_position, last_position, last_row, k], [bias])
        y = attend_heads(builder, q, k, v, self.scoring, [bias], lengths=last_row)[0]
        if placement is not None and self.slides:
            present = [_take_rows(builder, x, placement.kept_rows) for x in present]
        return [join_heads(builder, y), *present]

    def _heads(self, builder: Builder, q: Tensor, k: Tensor | None, v: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        require(q, "the queries", FLOAT, (None,) * 3)
        if k is None or v is None:
            packed = split_heads(builder, q, self.heads + 2 * self.kv_heads, "the packed input")
            q = packed.narrow(1, 0, self.heads)
            k = packed.narrow(1, self.heads, self.kv_heads)
            v = packed.narrow(1, self.heads + self.kv_heads, self.kv_heads)
        else:
            q = split_heads(builder, q, self.heads, "the queries")
            k, v = (split_heads(builder, x, self.kv_heads, "the keys and values") for x in (k, v))
        check_heads(q, k, v)
        # A layer that shares the KV cache of an earlier one brings no keys of its own.
        if k.shape[2] and k.shape[2] != q.shape[2]:
            raise InputError(f"{q.shape[2]} queries need as many new keys, or none, but there are {k.shape[2]}")
        return q, k, v

    def _rotated(
        self,
        builder: Builder,
        given: dict[str, Tensor],
        heads: tuple[Tensor, Tensor],
        last_position: Tensor,
        is_first_prompt: bool,
    ) -> list[Tensor]:
        q, cosines, sines = heads[0], given["cos_cache"], given["sin_cache"]
        check_tables(q, cosines, sines, (None, None))
        kind, starts = LAST_POSITIONS, last_position
        if (positions := given.get("position_ids")) is not None:
            if positions.ndim == 2 and positions.shape[1] > q.shape[2]:
                positions = positions.narrow(1, 0, q.shape[2])
            kind, starts = FIRST_POSITIONS, by_token(positions, q)
            if is_first_prompt and "query_seqlens" not in given and starts.size:
                # The operator defines a first prompt's positions as following on from the very first.
                starts = starts.view((1, 1, 1, 1), (0, 0, 0, 0))
        interleaved = self.attrs["rotary_interleaved"] != 0
        return [rotate_by_position(builder, x, cosines, sines, interleaved, kind, starts) for x in heads]

    def _placement(self, builder: Builder, given: dict[str, Tensor], k: Tensor, past: Tensor) -> Placement:
        """Plan the one step that places the new tokens. Layers with the same sizes share it."""
        (batch, heads, tokens, _), held = k.shape, past.shape[2]
        window, sizes = self.window if self.slides else 0, (batch, heads, tokens, held)
        lasts, counts = given["seqlens_k"], given.get("query_seqlens")
        shared: dict[Any, Any] = builder.derived
        planned_sizes, placement = shared.get((lasts, counts, window), (None, None))
        if planned_sizes != sizes:
            lasts_shape, rows_shape = (batch, 1, 1, 1), (batch, heads, max(held, window) if window else 0)
            placement = Placement(
                builder.new(INT32, lasts_shape), builder.new(INT32, lasts_shape), builder.new(INT64, rows_shape)
            )
            shared[lasts, counts, window] = sizes, placement
            lasts = _checked_lengths(builder, lasts, "seqlens_k", batch)
            counts = counts and _checked_lengths(builder, counts, "query_seqlens", batch)
            inputs = [lasts, counts, given["total_sequence_length"], k, past]
            builder.numpy(partial(_place, window), inputs, [*placement])
        return Placement(*placement)


def _checked_lengths(builder: Builder, x: Tensor, name: str, batch: int) -> Tensor:
    if x.dtype != INT32 or not x.ndim or x.size != batch:
        found = f"{x.dtype} of shape {show_shape(x.shape)}"
        raise InputError(f"{name} must have an int32 for each of {batch} sequences, but is {found}")
    return per_sequence(builder, x)


def _place(window: int, lasts: Array, counts: "Array | None", total: Array, k: Array, past: Array) -> list[Array]:
    """Compute a `Placement`. The `window` is 0 for a cache that holds the whole sequence."""
    (batch, heads, tokens, _), held = k.shape, past.shape[2]
    lengths = lasts.astype(np.int64) + 1
    valid = np.minimum(lengths, tokens) if counts is None else counts
    wrong = (lengths < 1) | (lengths > total) | (valid < 0) | (valid > np.minimum(lengths, tokens))
    if wrong.any():
        raise InputError(f"the length of sequence {wrong.argmax()} is out of range for {total.item()} tokens")
    before, capacity = lengths - valid, max(held, window)
    # With query_seqlens, the padding is written after the valid tokens, which causal attention hides it from.
    last_position = lengths - 1 if counts is None else before + tokens - 1
    if not window:
        return [last_position, last_position, np.empty((batch, heads, 0))]

    def evicted(length: Array) -> Any:
        """A full cache evicts all that lies before the window at once."""
        step = capacity - window + 1
        return -(-np.maximum(length - capacity, 0) // step) * step

    rows, staged = np.arange(capacity), held + tokens + 1
    rows = np.where(rows < lengths - evicted(lengths), rows + evicted(lengths) - evicted(before), staged - 1)
    firsts = np.arange(batch * heads).reshape(batch, heads, 1) * staged
    return [last_position, last_position - evicted(before), firsts + rows[:, 0]]


def _bias_by_row(bias: Array, last_position: Array, last_row: Array, k: Array) -> Array:
    """Return the columns of a bias, which has one for each position, for the rows of the cache."""
    columns = np.minimum(last_position - last_row + np.arange(k.shape[2]), bias.shape[3] - 1)
    return np.take_along_axis(bias, columns, 3)


def _take_rows(builder: Builder, x: Tensor, rows: Tensor) -> Tensor:
    batch, heads, length, head_size = x.shape
    table = reshaped(builder, x, (batch * heads * length, head_size))
    return gather(builder, table, rows, along_axis(table.shape, rows.shape, 0))
