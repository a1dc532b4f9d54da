"""Text generation: an iterator of tokens over a decoder's state. Tokenizers and chat templates stay outside."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from threading import Lock
from time import perf_counter
from typing import Any

import numpy as np

from ..errors import InputError
from ..graph import Array
from ..model import Model, engine_of
from .decoder import Decoder
from .guesses import Guesser, as_text
from .sampling import Sampler, check_count

_LARGEST_TOKEN = 2**31 - 1


class Generator:
    """Generates tokens with a decoder from Optimum or from ONNX Runtime's model builder, and keeps its KV cache.

    `cache_dtype="float16"` halves the cache. `context` bounds it, in tokens. With `speculate`, tokens that the text
    suggests are checked several in a pass, which changes the speed but no token.
    """

    def __init__(
        self, model: Model, *, cache_dtype: Any = "float32", context: int | None = None, speculate: bool = True
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a generator needs a model from weebill.load, but got a {type(model).__name__}")
        halves = cache_dtype in ("float16", np.float16)
        if not halves and cache_dtype not in ("float32", np.float32):
            raise InputError(f'cache_dtype must be "float32" or "float16", but is {cache_dtype!r:.40}')
        if context is not None:
            check_count("context", context, least=1)
            context = int(context)
        self._engine = engine_of(model)
        self._decoder = Decoder(self._engine, halves, context)
        self._speculates = speculate and self._decoder.checks_guesses
        self._guesser = Guesser()
        self._lock = Lock()

    def generate(
        self,
        tokens: Iterable[int],
        max_tokens: int = 256,
        stop: Iterable[int] | int = (),
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        feed: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """Yield up to `max_tokens` tokens that follow `tokens`, and end before the first that is in `stop`.

        `tokens` is the whole text so far. What it has in common with the call before is not computed again. `feed`
        holds the inputs that stay the same, such as an encoder's output.
        """
        prompt = _checked_tokens("tokens", tokens)
        if not prompt:
            raise InputError("tokens must have at least one token")
        check_count("max_tokens", max_tokens)
        stops = set(_checked_tokens("stop", [stop] if isinstance(stop, Integral) else stop))
        sampler = Sampler(temperature, top_k, top_p, seed)
        end = len(prompt) + int(max_tokens)
        return self._generate(prompt, end, stops, sampler, self._decoder.checked_feed(feed))

    def reset(self) -> None:
        """Forget the cached tokens, and give their memory back."""
        with self._lock:
            self._decoder.reset()

    def _generate(
        self, tokens: list[int], end: int, stops: set[int], sampler: Sampler, feed: dict[str, Array]
    ) -> Iterator[int]:
        guesser, prompt_length, text = self._guesser, len(tokens), ""
        while len(tokens) < end:
            guesses: list[int] = []
            checked = matched = 0
            if self._speculates and len(tokens) > prompt_length:
                text += as_text(tokens[len(text) :])
                most = min(end - 1, self._decoder.context or end) - len(tokens)
                guesses, checked, matched = guesser.guess(tokens, text, most)
            rows = self._logits(tokens, guesses[:checked], feed, is_timed=len(tokens) > prompt_length)
            for index, logits in enumerate(rows):
                token = sampler.choose(logits)
                if token in stops:
                    return
                tokens.append(token)
                yield token
                if index < len(guesses):
                    guesser.note_outcome(matched + index, token == guesses[index])
                    if token != guesses[index]:
                        break

    def _logits(self, tokens: list[int], guesses: list[int], feed: dict[str, Array], is_timed: bool) -> Array:
        """Return the logits after `tokens`, and after as many of the guesses as the context has room for."""
        executor = self._engine.executor
        with self._lock:
            start = perf_counter() - executor.planning_seconds
            try:
                logits = self._decoder.logits_after(tokens, guesses, feed)
            except InputError:
                if not guesses:
                    raise
                return self._decoder.logits_after(tokens, [], feed)
            if is_timed:
                self._guesser.note_time(len(guesses), perf_counter() - executor.planning_seconds - start)
        return logits


def _checked_tokens(name: str, tokens: Any) -> list[int]:
    if isinstance(tokens, np.ndarray):
        tokens = (tokens[0] if tokens.ndim == 2 and len(tokens) == 1 else tokens).tolist()
    if isinstance(tokens, str | bytes | Mapping) or not isinstance(tokens, Iterable):
        raise InputError(f"{name} must be a list of integers from a tokenizer, but is of type {type(tokens).__name__}")
    tokens = list(tokens)
    for token in tokens:
        if not isinstance(token, Integral) or not 0 <= int(token) <= _LARGEST_TOKEN:
            raise InputError(f"{name} must be one list of token ids, but it holds {token!r:.40}")
    return [int(token) for token in tokens]
