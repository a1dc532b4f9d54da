"""The descriptor cache: one dict for all that depends on shapes, bounded in bytes."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

from ._kernels.planning import footprint

Key: TypeAlias = tuple[Hashable, ...]

ARRAY_BYTES = 200
"""A NumPy array without its data."""
ENTRY_BYTES = 256
"""An entry and its share of the dict."""


class Entry:
    """A plan, with the keys of its descriptors; or a descriptor, with the number of cached plans that use it."""

    __slots__ = ("key", "nbytes", "users", "uses", "value")

    def __init__(self, key: Key, value: Any, nbytes: int, uses: tuple["Entry", ...] = ()) -> None:
        self.key = key
        self.value = value
        self.nbytes = nbytes + footprint(key) + ENTRY_BYTES + 8 * len(uses)
        self.uses = uses
        self.users = 0


class Cache:
    """Plans leave in least-recently-used order, and a descriptor leaves with the last plan that uses it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.nbytes = 0
        self.plan_hits = self.plan_misses = self.descriptor_hits = self.descriptor_misses = 0
        self._entries: OrderedDict[Key, Entry] = OrderedDict()

    def plan(self, key: Key) -> Any:
        """The plan under `key`, or None."""
        entry = self._entries.get(key)
        if entry is None:
            self.plan_misses += 1
            return None
        self.plan_hits += 1
        self._entries.move_to_end(key)
        return entry.value

    def descriptor(self, key: Key) -> Any:
        """The descriptor under `key`, or None."""
        entry = self._entries.get(key)
        if entry is None:
            self.descriptor_misses += 1
            return None
        self.descriptor_hits += 1
        return entry.value

    def store(self, key: Key, plan: Any, nbytes: int, descriptors: Mapping[Key, Any]) -> None:
        """Keep a finished plan and its descriptors, unless they alone pass the limit."""
        if not self.limit:
            return
        uses = tuple(
            self._entries.get(own) or Entry(own, value, value.__sizeof__() + getattr(value, "table_bytes", 0))
            for own, value in descriptors.items()
        )
        entry = Entry(key, plan, nbytes, uses)
        if entry.nbytes + sum([used.nbytes for used in uses]) > self.limit:
            return
        try:
            for used in uses:
                used.users += 1
                if used.users == 1:
                    self._add(used)
            self._add(entry)
        except BaseException:
            self.clear()  # Ctrl-C, or a failed allocation, has left the counts wrong
            raise
        self.shrink(self.limit)

    def shrink(self, nbytes: int) -> None:
        try:
            while self.nbytes > nbytes and self._entries:
                entry = next(iter(self._entries.values()))
                if entry.users:
                    self._entries.move_to_end(entry.key)
                    continue
                self._remove(entry)
                for used in entry.uses:
                    used.users -= 1
                    if not used.users:
                        self._remove(used)
        except BaseException:
            self.clear()
            raise

    def clear(self) -> None:
        self._entries, self.nbytes = OrderedDict(), 0

    def _add(self, entry: Entry) -> None:
        self._entries[entry.key] = entry
        self.nbytes += entry.nbytes

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.key]
        self.nbytes -= entry.nbytes
