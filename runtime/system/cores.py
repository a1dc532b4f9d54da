"""The cores on which this process will run, by what Linux says of them under /sys. Elsewhere that says nothing."""

import os
from collections.abc import Collection

from .memory import number, read

FOLDER = "/sys/devices/system/cpu/cpu"
LITTLE_CAPACITY = 0.75
"""The slowest cluster counts as little if its cores are rated below this share of the fastest core."""
LITTLE_PARTS = {0x4100D030, 0x4100D040, 0x4100D050, 0x4100D460, 0x4100D800, 0x51008010, 0x51008030, 0x51008050}
"""Maker and part number of the Cortex-A53, A35, A55, A510 and A520, and of Qualcomm's versions of them."""
MOST_CACHES = 8
"""One core has at most so many caches, counting all levels."""

affinity = getattr(os, "sched_getaffinity", lambda _: None)


def physical_cores(cpus: Collection[int], root: str = "") -> list[int]:
    """Return one CPU of each core."""
    cores: dict[str, int] = {}
    for cpu in sorted(cpus):
        cores.setdefault(read(f"{root}{FOLDER}{cpu}/topology/thread_siblings_list") or str(cpu), cpu)
    return list(cores.values())


def little_cpus(cpus: Collection[int], root: str = "") -> set[int]:
    """Return those that are little beside big ones: by the scheduler's rating, or else by their model."""
    ratings = _of_all(cpus, f"{root}{FOLDER}", "cpu_capacity", 10)
    if ratings and (least := min(ratings.values())) < (most := max(ratings.values())):
        # Cores of one kind are binned a few percent apart.
        return {cpu for cpu in cpus if ratings[cpu] < min(1.1 * least, LITTLE_CAPACITY * most)}
    models = _of_all(cpus, f"{root}{FOLDER}", "regs/identification/midr_el1", 16)
    little = {cpu for cpu, model in models.items() if model & 0xFF00FFF0 in LITTLE_PARTS}
    return little if len(little) < len(cpus) else set()


def _of_all(cpus: Collection[int], folder: str, file: str, base: int) -> dict[int, int]:
    """Return the number in each CPU's file, or nothing as soon as one has none."""
    numbers = {}
    for cpu in cpus:
        numbers[cpu] = number(read(f"{folder}{cpu}/{file}"), base)
        if not numbers[cpu]:
            return {}
    return numbers


def big_cpus(cpus: Collection[int], root: str = "") -> set[int]:
    """Return those that are big beside little ones. If all are alike, there are none."""
    little = little_cpus(cpus, root)
    return set(cpus) - little if little else set()


def l2_share(cpu: int, root: str = "") -> int:
    """Return a CPU's share of its second-level cache in bytes, or 0 if none is reported."""
    for index in range(MOST_CACHES):
        folder = f"{root}{FOLDER}{cpu}/cache/index{index}"
        if read(f"{folder}/level") == "2" and (size := number(read(f"{folder}/size").removesuffix("K"))):
            sharers = number(read(f"{folder}/shared_cpu_map").replace(",", ""), 16).bit_count()
            return 1024 * size // max(sharers, 1)
    return 0
