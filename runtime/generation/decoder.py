"""A decoder's state, with the tokens that it holds and the feeds that go with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.core import Engine
from ..engine.feed import Feeder, quoted
from ..engine.pairs import find_pairs, is_free
from ..engine.state import State
from ..engine.variants import extent
from ..errors import InputError
from ..graph import Array, Graph, Node
from ..passes.decoder import prepare_decoder
from ..passes.rewrite import Rewriter

CHUNK = 256
"""The most tokens of a prompt in one pass. Products are at full speed by then, and the arena stays small."""
MASK_STEP = 128
"""Where kernels read the length at run time, the mask is padded to a multiple of this, so that passes share a plan."""

_TOKENS, _MASKS = ("input_ids", "decoder_input_ids"), ("attention_mask", "decoder_attention_mask")
_MADE = (
    *_TOKENS,
    *_MASKS,
    "position_ids",
    "cache_position",
    "token_type_ids",
    "use_cache_branch",
    "num_logits_to_keep",
)
_MERGED = ". Of the decoders that Optimum exports, load decoder_model_merged.onnx"
_GQA = "com.microsoft.GroupQueryAttention"
_COSINES = 7
"""The position of `cos_cache` among its inputs."""
_TENSOR_SCALES = {"DynamicQuantizeLinear", "weebill.DynamicParameters"}


@dataclass(frozen=True)
class _Preparation:
    """The rewrite for a decoder. Equal ones share their schedule."""

    logits: str
    unbounded: tuple[str, ...]

    def __call__(self, graph: Rewriter) -> None:
        prepare_decoder(graph, self.logits, self.unbounded)


class Decoder(State):
    def __init__(self, engine: Engine, halves: bool, context: int | None) -> None:
        infos = {info.name: info for info in engine.inputs}
        tokens = next((infos[name] for name in _TOKENS if name in infos), None)
        if tokens is None or not any("past" in name for name in infos):
            wanted = 'a decoder that takes "input_ids" and a cache, such as "past_key_values.0.key"'
            advice = _MERGED if "encoder_hidden_states" in infos else ""
            raise InputError(f"a generator needs {wanted}, but the model's inputs are {quoted([*infos])}{advice}")
        pairs = find_pairs(engine.inputs, engine.outputs)
        others = [name for name in engine.output_names if name not in pairs]
        if not others:
            raise InputError(
                "a generator needs a decoder that gives logits, but the model has only its cache as outputs"
            )
        self._logits = "logits" if "logits" in others else others[0]
        unbounded = tuple([name for name in pairs.values() if any(map(is_free, (infos[name].shape or ())[2:3]))])
        super().__init__(engine, pairs, halves, _Preparation(self._logits, unbounded))
        self._made = [info for info in self._fed if info.name in _MADE]
        self._given = [info for info in self._fed if info.name not in _MADE]
        self._feed: dict[str, Array] = {}

        nodes = [node for graph in Graph(engine.nodes, [], []).walk() for node in graph.nodes]
        self._mask = mask = next((infos[name] for name in _MASKS if name in infos), None)
        self._mask_size = size if mask and mask.shape and isinstance(size := mask.shape[-1], int) and size > 0 else None
        self._pads = mask is not None and _reads_length_at_run_time(nodes, mask.name, [*pairs.values()])
        self.context = min(filter(None, (context, self._mask_size, *_rotary_positions(engine))), default=None)
        """The most tokens that it can hold, if that is known."""
        self._one_by_one = tokens.shape is not None and tokens.shape[-1:] == (1,)
        self._is_merged = "use_cache_branch" in infos
        """A merged decoder has a branch for the prompt, and one that exporters trace on a single token."""
        self._is_coupled = any(node.op in _TENSOR_SCALES for node in nodes)
        """The tokens of a pass share a quantization scale, so the results depend on how the passes are cut."""
        # A recurrent state cannot forget its last tokens. The cache of an encoder has none.
        rewinds = all(number in self._caches or "encoder" in name for name, number in self._numbers.items())
        self._rewinds = rewinds and not self._is_coupled
        self.checks_guesses = self._rewinds and not self._is_merged and not self._one_by_one

    def _clear(self) -> None:
        super()._clear()
        self.tokens: list[int] = []

    def checked_feed(self, feed: Mapping[str, Any] | None) -> dict[str, Array]:
        """Return copies of the inputs that the caller gives."""
        if feed is not None and not isinstance(feed, Mapping):
            raise InputError(f"feed must map input names to arrays, but is of type {type(feed).__name__}")
        feed, names = dict(feed or {}), [info.name for info in self._given]
        if own := [name for name in feed if name in _MADE or name in self._numbers]:
            raise InputError(f"feed has {quoted(own)}, which the generator makes itself; it needs {quoted(names)}")
        if "encoder_hidden_states" in feed.keys() - names and any(".encoder." in name for name in names):
            raise InputError(f"this decoder cannot compute the keys and values of the encoder's output{_MERGED}")
        if "encoder_attention_mask" in names and "encoder_hidden_states" in feed:
            feed.setdefault("encoder_attention_mask", np.ones(np.shape(feed["encoder_hidden_states"])[:2], np.int64))
        return {name: x.copy() for name, x in zip(names, Feeder(self._given).arrays(feed), strict=True)}

    def logits_after(self, tokens: list[int], guesses: list[int], feed: dict[str, Array]) -> Array:
        """Return the logits after the last of `tokens`, and after each guess. What it holds of them is reused."""
        if feed is not self._feed and not all(np.array_equal(x, self._feed.get(name, ())) for name, x in feed.items()):
            self.reset()
        self._feed = feed
        self._rewind(min(_common_length(self.tokens, tokens), len(tokens) - 1), len(tokens))
        total = len(tokens) + len(guesses)
        if self.context is not None and total > self.context:
            raise InputError(f"the context is full: it has room for {self.context} tokens, and {total} are needed")
        cancellation = self._engine.cancellation
        while (left := len(tokens) - len(self.tokens)) > (size := self._pass_size(left)):
            self._extend(tokens[len(self.tokens) :][:size], 1, total)
            cancellation.check()  # No run sees a cancellation that comes between two of them.
        return self._extend(tokens[len(self.tokens) :] + guesses, 1 + len(guesses), total)

    def _pass_size(self, left: int) -> int:
        if self._one_by_one or (self._is_merged and self.tokens):
            return 1
        if self._is_merged or self._is_coupled:
            return left
        passes = -(-left // CHUNK)
        return -(-left // passes)

    def _rewind(self, length: int, wanted: int) -> None:
        """Keep the first `length` tokens if it can, and otherwise none. The text will have the `wanted` length."""
        must_forget = length < len(self.tokens)
        is_slower = self._is_merged and wanted - length > length  # It would go on one token a pass.
        if is_slower or (must_forget and not (length and self._rewinds)):
            self.reset()
        elif must_forget:
            with self._engine.lock:
                tokens, self.tokens = self.tokens, []  # If this is interrupted, the next call starts afresh.
                for number, (_, axis, _) in () if self._pads else self._caches.items():
                    if is_free((self._infos[number].shape or ())[axis]):
                        self._make_room(number)
                        *shape, _ = self._arrays[number].shape
                        shape[axis] = length
                        self._arrays[number] = extent(tuple(shape), self._arrays[number].dtype)
                self.tokens = tokens[:length]

    def _extend(self, tokens: list[int], rows: int, total: int) -> Array:
        """Run one pass, and return the logits of its last `rows` tokens. The text will have `total` tokens."""
        end = len(self.tokens) + len(tokens)
        try:
            logits = self._pass(tokens, rows, total)
        except InputError as error:
            # Few models say how long their tables of positions are. If it takes the token at the start, one has ended.
            probe = self._blank()
            probe._pass([max(tokens)], 1, 1)
            raise InputError(f"the context is full: the model does not take {end} tokens. {error}") from error
        if len(logits) < rows:
            self.reset()
            raise InputError(f"the context is full: the model gives no logits for {end} tokens")
        return logits[-rows:]

    def _pass(self, tokens: list[int], rows: int, total: int) -> Array:
        if not self.tokens:
            self.reset()
        start, end = len(self.tokens), len(self.tokens) + len(tokens)
        positions = np.arange(start, end)
        mask = np.zeros((1, self._padded(end)), np.int64)
        mask[0, :end] = 1
        values = {"cache_position": positions, "use_cache_branch": start > 0, "num_logits_to_keep": rows}
        feed = dict(self._feed)
        for name, dtype, shape in self._made:
            if name in _TOKENS or name in _MASKS:
                value: Any = [tokens] if name in _TOKENS else mask
            elif name == "position_ids":  # With M-RoPE, a token of text has the same position on three axes.
                value = np.tile(positions, (3, 1, 1)) if shape and len(shape) == 3 else positions[None]
            else:
                value = values.get(name, [[0] * len(tokens)])
            feed[name] = np.array(value, dtype, ndmin=len(shape or ()))
        self._more_inputs = [np.array([bound], np.int64) for bound in (-rows, 1 << 62, -2)]
        # A pass writes only after the tokens that it holds, so one that failed has changed nothing that counts.
        self._overwritten[0] = 0
        if self.tokens and self._caches:
            number, (_, axis, _) = next(iter(self._caches.items()))
            self._appended = max(0, self._padded(total) - self._arrays[number].shape[axis])
        before = self._arrays
        try:
            logits = self.run(feed)[self._logits]
            self.tokens += tokens
        except BaseException:
            if self._arrays is not before:
                self.reset()
            raise
        return logits.reshape(-1, logits.shape[-1])

    def _padded(self, length: int) -> int:
        return self._mask_size or (length + -length % MASK_STEP if self._pads else length)


def _rotary_positions(engine: Engine) -> set[int]:
    """Return the lengths of GroupQueryAttention's tables of cosines, so that too long a prompt is refused at once."""
    nodes = [node for node in engine.nodes if node.op == _GQA and node.attrs.get("do_rotary")]
    names = {node.inputs[_COSINES] for node in nodes}
    return {size for name in names if name in engine.weights for size in engine.weights.tensor(name, False).shape[:1]}


