"""`weebill bench` measures a model's cold start, time and memory."""

import argparse
import json
import os
import pickle
import subprocess
import sys
from time import perf_counter

import numpy as np

from .. import info
from ..errors import WeebillError
from ..graph import Array
from ..model import engine_of
from . import common, inputs
from .series import Series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    common.add_repeat_arguments(parser, 2)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def _cold_start(options: argparse.Namespace, feed: dict[str, Array]) -> dict[str, float]:
    """Measure in a new process, because an import can be timed only once."""
    # -P keeps this folder, which has modules named like the standard library's, off the path.
    command = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "cold_start.py")]
    request = pickle.dumps((options.model, common.load_settings(options), feed), 5)
    done = subprocess.run(command, input=request, capture_output=True)
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise WeebillError(f"the process that measures the cold start ended with the status {done.returncode}: {last}")
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return figures


def main(options: argparse.Namespace) -> None:
    model = common.load_model(options)
    series, executor = Series(model.inputs, options), engine_of(model).executor
    feed = series.first

    def timed() -> tuple[float, float]:
        feed, planned = series.next(), executor.planning_seconds
        start = perf_counter()
        model.run(feed)
        return (perf_counter() - start) * 1e3, (executor.planning_seconds - planned) * 1e3

    with inputs.size_hint(model.inputs, feed, options):
        model.run(feed)
    times, planning = np.array(common.repeat(timed, options, min(series.new_sizes or 100_000, 100_000))).T
    arena = model.stats().arena_bytes
    model.trim()  # A small board may not hold two arenas.
    facts = info()
    figures = {
        "model": options.model,
        "shapes": {name: getattr(x, "shape", None) for name, x in feed.items()},
        "isa": facts["isa"],
        "threads": options.threads or facts["threads"],
        **_cold_start(options, feed),
        "runs": len(times),
        "min_ms": float(times.min()),
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.percentile(times, 99)),
        "planning_ms": float(np.median(planning)),
        "kernels_ms": float(np.median(times - planning)),
        "planned_runs": int(np.count_nonzero(planning)),
        "arena_mb": arena / 1e6,
    }
    if options.json:
        print(json.dumps(figures, indent=1))
        return
    lines = {
        "threads": "{threads} ({isa})",
        "cold start": "{cold_start_ms:.1f} ms (import {import_ms:.1f}, load {load_ms:.1f}, run {first_run_ms:.1f})",
        "median": "{median_ms:.4g} ms over {runs} runs",
        "p99": "{p99_ms:.4g} ms",
        "planning": "{planning_ms:.3g} ms of a median run; {planned_runs} of {runs} runs made a plan",
        "kernels": "{kernels_ms:.4g} ms, with the rest of the call",
        "memory": "{memory_mb:.1f} MB at its peak, above Python, NumPy and the inputs (arena {arena_mb:.1f})",
    }
    rows = [(label, line.format(**figures)) for label, line in lines.items()]
    common.print_table([("first inputs" if series.new_sizes else "inputs", common.show_feed(feed)), *rows], "<<")
