"""Lets the calls on one session run at once."""

from itertools import count

from .._kernels.stream import Cancellation
from ..engine.core import Engine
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

    def take(self, cancellation: Cancellation | None) -> Engine:
        """Return an engine whose lock is now held. The caller releases it."""
        for engine in self._engines:
            if engine.lock.acquire(False):
                return engine
        turn = next(self._turns)
        if turn < max(LEAST_STREAMS, thread_count(None)):
            engine = self.first.clone(threads=1)
            self._engines.append(engine)
        else:
            engine = self._engines[turn % len(self._engines)]
        if cancellation is None:
            engine.lock.acquire()
        else:
            engine.await_turn(cancellation)
        return engine