def _common_length(a: list[int], b: list[int]) -> int:
    """Return the length of the longest common prefix. Mostly, one list begins with all but the end of the other."""
    length = min(len(a), len(b))
    start = max(0, length - 16)
    if a[:start] != b[:start]:
        start = 0
    return next((index for index in range(start, length) if a[index] != b[index]), length)


def _reads_length_at_run_time(nodes: list[Node], mask: str, pasts: list[str]) -> bool:
    """Return whether zeros at the end of the mask change nothing, as in the files of ONNX Runtime's model builder.

    The mask's sum is then the length, and its size only tells GroupQueryAttention how long the cache is.
    """
    readers: dict[str, list[Node]] = {}
    for node in nodes:
        for name in node.inputs:
            readers.setdefault(name, []).append(node)

    def is_only_total(name: str) -> bool:
        passing = ("Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
        found = readers.get(name, [])
        return bool(found) and all(n.op == _GQA or (n.op in passing and is_only_total(n.outputs[0])) for n in found)

    def is_only_summed(name: str) -> bool:
        return all(
            node.op == "ReduceSum"
            or (node.op == "Cast" and is_only_summed(node.outputs[0]))
            or (node.op == "Shape" and is_only_total(node.outputs[0]))
            for node in readers.get(name, [])
        )

    by_others = [node for name in pasts for node in readers.get(name, []) if node.op != _GQA]
    recurrent = all(node.op.endswith(("CausalConvWithState", "LinearAttention")) for node in by_others)
    return mask in readers and is_only_summed(mask) and recurrent
