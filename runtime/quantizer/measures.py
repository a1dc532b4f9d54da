"""How far a model's outputs are from the float model's, and how long it takes."""

from collections.abc import Sequence
from math import inf, sqrt
from statistics import median
from time import perf_counter

import numpy as np

from ..errors import InputError
from ..graph import Array
from ..model import Model
from .feeds import Feed


class Baseline:
    """Feeds, and what the float model makes of them."""

    def __init__(self) -> None:
        self.feeds: list[Feed] = []
        self.nbytes = 0
        self._results: list[dict[str, Array]] = []

    def add(self, feed: Feed, results: dict[str, Array]) -> None:
        self.feeds.append({name: x.copy() for name, x in feed.items()})  # A generator may fill one array anew.
        self._results.append(results)
        self.nbytes += sum(x.nbytes for x in (*feed.values(), *results.values()))

    def error(self, model: Model) -> float:
        """The worst output's error over all feeds: the norm of its difference over its own norm."""
        sums = np.zeros((len(model.outputs), 2))
        for feed, wanted in zip(self.feeds, self._results, strict=True):
            try:
                results = model.run(feed)
            except InputError:  # A size or an index that the model computes has changed.
                return inf
            for index, name in enumerate(wanted):
                sums[index] += _squares(results[name], wanted[name])
        return max(sqrt(wrong / whole) if whole else inf if wrong else 0.0 for wrong, whole in sums.tolist())


def _squares(found: Array, wanted: Array) -> tuple[float, float]:
    """The sums of squares of the difference, and of what is wanted. Labels and indices are right or wrong."""
    if wanted.dtype.kind != "f" and wanted.dtype != np.uint8:
        wrong = np.count_nonzero(found != wanted) if found.shape == wanted.shape else max(wanted.size, found.size)
        return int(wrong), wanted.size
    finite = np.isfinite(wanted)
    exact = wanted[finite].astype(np.float64)
    whole = float(np.square(exact).sum())
    if found.shape != wanted.shape:
        return whole or 1.0, whole
    squares = float(np.square(found[finite] - exact).sum())
    return squares if np.isfinite(squares) else inf, whole


def seconds(models: Sequence[Model], feed: Feed) -> list[float]:
    """The median time of a warm run of each. They take turns, so that a busy moment slows them alike."""
    times: list[list[float]] = [[] for _ in models]
    end = perf_counter() + 1
    while len(times[0]) < 4 or (len(times[0]) < 50 and perf_counter() < end):
        for model, taken in zip(models, times, strict=True):
            start = perf_counter()
            model.run(feed)
            taken.append(perf_counter() - start)
    return [median(taken[1:]) for taken in times]
