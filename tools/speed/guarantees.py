"""Measures two promises of docs/deployment.md: how soon a run ends after its timeout, and what memory runs leave.

Usage: python -m tools.speed.guarantees [timeouts | memory]. It needs Linux.
"""

import sys
from contextlib import suppress
from time import perf_counter

import numpy as np

import weebill

from ..models import catalog
from .soak import resident_bytes

LONG_RUNS = {"det4": (1, 3, 960, 960), "minilm": (1, 512), "minilm_q": (1, 512), "piper": (1, 100)}
TIMEOUTS = 16
SHORT_SENTENCE, LONG_SENTENCE = (1, 30), (1, 300)


def lateness(model: weebill.Model, feed: catalog.Feed, timeout: float) -> float:
    """Return the seconds by which a run has outlasted its timeout, whether it was cancelled or came to its end."""
    start = perf_counter()
    with suppress(weebill.CancelledError):
        model.run(feed, timeout=timeout)
    return max(0.0, perf_counter() - start - timeout)


def timeouts() -> None:
    """The timeouts are spread over a whole run. A first run also plans, and prepacks the weights."""
    for name, shape in LONG_RUNS.items():
        path, feed = catalog.fetch(name), catalog.feed(name, shape)
        for threads in 1, 2:
            model, start = weebill.load(path, threads=threads), perf_counter()
            model.run(feed)
            first, start = perf_counter() - start, perf_counter()
            model.run(feed)
            warm = perf_counter() - start
            late = max(lateness(model, feed, warm * turn / TIMEOUTS) for turn in range(TIMEOUTS))
            shares = 0.02, 0.05, 0.1, 0.3
            late_at_first = max(lateness(weebill.load(path, threads=threads), feed, first * x) for x in shares)
            print(
                f"{name}, {threads} threads, {warm * 1e3:.0f} ms a run: at most {late * 1e3:.1f} ms late, "
                f"and {late_at_first * 1e3:.1f} ms in a first run"
            )


def memory() -> None:
    voice = weebill.load(catalog.fetch("piper"), threads=1)
    for shape in SHORT_SENTENCE, LONG_SENTENCE, SHORT_SENTENCE:
        samples = max(map(np.size, voice.run(catalog.feed("piper", shape)).values()))
        held = f"{resident_bytes() / 1e6:.0f} MB resident, {voice.stats().arena_bytes / 1e6:.0f} MB of it arena"
        print(f"piper, after {samples / 22050:.1f} s of speech: {held}")
    voice.trim()
    path, feed, models = catalog.fetch("det4"), catalog.feed("det4", LONG_RUNS["det4"]), []
    for count in 1, 2, 3:
        models.append(model := weebill.load(path, threads=1))
        before = resident_bytes()
        for _ in range(2):
            model.run(feed)
        grown = f"its runs have added {(resident_bytes() - before) / 1e6:.0f} MB"
        print(f"det4 number {count} needs an arena of {model.stats().arena_bytes / 1e6:.0f} MB, and {grown}")


if __name__ == "__main__":
    for measure in memory, timeouts:
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
