"""How far a model's outputs are from the float model's, and how long it takes."""

from collections.abc import Sequence
from functools import cached_property
from math import inf, sqrt
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ..accuracy.difference import is_measured
from ..engine.feed import quoted
from ..errors import InputError
from ..graph import Array
from ..model import Model
from .channels import Channels, masked, pooled
from .samples import Feed


class Error(NamedTuple):
    """`place` names the worst channel of the worst output."""

    amount: float
    place: str = ""


class Baseline:
    """Feeds, and what the float model makes of them. No channel's floor is lower than it is in `beside`."""

    def __init__(self, beside: "Baseline | None" = None) -> None:
        self.feeds: list[Feed] = []
        self.nbytes = 0
        self._beside = beside
        self._results: dict[str, list[Array]] = {}

    def add(self, feed: Feed, results: dict[str, Array]) -> None:
        self.feeds.append({name: x.copy() for name, x in feed.items()})  # A generator may fill one array anew.
        for name, y in results.items():
            self._results.setdefault(name, []).append(y)
        self.nbytes += sum(x.nbytes for x in (*feed.values(), *results.values()))

    @cached_property
    def outputs(self) -> dict[str, "Wanted"]:
        """Read it once all feeds are added."""
        others = self._beside.outputs if self._beside else {}
        return {name: Wanted(values, others[name].floor if others else 0) for name, values in self._results.items()}

    def error(self, model: Model) -> Error:
        """That of the worst channel of any output, over all feeds."""
        squares: dict[str, list[Array]] = {name: [] for name in self.outputs}
        for index, feed in enumerate(self.feeds):
            try:
                results = model.run(feed)
            except InputError:  # A size or an index that the model computes has changed.
                return Error(inf)
            for name, wanted in self.outputs.items():
                squares[name].append(wanted.squares(index, results[name]))
        worst = Error(0.0)
        for name, wanted in self.outputs.items():
            amount, channel = wanted.error(squares[name])
            if amount > worst.amount:
                worst = Error(amount, f"{channel} of " * bool(channel) + quoted([name]))
        return worst


class Wanted:
    """One output of the float model, on each feed. Labels and indices are right or wrong, and form one channel."""

    def __init__(self, values: Sequence[Array], least_floor: float = 0) -> None:
        self._values = values = [np.where(masked(y), -inf, y) if y.dtype.kind == "f" else y for y in values]
        self._channels = Channels(values) if is_measured(values[0]) else None
        self.floor = 0.0
        self._chance = 1.0
        self.sleeps = False
        """Some channel stays faint beside the others, as the scores of a class that the feeds do not show."""
        self.is_blank = not any(y.size for y in values)
        """It holds nothing that could go wrong: no values, or only zeros and infinities."""
        if self._channels is None:
            self._whole = np.array([sum(y.size for y in values)], np.float64)
            return
        self.floor = max(self._channels.floor, least_floor)
        # A channel whose peak is under the floor counts as if it were scaled up to that.
        peaks, whole = self._channels.peaks, pooled([self._sums(y, y) for y in values]).sum(1)
        even = sum(y.size for y in values) / max(len(peaks), 1)
        spread = np.divide(whole, np.square(peaks), out=np.full(len(peaks), even), where=whole > 0)
        self._whole = spread * np.square(np.maximum(peaks, self.floor))
        self._chance = 1 + 2 / sqrt(max(even, 1))
        self.is_blank = not peaks.any()
        self.sleeps = bool((peaks < min(0.25, peaks.max(initial=0) / 10)).any())

    def _sums(self, terms: Array, wanted: Array) -> Array:
        assert self._channels is not None
        rows = self._channels.rows(np.where(np.isfinite(wanted), terms, 0).astype(np.float64))
        return np.asarray(np.nan_to_num(np.square(rows).sum(1), nan=inf, posinf=inf))

    def squares(self, index: int, found: Array) -> Array:
        """For each channel, the sum of the squared differences on one feed. In another shape, all of it is wrong."""
        wanted = self._values[index]
        if self._channels is None:
            same = found.shape == wanted.shape
            return np.array([np.count_nonzero(found != wanted) if same else max(wanted.size, found.size)])
        if found.shape != wanted.shape:
            return np.maximum(self._whole, 1e-30) / len(self._values)
        with np.errstate(invalid="ignore", over="ignore"):
            return self._sums(found.astype(np.float64) - wanted, wanted)

    def error(self, squares: Sequence[Array]) -> tuple[float, str]:
        """The norm of the worst channel's difference over its own norm, and its name.

        The worst of many short channels is partly so by chance, which is taken off, but never below the whole's error.
        """
        wrong = pooled(squares).sum(1)
        shares = np.divide(wrong, self._whole, out=np.where(wrong > 0, inf, 0.0), where=self._whole > 0)
        if not shares.any():
            return 0.0, ""
        amount = max(sqrt(shares.max()) / self._chance, sqrt(wrong.sum() / max(self._whole.sum(), 1e-300)))
        return amount, self._channels.name([int(shares.argmax())]) if self._channels else ""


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
