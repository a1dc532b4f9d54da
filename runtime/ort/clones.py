"""Lets the calls on one session run at once."""

from collections.abc import Callable, Collection, Mapping
from itertools import count
from typing import Any

from .._kernels.stream import Cancellation
from ..engine.core import Engine
from ..graph import Array
from ..system.threads import thread_count

LEAST_STREAMS = 4


class Clones:
    """A call that finds the model busy gets a clone, which shares the weights and has one thread.

    There are at most as many streams as cores, or `LEAST_STREAMS`. Further calls wait for one.
    """

    def __init__(self, engine: Engine) -> None:
        self.first = engine
        self._engines = [engine]
        self._turns = count(1)

    def run(
        self,
        function: Callable[..., list[Array]],
        feed: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        cancellation: Cancellation | None,
        optional: Collection[str],
    ) -> list[Array]:
        """Call a function like `Engine.run` on an engine, whose lock is held in the way of `Engine.in_turn`."""
        for engine in self._engines:
            try:
                if engine.lock.acquire(False):
                    return function(engine, feed, out, cancellation, optional)
            finally:
                try:  # noqa: SIM105
                    engine.lock.release()
                except RuntimeError:  # It was not taken.
                    pass
        turn = next(self._turns)
        if turn < max(LEAST_STREAMS, thread_count(None)):
            engine = self.first.clone(threads=1)
            self._engines.append(engine)
        else:
            engine = self._engines[turn % len(self._engines)]
        return engine.in_turn(cancellation or Cancellation(), function, engine, feed, out, cancellation, optional)
