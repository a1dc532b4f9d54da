"""Times the wide suite beside ONNX Runtime, on one thread, with each runtime in a process of its own.

A ratio is the median, over rounds in which the two take turns, of Weebill's CPU time over ONNX Runtime's. The exit
status is 1 if Weebill refuses a case or disagrees on one.
"""

import argparse
import json
import os
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..speed.turns import Process
from .agreement import difference
from .contestant import INTERFACES
from .folder import paths
from .usage import read

ROUND_SECONDS = 0.008
Row = dict[str, Any]


def race(ours: Process, theirs: Process, count: int, quick: bool) -> list[tuple[float, float]]:
    """The seconds of a call in each runtime, round by round. With a `count` of 0, a round takes `ROUND_SECONDS`."""
    slowest = max(process.ask("time", count or (1 if quick else 2)) for process in (ours, theirs))
    count = count or max(1, int(ROUND_SECONDS / (3 if quick else 1) / slowest))
    rounds = []
    for turn in range(3 if quick else 5 if slowest * count > 0.04 else 9):
        seconds = {process: process.ask("time", count) for process in ((theirs, ours) if turn % 2 else (ours, theirs))}
        rounds.append((seconds[ours], seconds[theirs]))
    return rounds


def measure(ours: Process, theirs: Process, path: Path, interface: str, quick: bool) -> Row:
    row, (_, use) = {"name": path.stem}, read(path)
    interface = "binding" if use.bind else interface
    if interface in ("out", "binding") and (use.state or not use.has_steady_shapes):
        return row | {"skipped": "its inputs change from call to call, so they cannot be bound once"}
    try:
        expected = theirs.ask("start", interface, path)
    except RuntimeError as error:
        return row | {"skipped": f"ONNX Runtime: {error}"}
    try:
        found = ours.ask("start", interface, path)
        rounds = race(ours, theirs, use.decode, quick)
    except RuntimeError as error:
        return row | {"failed": str(error)}
    if not (apart := difference(found["outputs"], expected["outputs"])) <= use.tolerance:
        return row | {"failed": f"it differs by {apart:.2g}, where {use.tolerance:.2g} is allowed"}
    return row | {
        "weebill": statistics.median(a for a, _ in rounds),
        "onnxruntime": statistics.median(b for _, b in rounds),
        "ratio": statistics.median(a / b for a, b in rounds),
        "first": found["first"] / expected["first"],
    }


def line(row: Row) -> str:
    if "ratio" not in row:
        fate = "skipped" if "skipped" in row else "failed"
        return f"{row['name']:34}{fate}: {row[fate]}"
    times = f"{row['weebill'] * 1e3:10.4f} ms{row['onnxruntime'] * 1e3:10.4f} ms"
    return f"{row['name']:34}{times}{row['ratio']:8.2f}{row['first']:12.2f}"


def summary(kind: str, rows: list[Row]) -> str:
    ratios = [row["ratio"] for row in rows]
    worst = sorted(rows, key=lambda row: -row["ratio"])[:8]
    return (
        f"{len(rows)} {kind}: geometric mean {statistics.geometric_mean(ratios):.2f}; "
        f"{sum(ratio > 1 for ratio in ratios)} over 1, {sum(ratio > 1.25 for ratio in ratios)} over 1.25; "
        "worst: " + ", ".join(f"{row['name']} {row['ratio']:.2f}" for row in worst)
    )


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tools/compare --wide", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help='with wildcards: "op_*" are operators, "m_*" models')
    parser.add_argument("--interface", choices=INTERFACES, default="run", help="by which Weebill is called")
    parser.add_argument("--quick", action="store_true", help="take three short rounds, for a first look")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args(arguments)
    if not (chosen := paths(options.names)):
        parser.error(f"no case is called {' or '.join(options.names)}")
    print(f"{'case':34}{'Weebill':>13}{'ONNX Runtime':>13}{'ratio':>8}{'first run':>12}")
    # After a product, as in constant folding, the idle threads of NumPy's BLAS would spin and count as CPU time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    rows = []
    with ExitStack() as stack:
        ours, theirs = (Process(stack, "tools.wide.contestant", runtime) for runtime in ("weebill", "onnxruntime"))
        for path in chosen:
            rows.append(measure(ours, theirs, path, options.interface, options.quick))
            print(line(rows[-1]), flush=True)
            for process in ours, theirs:
                process.ask("end")
    for kind, prefix in ("models", "m_"), ("operators", "op_"):
        if timed := [row for row in rows if "ratio" in row and row["name"].startswith(prefix)]:
            print(summary(kind, timed))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return any("failed" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
