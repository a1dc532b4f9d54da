"""`weebill profile`, which times each step of a run."""

import argparse
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import type_name
from ..engine.executor import PLANNING, StepTime
from ..errors import printable, show_shape
from ..model import engine_of
from ..onnx.reader import read_node_metadata
from ..system.atomic import replacing
from . import common, inputs
from .series import Series

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    common.add_repeat_arguments(parser, 1)
    parser.add_argument("--top", type=common.count, metavar="N", help="list the N slowest steps, not all in order")
    parser.add_argument("--trace", metavar="FILE", help="write one run as a trace that Perfetto opens")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def _typical(runs: list[list[StepTime]]) -> tuple[list[StepTime], list[float]]:
    """Return the run of median length, and each step's median time. Runs that took another branch do not count."""
    run = sorted(runs, key=lambda steps: sum(step.seconds for step in steps))[len(runs) // 2]
    alike = [other for other in runs if [step.node for step in other] == [step.node for step in run]]
    return run, np.median([[step.seconds for step in other] for other in alike], 0).tolist()


def _figures(seconds: float, flops: float, total: float) -> Row:
    rate = flops / seconds / 1e9 if flops and seconds else None
    return {"ms": seconds * 1e3, "share": seconds / (total or 1), "gflops": rate}


def _modules(path: str) -> dict[str, str]:
    """Return the PyTorch module that each node of a dynamo export came from. Other files have none."""
    modules = {}
    for node, metadata in read_node_metadata(path).items():
        # This is a Python list of the modules from the outermost in, each by its full name, and then the operation.
        scopes = re.findall("'([^']*)'", metadata.get("pkg.torch.onnx.name_scopes", ""))
        if len(scopes) > 1 and scopes[-2]:
            modules[node] = scopes[-2]
    return modules


def _module_of(step: StepTime, modules: dict[str, str]) -> str:
    """A step that runs several nodes lists their names, and so it lists their modules."""
    return ", ".join(dict.fromkeys(modules[name] for name in step.node.split(", ") if name in modules))


def _trace(run: Sequence[StepTime], modules: dict[str, str]) -> bytes:
    """Return a run in Chrome's trace event format, whose times are in microseconds."""
    events = [
        {
            "name": printable(_module_of(step, modules) or step.node or step.op),
            "cat": printable(step.op),
            "ph": "X",
            "ts": (step.start - run[0].start) * 1e6,
            "dur": step.seconds * 1e6,
            "pid": 1,
            "tid": 1,
            "args": {"node": printable(step.node), "kernel": step.kernel, "flops": step.flops},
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
    inputs.check_outputs(options, [options.trace])
    model = common.load_model(options)
    engine_of(model).executor.plans.describes = True
    series = Series(model.inputs, options)
    feed = series.first
    with inputs.size_hint(model.inputs, feed, options):
        model.run(feed)
    engine = engine_of(model)
    whole = common.repeat(lambda: engine.profile(series.next(), True), options, min(series.new_sizes or 50, 50))
    planning = np.median([sum(step.seconds for step in run if step.kernel == PLANNING) for run in whole])
    runs = [[step for step in run if step.kernel != PLANNING] for run in whole]
    run, times = _typical(runs)
    total, modules = sum(times), _modules(options.model)
    steps: list[Row] = []
    groups: dict[str, list[tuple[float, float]]] = {}
    for step, seconds in zip(run, times, strict=True):
        names = {"node": step.node, "module": _module_of(step, modules), "operator": step.op, "kernel": step.kernel}
        dtype, shape = (type_name(step.result[0]), step.result[1]) if step.result else ("", ())
        steps.append(names | {"type": dtype, "shape": shape} | _figures(seconds, step.flops, total))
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
            file.write(_trace(whole[runs.index(run)], modules))
    if options.json:
        figures = {"total_ms": total * 1e3, "planning_ms": planning * 1e3, "runs": len(runs)}
        print(json.dumps(figures | {"steps": steps, "operators": operators}, indent=1))
        return
    columns = ["type", "shape", "operator", "kernel", *(["module"] if modules else []), "node"]
    _print([step | {"shape": show_shape(step["shape"])} for step in steps], *columns)
    _print(operators, "operator", "steps")
    on = f"{'the sizes that follow ' if series.new_sizes else ''}{common.show_feed(feed)}"
    print(f"{total * 1e3:.3f} ms in {len(run)} steps, and {planning * 1e3:.3f} ms of planning")
    print(f"medians of {len(runs)} runs on {on}")
