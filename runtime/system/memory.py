"""What the system says about this process: its cgroups, and the memory that it can still get."""

import os
import sys
from collections.abc import Iterator

from ..errors import MemoryLimitError, ignoring
from .platform import free_bytes

SPARE_BYTES = 16 << 20
"""So much is left to the interpreter, and to what is allocated between two looks at the system."""

_RECLAIMABLE = ("total_active_file", "total_inactive_file"), ("active_file", "inactive_file", "slab_reclaimable")
"""This memory counts as used but is reclaimable, in cgroups of version 1 and 2."""

_credit = SPARE_BYTES
"""So many bytes may be allocated before the next look at the system.

Threads change it without a lock. An update that is lost only moves that look, for which `SPARE_BYTES` leaves room.
"""


def require(nbytes: int, what: str, taken: int) -> None:
    """Raise unless the system has `nbytes` left. `taken` is what the caller has allocated, or is about to.

    Linux grants more than it has, and kills the process that then uses it, so a failed allocation comes too late.
    """
    global _credit
    if max(nbytes, taken) > _credit:
        left = max(0, available_bytes() - SPARE_BYTES)
        if nbytes > left:
            raise MemoryLimitError(f"it needs {nbytes} bytes for {what}, but the system has only {left} left")
        _credit = max(left // 8, SPARE_BYTES // 4)
    _credit -= taken


def require_table(entries: int) -> None:
    """Raise unless there is room to compute a table in NumPy, which takes a few 8-byte values for each entry."""
    require(32 * entries, f"a table of {entries} entries", 0)


def available_bytes(root: str = "") -> int:
    """Return the least of the machine's available memory and each cgroup's room, by /sys and /proc under `root`."""
    machine = _table(f"{root}/proc/meminfo")
    if "MemAvailable:" in machine:
        least = 1024 * (machine["MemAvailable:"] + max(0, machine.get("SwapFree:", 0) - _free_zram(root)))
    else:
        least = free_bytes()
    for folder, unified in cgroups("memory", root):
        limit = number(read(f"{folder}/memory.{'max' if unified else 'limit_in_bytes'}"))
        if unified and not limit:
            continue
        kinds = _table(f"{folder}/memory.stat")
        # Version 1 also gives the least limit above, which a container cannot see otherwise.
        limit = min(limit or sys.maxsize, kinds.get("hierarchical_memory_limit") or sys.maxsize)
        used = number(read(f"{folder}/memory.{'current' if unified else 'usage_in_bytes'}"))
        least = min(least, limit - used + sum([kinds.get(kind, 0) for kind in _RECLAIMABLE[unified]]))
    return min(least, sys.maxsize // 2, 1 << 46)


def _free_zram(root: str) -> int:
    """Return the kB of free swap that lie in memory itself. Weights hardly compress, so it makes no room for them."""
    rows = map(str.split, read(f"{root}/proc/swaps").splitlines())
    return sum([number(row[2]) - number(row[3]) for row in rows if len(row) > 3 and "/zram" in row[0]])


def cgroups(controller: str, root: str = "") -> Iterator[tuple[str, bool]]:
    """Yield the folder of the process's cgroup and of each one above it, and whether that is of version 2.

    A container may see its own cgroup at the top, under a path that does not exist. Going up finds that too.
    """
    for line in read(f"{root}/proc/self/cgroup").splitlines() or ["0::/", f"1:{controller}:/"]:
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        names = path.rstrip("/").split("/")
        for group in ["/".join(names[: depth + 1]) for depth in range(len(names))]:
            for mount in {f"/{controller}", f"/{controllers}"} if controllers else [""]:
                yield f"{root}/sys/fs/cgroup{mount}{group}", not controllers


def read(path: str) -> str:
    """Return a file's text, or "" if it cannot be read."""
    with ignoring(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read()).strip()
    return ""


def number(text: str, base: int = 10) -> int:
    """Parse a positive number, and return 0 for anything else."""
    with ignoring(ValueError):
        return max(0, int(text, base))
    return 0


def _table(path: str) -> dict[str, int]:
    return {words[0]: number(words[1]) for words in map(str.split, read(path).splitlines()) if len(words) > 1}
