"""Checks that memory stays level: over many runs with changing shapes, and over many loads.

Usage: tools/soak [MODEL] [--runs 100000] [--loads 500]. The model takes one image with a free height and width.
"""

import argparse
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

import weebill

from ..models.catalog import DETECTOR

SAMPLES = 200
WARM_SHARE = 0.4
"""The part of a soak in which the cache and the allocator may still be filling."""


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def watch(step: Callable[[], None], count: int) -> tuple[float, float]:
    """The resident bytes early and late in the warm part of `count` steps."""
    samples = []
    for index in range(count):
        step()
        if index >= WARM_SHARE * count and index % max(1, count // SAMPLES) == 0:
            samples.append(resident_bytes())
    third = max(1, len(samples) // 3)
    return median(samples[:third]), median(samples[-third:])


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__.partition("\n")[0])
    parser.add_argument("model", nargs="?", default=DETECTOR, help="by default the demo's detector")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--loads", type=int, default=500)
    parser.add_argument("--side", type=int, default=160, help="the largest side of an image; all are multiples of 32")
    parser.add_argument("--cache-bytes", type=int, default=200_000, help="small, so that plans keep being evicted")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tolerance", type=float, default=1.0, help="the growth that fails, in MB")
    options = parser.parse_args(arguments)

    rng = np.random.default_rng(0)
    pixels = rng.standard_normal(3 * options.side**2, np.float32)

    def load() -> weebill.Model:
        return weebill.load(options.model, threads=options.threads, cache_bytes=options.cache_bytes)

    def run(model: weebill.Model) -> None:
        height, width = 32 * rng.integers(1, options.side // 32 + 1, 2)
        model.run({model.inputs[0].name: pixels[: 3 * height * width].reshape(1, 3, height, width)})

    def reload() -> None:
        run(load())
        gc.collect()

    model, level = load(), True
    for what, count, step in ("runs", options.runs, lambda: run(model)), ("loads", options.loads, reload):
        if count:
            early, late = watch(step, count)
            level &= late - early < 1e6 * options.tolerance
            print(f"{count:,} {what}: {early / 1e6:.2f} MB early, {late / 1e6:.2f} MB late")
    print(model.stats())
    print("level" if level else "GROWING")
    return 0 if level else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
