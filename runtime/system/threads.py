"""How many threads a stream gets."""

import os
import sys
from collections.abc import Iterator, Set
from operator import index

from .._kernels.stream import openmp_cpus, thread_variables
from ..errors import InputError, ignoring, printable
from .memory import cgroups, number, read

Choice = tuple[int, str]
"""A thread count, and the reason for it."""

LITTLE_CAPACITY = 0.75
"""The slowest cluster is left out if its cores are rated below this share of the fastest core."""
LITTLE_PARTS = {0x4100D030, 0x4100D040, 0x4100D050, 0x4100D460, 0x4100D800, 0x51008010, 0x51008030, 0x51008050}
"""Maker and part number of the Cortex-A53, A35, A55, A510 and A520, and of Qualcomm's versions of them."""

_affinity = getattr(os, "sched_getaffinity", lambda _: None)
_last: tuple[object, Choice] = None, (1, "")


def thread_count(threads: int | None) -> int:
    """Check a `threads` argument, and return the count that it stands for."""
    if threads is None:
        return default_threads()[0]
    with ignoring(TypeError):
        if not isinstance(threads, bool) and index(threads) >= 1:
            return index(threads)
    raise InputError(f"threads must be a whole number, 1 or more, or None, but is {threads!r}")


def default_threads() -> Choice:
    """The count to use where the caller gives none. Files are read again only if a variable or the mask changes."""
    global _last
    key, choice = _last
    if key != (now := (thread_variables(), _affinity(0))):
        variables, mask = now
        # With OMP_PROC_BIND, OpenMP has narrowed this thread's mask to one place.
        choice = from_variables(*variables) or from_machine(openmp_cpus() or mask)
        _last = now, choice
    return choice


def from_variables(own: str, openmp: str) -> Choice | None:
    """What WEEBILL_THREADS or OMP_NUM_THREADS asks for. Like OpenMP, it ignores a bad OMP_NUM_THREADS."""
    if own.strip():
        if not (count := number(own)):
            raise InputError(f'WEEBILL_THREADS must be a whole number, 1 or more, but is "{printable(own)}"')
        return count, "set by WEEBILL_THREADS"
    if count := number(openmp.partition(",")[0]):
        return count, "set by OMP_NUM_THREADS"
    return None


def from_machine(mask: Set[int] | None, root: str = "") -> Choice:
    """The least of the CPUs in `mask`, their big physical cores and the CPU quota, by /sys and /proc under `root`."""
    cpus = mask or set(range(os.cpu_count() or 1))
    choice = len(cpus), "CPUs in the affinity mask" if mask else "CPUs in the system"
    folder = f"{root}/sys/devices/system/cpu/cpu"
    cores = _physical_cores(folder, cpus)
    if little := _little_cores(folder, cores):
        choice = len(cores) - little, f"big cores, leaving out {little} little"
    elif len(cores) < len(cpus):
        choice = len(cores), f"physical cores among {len(cpus)} CPUs"
    elif sys.platform == "darwin" and (count := _apple_performance_cores()):
        choice = count, "performance cores"
    for quota, period in _quotas(root):
        if quota and period and (count := -(-quota // period)) < choice[0]:
            choice = count, f"cgroup quota of {quota / period:g} CPUs"
    return choice


def _physical_cores(folder: str, cpus: Set[int]) -> list[int]:
    """One CPU of each core."""
    cores: dict[str, int] = {}
    for cpu in sorted(cpus):
        cores.setdefault(read(f"{folder}{cpu}/topology/thread_siblings_list") or str(cpu), cpu)
    return list(cores.values())


def _little_cores(folder: str, cores: list[int]) -> int:
    """How many of the cores are little ones beside big ones: by the scheduler's rating, or else by their model."""
    rated = [number(read(f"{folder}{cpu}/cpu_capacity")) for cpu in cores]
    if 0 < min(rated) < max(rated):
        # Cores of one kind are binned a few percent apart.
        return sum([rating < min(1.1 * min(rated), LITTLE_CAPACITY * max(rated)) for rating in rated])
    little = 0
    for cpu in cores:
        if not (model := number(read(f"{folder}{cpu}/regs/identification/midr_el1"), 16)):
            return 0
        little += model & 0xFF00FFF0 in LITTLE_PARTS
    return little if little < len(cores) else 0


def _quotas(root: str) -> Iterator[tuple[int, int]]:
    """Quota and period of the process's cgroup and of each one above it; 0 for no quota."""
    for folder, unified in cgroups("cpu", root):
        if unified:
            quota, _, period = read(f"{folder}/cpu.max").partition(" ")
        else:
            quota, period = read(f"{folder}/cpu.cfs_quota_us"), read(f"{folder}/cpu.cfs_period_us")
        yield number(quota), number(period)


def _apple_performance_cores() -> int:
    import ctypes

    count, size = ctypes.c_int(0), ctypes.c_size_t(4)
    for name in (b"hw.perflevel0.physicalcpu", b"hw.physicalcpu"):
        if not ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)):
            break
    return count.value
