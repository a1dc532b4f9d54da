"""How many threads a stream gets."""

import os
from collections.abc import Iterator, Set
from operator import index

from .._kernels.stream import openmp_cpus, thread_variables
from ..errors import InputError, ignoring, printable
from .cores import affinity, little_cpus, physical_cores
from .memory import cgroups, number, read
from .platform import fast_cores

Choice = tuple[int, str]
"""A thread count, and the reason for it."""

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
    """Return the count to use where the caller gives none.

    Files are read again only if a variable or the mask changes.
    """
    global _last
    key, choice = _last
    if key != (now := (thread_variables(), affinity(0))):
        variables, mask = now
        # With OMP_PROC_BIND, OpenMP has narrowed this thread's mask to one place.
        choice = from_variables(*variables) or from_machine(openmp_cpus() or mask)
        _last = now, choice
    return choice


def from_variables(own: str, openmp: str) -> Choice | None:
    """Return what WEEBILL_THREADS or OMP_NUM_THREADS asks for. Like OpenMP, it ignores a bad OMP_NUM_THREADS."""
    if own.strip():
        if not (count := number(own)):
            raise InputError(f'WEEBILL_THREADS must be a whole number, 1 or more, but is "{printable(own)}"')
        return count, "set by WEEBILL_THREADS"
    if count := number(openmp.partition(",")[0]):
        return count, "set by OMP_NUM_THREADS"
    return None


def from_machine(mask: Set[int] | None, root: str = "") -> Choice:
    """Return the least of the CPUs in `mask`, their big physical cores and the quota, by the files under `root`."""
    cpus = mask or set(range(os.cpu_count() or 1))
    choice = len(cpus), "CPUs in the affinity mask" if mask else "CPUs in the system"
    cores = physical_cores(cpus, root)
    if little := len(little_cpus(cores, root)):
        choice = len(cores) - little, f"big cores, leaving out {little} little"
    elif len(cores) < len(cpus):
        choice = len(cores), f"physical cores among {len(cpus)} CPUs"
    elif not mask and (count := fast_cores()):
        choice = count, "performance cores"
    for quota, period in _quotas(root):
        if quota and period and (count := -(-quota // period)) < choice[0]:
            choice = count, f"cgroup quota of {quota / period:g} CPUs"
    return choice


def _quotas(root: str) -> Iterator[tuple[int, int]]:
    """Quota and period of the process's cgroup and of each one above it; 0 for no quota."""
    for folder, unified in cgroups("cpu", root):
        if unified:
            quota, _, period = read(f"{folder}/cpu.max").partition(" ")
        else:
            quota, period = read(f"{folder}/cpu.cfs_quota_us"), read(f"{folder}/cpu.cfs_period_us")
        yield number(quota), number(period)
