"""Chooses a token by its logits."""

from math import isnan
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import InputError
from ..graph import Array

FIRST_NUCLEUS = 64
"""Sorting a whole vocabulary takes as long as a small model's token, so nucleus sampling first tries so many."""


def check_count(name: str, value: Any, least: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer from {least} up, but is {value!r:.40}")


class Sampler:
    """Greedy at temperature 0. Otherwise it applies the temperature, then top-k, then top-p (nucleus sampling)."""

    def __init__(self, temperature: Any, top_k: int, top_p: Any, seed: Any) -> None:
        if not isinstance(temperature, Real) or not 0 <= float(temperature) < np.inf:
            raise InputError(f"temperature must be a number from 0 up, but is {temperature!r:.40}")
        if not isinstance(top_p, Real) or not 0 <= float(top_p) <= 1:
            raise InputError(f"top_p must be a number from 0 to 1, but is {top_p!r:.40}")
        check_count("top_k", top_k)
        if seed is not None:
            check_count("seed", seed)
        self._temperature, self._top_k, self._top_p = float(temperature), int(top_k), float(top_p)
        self._random = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: Array) -> int:
        """Return a token. Sampling draws one random number for each."""
        best = int(logits.argmax())
        if isnan(logits[best]):  # argmax finds any NaN.
            raise InputError(
                "the model's logits hold NaN, so no token can be chosen. Look for NaN or infinity in the feed, or for "
                "an overflow if the model or its cache is float16"
            )
        if self._random is None or not np.isfinite(logits[best]):
            return best
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits[best]) / self._temperature)
        tokens = _likeliest(weights, self._top_k) if self._top_k else None
        if self._top_p < 1:
            tokens = self._nucleus(weights, tokens)
        totals = np.cumsum(weights if tokens is None else weights[tokens])
        index = int(np.searchsorted(totals, self._random.random() * totals[-1], "right"))
        return index if tokens is None else int(tokens[index])

    def _nucleus(self, weights: Array, tokens: Array | None) -> Array:
        """Return the fewest tokens that have `top_p` of the weight: of all, or of these, which are in order."""
        wanted = self._top_p * (weights.sum() if tokens is None else weights[tokens].sum())
        if tokens is None:
            tokens = _likeliest(weights, FIRST_NUCLEUS)
            while len(tokens) < len(weights) and weights[tokens].sum() < wanted:
                tokens = _likeliest(weights, 8 * len(tokens))
        return tokens[: np.searchsorted(np.cumsum(weights[tokens]), wanted) + 1]


def _likeliest(weights: Array, count: int) -> Array:
    """Return so many tokens, the likeliest first."""
    tokens = np.argpartition(weights, -count)[-count:] if count < len(weights) else np.arange(len(weights))
    ordered: Array = tokens[np.lexsort((tokens, -weights[tokens]))]
    return ordered
