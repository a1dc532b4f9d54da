"""Lets the calls on one session run at once."""

from itertools import count

from ..model import Model
from ..system.threads import thread_count

LEAST_STREAMS = 4


class Clones:
    """A call that finds the model busy gets a clone, which shares the weights and has one thread.

    There are at most as many streams as cores, or `LEAST_STREAMS`. Further calls wait for one.
    """

    def __init__(self, model: Model) -> None:
        self._models = [model]
        self._turns = count(1)

    def take(self) -> Model:
        """Return a model whose lock is now held. The caller releases it."""
        for model in self._models:
            if model._lock.acquire(blocking=False):
                return model
        turn = next(self._turns)
        if turn < max(LEAST_STREAMS, thread_count(None)):
            model = self._models[0]._clone(threads=1)
            self._models.append(model)
        else:
            model = self._models[turn % len(self._models)]
        model._lock.acquire()
        return model
