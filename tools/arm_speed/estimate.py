"""Turns the counts of a run into estimated cycles and simulated traffic, function by function."""

import bisect
import re
import statistics
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..cross.builds import SetupError
from . import pipelines
from .boards import CORES, LINE, Board
from .counting import Phase

MULTIPLY = re.compile(
    r"(f?ml[as]|fml[as]l2?|[su]dot|[su]ml[as]l2?|[su]mull2?|[su]adalp) v|v(fm[as]|ml[as]l?|mull|padal)\."
)
WINDOWS = 100
"""How many of the sampled windows go through the pipeline model, which is slow."""


class Estimate(NamedTuple):
    """The figures of a warm run, which is on one thread unless they say otherwise."""

    instructions: dict[str, int]
    """Those of each phase. For "team", they are those that pass on one core while all cores run the model."""
    other_threads: int
    """Instructions that are left out."""
    cycles: int
    sampling_error: float
    first_cache_bytes: int
    memory_bytes: int
    crowded_memory_bytes: int
    """With a quarter of the shared cache."""
    team_memory_bytes: int
    """On all cores."""
    functions: dict[str, dict[str, int]]
    """The hottest first: cycles, instructions, multiplies, first_cache_bytes, memory_reads, crowded_memory_reads."""

    @property
    def idle_share(self) -> float:
        """The share of all the cores' time that goes to the serial part, to waits and to repeated work."""
        return 1 - self.instructions["warm"] / (CORES * self.instructions["team"])

    def milliseconds(self, board: Board) -> float:
        """Return the time on all cores: that of the busiest one's instructions, and that of the traffic."""
        return board.milliseconds(self.cycles / CORES / (1 - self.idle_share), self.team_memory_bytes)

    def bound(self, board: Board) -> float:
        """Return the milliseconds of cores that share the work evenly, but share nothing in the cache."""
        return (self.cycles / CORES / board.gigahertz + self.crowded_memory_bytes / board.bandwidth) / 1e6


@cache
def _symbols(path: str) -> list[tuple[int, int, str]]:
    command = [pipelines.llvm("nm"), "--defined-only", "--demangle", "--print-size", "--numeric-sort", path]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    found = re.findall(r"^(\w+) (\w+) [tTW] ([^$].*)", listing, re.MULTILINE)
    return [(int(start, 16), int(size, 16), name) for start, size, name in found]


def namer(maps: str) -> Callable[[int], str]:
    """A function that names an address in a memory map: by its symbol, or in a stripped file by its page."""
    ranges: list[tuple[int, int, str, int]] = []
    bases: dict[str, int] = {}
    for start, stop, path in re.findall(r"^(\w+)-(\w+) .* (/.*)$", maps, re.MULTILINE):
        ranges.append((int(start, 16), int(stop, 16), path, bases.setdefault(path, int(start, 16))))

    @cache
    def name(address: int) -> str:
        for start, stop, path, base in ranges:
            if start <= address < stop:
                file, table, offset = Path(path).name.split(".")[0], _symbols(path), address - base
                index = bisect.bisect(table, offset, key=lambda symbol: symbol[0]) - 1
                if index >= 0 and offset < table[index][0] + table[index][1]:
                    return f"{file} {re.sub(r'^__pyx_f_7weebill_8_kernels_', '', table[index][2])[:80]}"
                return file if file.startswith(("python", "libc")) else f"{file} {offset & ~0xFFF:#x}"
        return "generated code"

    return name


def estimate(phases: dict[str, Phase], board: Board, name: Callable[[int], str]) -> Estimate:
    warm = phases["warm"]
    if len(warm.windows) < 2:
        raise SetupError("the run is too short to sample")
    listings = pipelines.disassemble([block.code for block in warm.blocks.values()], board.architecture.family)
    text = dict(zip(warm.blocks, listings, strict=True))
    functions: dict[str, Counter[str]] = defaultdict(Counter)
    for index, block in warm.blocks.items():
        functions[name(block.address)].update(
            instructions=block.runs * len(block.code),
            multiplies=block.runs * sum(bool(MULTIPLY.match(line)) for line in text[index]),
            first_cache_bytes=LINE * block.misses[0],
            memory_reads=LINE * block.misses[1],
            crowded_memory_reads=LINE * block.misses[3],
        )

    # The windows are sorted by their commonest block, and a few are taken at even steps. They give each function a
    # rate for its exact count. A function that no window met takes the mean rate.
    ordered = sorted(warm.windows, key=lambda window: warm.blocks[statistics.mode(window)].address)
    taken = min(WINDOWS, len(ordered))
    windows = [ordered[int((i + 0.5) * len(ordered) / taken)] for i in range(taken)]
    code = [[line for index in window for line in text[index]] for window in windows]
    rates = [total / len(lines) for total, lines in zip(pipelines.cycles(board.pipeline, code), code, strict=True)]
    seen: Counter[str] = Counter()
    spent: dict[str, float] = defaultdict(float)
    for window, rate in zip(windows, rates, strict=True):
        for block in map(warm.blocks.__getitem__, window):
            seen[name(block.address)] += len(block.code)
            spent[name(block.address)] += len(block.code) * rate
    mean = statistics.mean(rates)
    for function, own in functions.items():
        own["cycles"] = round(own["instructions"] * (spent[function] / seen[function] if seen[function] else mean))

    alone, crowded = warm.caches
    return Estimate(
        instructions={key: phase.instructions for key, phase in phases.items()},
        other_threads=warm.other_threads,
        cycles=sum(own["cycles"] for own in functions.values()),
        sampling_error=(statistics.mean((a - b) ** 2 for a, b in pairwise(rates)) / 2 / taken) ** 0.5 / mean,
        first_cache_bytes=LINE * alone[0],
        memory_bytes=LINE * sum(alone[-2:]),
        crowded_memory_bytes=LINE * sum(crowded[-2:]),
        team_memory_bytes=LINE * sum(phases["team"].caches[0][-2:]),
        functions=dict(sorted(functions.items(), key=lambda item: -item[1]["cycles"])[:60]),
    )
