"""Times the array functions beside their peers on one thread, and prints our time over theirs.

The two take turns in one process, on the same arrays, and a ratio is the median of the rounds' ratios.
"""

import argparse
import re
from functools import partial
from itertools import groupby
from math import isnan, nan
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

import numpy as np

import weebill
from tools.speed.array_cases import CASES, Call, Case, Work
from tools.speed.machine import copy_speed, cpu_name


def seconds(call: Call, budget: float) -> float:
    """The median time of the calls that fit the budget, after one that warms the caches."""
    start = perf_counter()
    call()
    marks = [perf_counter()]
    if marks[0] - start > 10 * budget:
        return marks[0] - start
    while len(marks) < 3 or marks[-1] < marks[0] + budget:
        call()
        marks.append(perf_counter())
    return float(np.median(np.diff(marks)))


def arrays(result: Any) -> list[np.ndarray]:
    return [np.asarray(part).copy() for part in (result if isinstance(result, tuple) else [result])]


def contest(case: Case, work: Work, scaling: bool, rounds: int, budget: float) -> tuple[float, float, float]:
    """Our seconds, the other's, and the ratio. With `scaling`, we have two threads, and the other is us on one."""
    ours = partial(work.ours, threads=2 if scaling else 1)
    if not (scaling or case.against):
        return median(seconds(ours, budget) for _ in range(rounds)), nan, nan
    other = partial(work.ours, threads=1) if scaling else work.peer()
    if work.comparable:
        for got, want in zip(arrays(ours()), arrays(other()), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)
    pairs = [(seconds(ours, budget), seconds(other, budget)) for _ in range(rounds)]
    return median(a for a, _ in pairs), median(b for _, b in pairs), median(a / b for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare --arrays", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose names match this expression")
    parser.add_argument("--scaling", action="store_true", help="time two threads against one, and no peer")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--milliseconds", type=float, default=10, help="the length of a turn (default: 10)")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search(options.pattern, case.name)]
    if not cases or options.rounds < 1:
        parser.error("there must be at least one round" if cases else "no case matches")
    print(f"{cpu_name()}, {weebill.info()['isa']}; memcpy reads and writes {2 * copy_speed():.1f} GB/s")
    print(f"{'case':<46}{'us':>9}{'GB/s':>7}{'other, us':>11}{'ratio':>8}")
    for group, members in groupby(cases, lambda case: case.group):
        ratios = []
        for case in members:
            work = case.prepare()
            try:
                ours, other, ratio = contest(case, work, options.scaling, options.rounds, options.milliseconds / 1e3)
            except ImportError as error:
                print(f"{group}: {error.name} is not installed")
                break
            against = "" if isnan(ratio) else f"{other * 1e6:11.1f}{ratio:8.3f}"
            print(f"{case.name:<46}{ours * 1e6:9.1f}{work.nbytes / ours / 1e9:7.1f}{against}", flush=True)
            ratios += [] if isnan(ratio) else [ratio]
        if len(ratios) > 2:
            print(f"{group}: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
