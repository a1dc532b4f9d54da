"""Holds a model's memory to `memory_limit`, and to what the system has left."""

from .._kernels.meter import Meter, Tally
from .._kernels.stream import Stream
from ..cache import Cache
from ..errors import MemoryLimitError
from ..system.memory import require
from .weights import WeightStore


class Budget(Meter):
    """Weights and arena are known in advance. Inside `with budget`, each table and NumPy array is checked too.

    Where memory is short, the cache and the unused part of the arena give way first. A model being loaded has neither.
    """

    def __init__(
        self,
        limit: int | None,
        weights: WeightStore | None = None,
        stream: Stream | None = None,
        cache: Cache | None = None,
    ) -> None:
        self.limit = limit
        self.keeps_memory = limit is None
        self.peak = 0
        """The least limit that would have passed every check so far."""
        self.states = Tally()
        """What the model's states hold. Any thread may free one."""
        self._weights = weights or WeightStore()
        self._stream = stream
        self._cache = cache
        self._untouched = 0
        """What the running segment has been given, and the system may not have noticed yet."""

    def make_room(self, arena: int, outputs: int) -> None:
        """Raise unless a segment fits that needs this arena and these new arrays."""
        self._fit(arena, outputs, "the outputs")
        held = self._stream.arena_bytes if self._stream else 0
        untouched = outputs + max(0, arena - held)
        require(untouched, "the arena and the outputs", untouched)
        self._untouched = untouched

    def fits(self, nbytes: int) -> bool:
        """Return whether the limit leaves room for an arena and outputs of this size."""
        return self.limit is None or self._weights.nbytes + self.states.value + self.used + nbytes <= self.limit

    def reserve(self, nbytes: int, what: str) -> None:
        """Raise unless so many more bytes fit between two runs."""
        self._fit(0, nbytes, what)
        require(nbytes, what, nbytes)

    def allow(self, nbytes: int, recent: int) -> None:
        running = self._stream.in_use if self._stream else 0
        self._fit(running, nbytes, "an array", " or more")
        require(nbytes + (self._untouched if running else 0), "an array", recent)

    def _fit(self, arena: int, nbytes: int, what: str, bound: str = "") -> None:
        weights, others = self._weights.nbytes, self.used
        total = weights + self.states.value + arena + others + nbytes
        self.peak = max(self.peak, total)
        if self.limit is None:
            return
        if total > self.limit:
            parts = {"weights": weights, "the arena": arena, what: nbytes, "other arrays": others}
            parts["states"] = self.states.value
            listed = ", ".join([f"{size} for {part}" for part, size in parts.items() if size])
            raise MemoryLimitError(f"it needs {total} bytes{bound} ({listed}), but memory_limit is {self.limit}")
        if self._stream is not None and self._cache is not None:
            room = self.limit - total + arena
            if self._stream.arena_bytes > room:
                self._stream.shed()
            room -= max(arena, self._stream.arena_bytes)
            if self._cache.nbytes > room:
                self._cache.shrink(room)
