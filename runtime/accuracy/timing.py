"""The times of a quantized model and of its float form, taken side by side."""

from collections.abc import Mapping, Sequence
from statistics import median
from time import perf_counter

from ..graph import Array
from ..model import Model


def seconds(models: Sequence[Model], feed: Mapping[str, Array]) -> list[float]:
    """Return the median time of a warm run of each model. They take turns, so that a busy moment slows them alike."""
    times: list[list[float]] = [[] for _ in models]
    end = perf_counter() + 0.5
    while len(times[0]) < 4 or (len(times[0]) < 30 and perf_counter() < end):
        for model, taken in zip(models, times, strict=True):
            start = perf_counter()
            model.run(feed)
            taken.append(perf_counter() - start)
    return [median(taken[1:]) for taken in times]
