"""`weebill profile`."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import printable
from ..files.atomic import replacing
from . import common, inputs

if TYPE_CHECKING:
    from ..engine.executor import StepTime

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    common.add_repeat_arguments(parser, 1)
    parser.add_argument("--top", type=common.count, metavar="N", help="list the N slowest steps, not all in order")
    parser.add_argument("--trace", metavar="FILE", help="write one run as a trace that Perfetto opens")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def _typical(runs: list[list["StepTime"]]) -> tuple[list["StepTime"], list[float]]:
    """The run of median length, and each of its steps' median time. Runs that took another branch do not count."""
    run = sorted(runs, key=lambda steps: sum(step.seconds for step in steps))[len(runs) // 2]
    alike = [other for other in runs if [step.node for step in other] == [step.node for step in run]]
    return run, np.median([[step.seconds for step in other] for other in alike], 0).tolist()


def _figures(seconds: float, flops: float, total: float) -> Row:
    rate = flops / seconds / 1e9 if flops and seconds else None
    return {"ms": seconds * 1e3, "share": seconds / (total or 1), "gflops": rate}


def _trace(run: Sequence["StepTime"]) -> bytes:
    """Chrome's trace event format, in microseconds."""
    events = [
        {
            "name": printable(step.node or step.op),
            "cat": printable(step.op),
            "ph": "X",
            "ts": (step.start - run[0].start) * 1e6,
            "dur": step.seconds * 1e6,
            "pid": 1,
            "tid": 1,
            "args": {"kernel": step.kernel, "flops": step.flops},
        }
        for step in run
    ]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()


def _print(rows: list[Row], *columns: str) -> None:
    cells = [
        [f"{row['ms']:.3f}", f"{row['share']:.1%}", f"{row['gflops']:.1f}" if row["gflops"] else ""]
        + [row[column] for column in columns]
        for row in rows
    ]
    common.print_table([("ms", "share", "GFLOP/s", *columns), *cells], ">>>" + "<" * len(columns))
    print()


def main(options: argparse.Namespace) -> None:
    model = common.load_model(options)
    feed = inputs.make_feed(model.inputs, options)
    with inputs.size_hint(model.inputs, feed, options):
        model.run(feed)
    runs = common.repeat(lambda: model._profile(feed), options, 50)
    run, times = _typical(runs)
    total = sum(times)
    steps: list[Row] = []
    groups: dict[str, list[tuple[float, float]]] = {}
    for step, seconds in zip(run, times, strict=True):
        names = {"node": step.node, "operator": step.op, "kernel": step.kernel}
        steps.append(names | _figures(seconds, step.flops, total))
        groups.setdefault(step.op, []).append((seconds, step.flops))
    operators: list[Row] = [
        {"operator": op, "steps": len(group)} | _figures(sum(s for s, _ in group), sum(f for _, f in group), total)
        for op, group in groups.items()
    ]
    operators.sort(key=lambda row: -row["ms"])
    if options.top:
        steps = sorted(steps, key=lambda row: -row["ms"])[: options.top]
    if options.trace:
        with replacing(options.trace) as file:
            file.write(_trace(run))
    if options.json:
        print(
            json.dumps({"total_ms": total * 1e3, "runs": len(runs), "steps": steps, "operators": operators}, indent=1)
        )
        return
    _print(steps, "operator", "kernel", "node")
    _print(operators, "operator", "steps")
    print(f"{total * 1e3:.3f} ms in {len(run)} steps; medians of {len(runs)} runs on {common.show_feed(feed)}")
