"""The descriptor cache: one dict for all that depends on shapes, bounded in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from ._kernels.planning import footprint

Key: TypeAlias = tuple[Hashable, ...]

DEFAULT_BYTES = 8 << 20
ARRAY_BYTES = 200
"""The size of a NumPy array without its data."""
ENTRY_BYTES = 256
"""The size of an entry, with its share of the dict."""
TRIALS = 7
"""In a full cache, one of so many plans that are used only once takes the place of an older one."""


class Entry:
    """A value in the cache, with the entries that it `uses` and the number of those that use it."""

    __slots__ = ("key", "leaves_with_users", "nbytes", "users", "uses", "value", "was_hit")

    def __init__(self, key: Key, value: Any, nbytes: int, uses: Iterable["Entry"] | None = None) -> None:
        self.key = key
        self.value = value
        self.uses = tuple(uses or ())
        self.leaves_with_users = uses is None
        self.nbytes = nbytes + footprint(key) + ENTRY_BYTES + 8 * len(self.uses)
        self.users = 0
        self.was_hit = False

    def whole_bytes(self) -> int:
        return self.nbytes + sum([used.whole_bytes() for used in self.uses])


class Cache:
    """Plans, symbolic or not, leave in least-recently-used order. A descriptor or a history leaves with its last user.

    By that order alone, a cycle of more shapes than fit would never hit. So in a full cache a new plan mostly replaces
    the one that was made before it for the same segment, if that has not been used again.
    """

    def __init__(self, limit: int | None) -> None:
        """Without a `limit`, the default holds, but never against the newest plan of a segment."""
        self.limit = limit
        self.nbytes = 0
        self.plan_hits = self.plan_misses = self.descriptor_hits = self.descriptor_misses = 0
        self._entries: OrderedDict[Key, Entry] = OrderedDict()
        self._newest: dict[Hashable, Entry] = {}
        self._trials = 0

    def plan(self, key: Key) -> Any:
        """Return the plan under `key`, or None."""
        entry = self._entries.get(key)
        if entry is None:
            self.plan_misses += 1
            return None
        self.plan_hits += 1
        entry.was_hit = True
        self._entries.move_to_end(key)
        return entry.value

    def entry(self, key: Key) -> Entry | None:
        return self._entries.get(key)

    def descriptor(self, key: Key, used: dict[Key, Entry], make: Callable[[], Any]) -> Any:
        """Return the descriptor under `key`, and note it in `used`. A new one enters the cache with its plan."""
        entry = used.get(key) or self._entries.get(key)
        if entry is None:
            self.descriptor_misses += 1
            made = make()
            entry = Entry(key, made, made.__sizeof__() + getattr(made, "table_bytes", 0))
        else:
            self.descriptor_hits += 1
        used[key] = entry
        return entry.value

    def fits(self, plan: Entry) -> bool:
        return self.limit is None or plan.whole_bytes() <= self.limit

    def store(self, segment: Hashable, plan: Entry) -> None:
        """Keep a plan with all that it uses, unless they alone pass the limit."""
        if not self.fits(plan):
            return
        limit = DEFAULT_BYTES if self.limit is None else self.limit
        try:
            self._add(plan)
            last, self._newest[segment] = self._newest.get(segment), plan
            if self.nbytes > limit and last and not last.was_hit and self._entries.get(last.key) is last:
                self._trials += 1
                if self._trials % TRIALS:
                    self._remove(last)
        except BaseException:
            self.clear()  # Ctrl-C, or a failed allocation, has left the counts wrong
            raise
        if self.nbytes > limit:
            self.shrink(limit, spare_newest=self.limit is None)

    def shrink(self, nbytes: int, spare_newest: bool = False) -> None:
        spared = set(self._newest.values()) if spare_newest else ()
        passed = 0
        try:
            while self.nbytes > nbytes and passed < len(self._entries):
                entry = next(iter(self._entries.values()))
                if entry.users or entry in spared:
                    self._entries.move_to_end(entry.key)
                    passed += 1
                else:
                    self._remove(entry)
                    passed = 0
            self._newest = {name: plan for name, plan in self._newest.items() if self._entries.get(plan.key) is plan}
        except BaseException:
            self.clear()
            raise

    def clear(self) -> None:
        self._entries, self._newest, self.nbytes = OrderedDict(), {}, 0

    def _add(self, entry: Entry) -> Entry:
        """Return the entry that is kept under its key."""
        kept = self._entries.get(entry.key)
        if kept is not None:
            self._entries.move_to_end(entry.key)
            return kept
        entry.uses = tuple([self._add(used) for used in entry.uses])
        for used in entry.uses:
            used.users += 1
        self._entries[entry.key] = entry
        self.nbytes += entry.nbytes
        return entry

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.key]
        self.nbytes -= entry.nbytes
        for used in entry.uses:
            used.users -= 1
            if used.leaves_with_users and not used.users:
                self._remove(used)
