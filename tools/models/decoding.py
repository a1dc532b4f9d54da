"""Feeds for a decoder, token by token, in the names that Optimum and ONNX Runtime's model builder give its tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Feed = dict[str, Any]

PAST = "past_key_values."
RECURRENT_PAST = "past."
AUDIO_FRAMES = 1500
SLIDING_CAPACITY = 12


def is_decoder(names: Iterable[str]) -> bool:
    return any(name.startswith(PAST) for name in names)


def first_feed(inputs: Sequence[Any], tokens: Sequence[int], past: int = 0, head_size: int = 64) -> Feed:
    """The feed of a prompt, for a model with these `ValueInfo`s.

    What an encoder would have given is made up, and so is the cache of any `past` tokens. The model builder leaves
    the `head_size` of a cache free, and a cache for a sliding window has a fixed capacity.
    """
    random, positions = np.random.default_rng(0), np.arange(past, past + len(tokens), dtype=np.int64)
    known = {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "token_type_ids": np.zeros((1, len(tokens)), np.int64),
        "position_ids": positions[None],
        "cache_position": positions,
        "use_cache_branch": np.array([past > 0]),
    }
    for name, dtype, shape in inputs:
        if name.startswith(PAST):
            length = AUDIO_FRAMES if past and ".encoder." in name else past
            length = SLIDING_CAPACITY if "sliding" in str(shape[2]) else length
            size = shape[3] if isinstance(shape[3], int) else head_size
            known[name] = random.standard_normal((1, shape[1], length, size), np.float32).astype(dtype)
        elif name.startswith(RECURRENT_PAST):
            known[name] = np.zeros((1, *shape[1:]), dtype)
        elif name == "position_ids" and len(shape) == 3:
            known[name] = np.tile(positions, (3, 1, 1))
        elif name == "encoder_hidden_states":
            known[name] = random.standard_normal((1, AUDIO_FRAMES, shape[2]), np.float32).astype(dtype)
        elif name == "encoder_attention_mask":
            known[name] = np.ones((1, AUDIO_FRAMES), dtype)
    return {name: known[name] for name, *_ in inputs}


def next_feed(feed: Feed, outputs: Mapping[str, Any], token: int) -> Feed:
    """The feed that follows one which gave `outputs`. The keys and values of an encoder come only from the first."""
    feed = feed | {"input_ids": np.array([[token]], np.int64)}
    for name, x in feed.items():
        if name.startswith((PAST, RECURRENT_PAST)) and not (".encoder." in name and x.size):
            feed[name] = outputs["present." + name.partition(".")[2]]
        elif name == "attention_mask":
            feed[name] = np.ones((1, x.shape[1] + 1), x.dtype)
        elif name in ("position_ids", "cache_position"):
            feed[name] = x[..., -1:] + 1
        elif name == "use_cache_branch":
            feed[name] = np.array([True])
    return feed


def plain_loop(
    inputs: Sequence[Any], run: Callable[[Feed], Feed], tokens: Sequence[int], past: int = 0, given: Feed | None = None
) -> Iterator[int]:
    """Yield the greedy tokens of a decoder that is fed its own cache. `given` replaces inputs that are made up."""
    feed = first_feed(inputs, tokens, past) | (given or {})
    while True:
        outputs = run(feed)
        yield (token := int(outputs["logits"][0, -1].argmax()))
        feed = next_feed(feed, outputs, token)
