"""Time Weebill beside ONNX Runtime and OpenVINO.

Each runtime has its own process. Their outputs are compared first; then they take turns, and a ratio is the median of
the rounds' ratios of Weebill's time to the faster peer's. Run nothing else meanwhile.

A decoder is timed token by token, through one conversation with its cache fed back, so that no length comes twice.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import weebill
from weebill.cli import inputs
from weebill.files.samples import write_arrays

from ..models import catalog
from . import machine, workloads
from .turns import Figures, Request, Runtime, started, take_turns
from .work import NAMES, PROMPT_TOKENS, SENTENCES, Work, find_work, tokens

PEERS = ("onnxruntime", "openvino")
MOST_TOKENS = 400  # of a conversation, after its prompt. Whisper has 448 positions.
WARM_TOKENS = 4


def difference(found: Any, expected: Any) -> float:
    """The largest, as a share of the largest value that is expected."""
    if found.shape != expected.shape:
        return np.inf
    gaps = np.where(found == expected, 0, np.abs(found.astype(np.float64) - expected))
    return float(gaps.max(initial=0) / (np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1))


def differs_by_ties(work: Work) -> bool:
    """Return whether `weebill check` shows that only ties set the outputs apart from ONNX Runtime's.

    In a deep model that rounds its activations to 8 bits, one value that rounds the other way changes all that follows.
    """
    with TemporaryDirectory() as folder:
        write_arrays(feed := Path(folder, "feed.npz"), work.feed)
        command = [sys.executable, "-m", "weebill", "check", str(work.path), "--input", str(feed)]
        done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode == 0 and "apart from" in done.stdout


def check_outputs(work: Work, processes: dict[str, Runtime]) -> dict[str, float]:
    """Return each runtime's distance from the first peer. A wrong answer from Weebill is not worth timing."""
    judge = list(processes)[1]
    outputs = {name: process.first["outputs"] for name, process in processes.items()}
    order = workloads.in_order if work.name in workloads.RANKED else np.asarray

    def distance(name: str) -> float:
        return max(difference(*map(order, pair)) for pair in zip(outputs[name], outputs[judge], strict=True))

    if judge == "onnxruntime" and distance("weebill") > work.tolerance:
        outputs[judge] = processes[judge].ask("exact_outputs")
    errors = {name: distance(name) for name in processes if name != judge}
    if not (errors["weebill"] <= work.tolerance or (judge == "onnxruntime" and differs_by_ties(work))):
        raise RuntimeError(f"Weebill's output differs from {judge}'s by {errors['weebill']:.2g} of its largest value")
    return errors


def turns_of(work: Work, processes: dict[str, Runtime], options: argparse.Namespace) -> Callable[[int], Request]:
    """Warm the runtimes up, and return what each is asked to do in a round."""
    if work.feed_of:
        lengths = list(options.lengths)
        warm = [work.feed_of(lengths[-1] + more) for more in (1, 2, 3)]
        return lambda index: (
            "time_afresh",
            warm,
            list(map(work.feed_of, random.Random(index).sample(lengths, len(lengths)))),
        )
    first = ("decode", work.outputs, tokens(WARM_TOKENS, 0)) if work.outputs else ("time", [work.feed] * 2)
    call = median(min(process.ask(*first)) for process in processes.values())
    calls = min(max(round(options.seconds / call), 3), 2000)
    if work.outputs:
        return lambda index: ("decode", work.outputs, tokens(min(calls, MOST_TOKENS // options.rounds or 1), index))
    if work.name != SENTENCES:
        return lambda index: ("time", [work.feed] * calls)

    def sentences(index: int) -> Request:
        seeds = range(1 + index * calls, 1 + (index + 1) * calls)
        return "time", [catalog.feed("piper", (1, 61 + 2 * (seed * 17 % 41)), seed) for seed in seeds]

    return sentences


def speed(work: Work, threads: int, options: argparse.Namespace) -> Figures:
    with started(work, threads, options) as (processes, failures):
        errors = check_outputs(work, processes)
        turns = take_turns(processes, options.rounds, turns_of(work, processes, options))
        average = mean if work.varies() and not work.outputs else median
        rounds = {name: list(map(average, seconds)) for name, seconds in turns.items()}
        flops = None if work.varies() else processes["weebill"].ask("flops", work.feed)
    ms = {name: median(seconds) * 1e3 for name, seconds in rounds.items()}
    peer = min(list(ms)[1:], key=ms.__getitem__)
    ratios = [ours / theirs for ours, theirs in zip(rounds["weebill"], rounds[peer], strict=True)]
    return {
        "threads": threads,
        "ms": ms,
        "faster_peer": peer,
        "ratio": median(ratios),
        "ratio_range": [min(ratios), max(ratios)],
        "gflops": flops and flops / ms["weebill"] / 1e6,
        "fma_peak_gflops": machine.fma_peak(options.isa, threads),
        "errors": errors,
        "failures": failures,
        "versions": {name: process.first["version"] for name, process in processes.items()},
    }


def footprint(work: Work, options: argparse.Namespace) -> Figures:
    """Cold start and memory on two threads: medians over fresh processes."""
    firsts: dict[str, list[Figures]] = {}
    for _ in range(min(options.rounds, 3)):
        with started(work, 2, options) as (processes, _):
            for name, process in processes.items():
                firsts.setdefault(name, []).append(process.first)
    return {
        "cold_start_ms": {name: median(run["cold"] for run in runs) * 1e3 for name, runs in firsts.items()},
        "memory_mb": {
            name: median(run["memory"] for run in runs) / 1e6 for name, runs in firsts.items() if runs[0]["memory"]
        },
    }


def new_sizes(work: Work, threads: int, options: argparse.Namespace) -> dict[str, float]:
    """The first run at a new picture size over a warm run: the median over sizes of 160 to 960 a side."""
    ((name, x),) = work.feed.items()
    sides = range(160, 961, 32)
    sizes = random.Random(0).sample([(h, w) for h in sides for w in sides if (h, w) != x.shape[2:]], options.new_sizes)

    def request_of(index: int) -> Request:
        # A run at the old size comes first, so that waking up from the pause is not counted as the new size's cost.
        return "time", [work.feed] + [{name: catalog.feed("det4", (*x.shape[:2], *sizes[index]))["x"]}] * 4

    with started(work, threads, options) as (processes, _):
        turns = take_turns(processes, len(sizes), request_of)
    return {runtime: median(first / median(warm) for _, first, *warm in rounds) for runtime, rounds in turns.items()}


def _each(figures: dict[str, float], unit: str = "") -> str:
    return ", ".join(f"{name} {value:.4g}{unit}" for name, value in figures.items())


def measure(work: Work, options: argparse.Namespace, say: Callable[[str], None]) -> Figures:
    result: Figures = {"model": work.name, "shapes": {name: x.shape for name, x in work.feed.items()}, "speed": []}
    shown = ", ".join("x".join(map(str, x.shape)) or "scalar" for x in work.feed.values())
    if work.outputs:
        shown = f"a token, after the first {options.past + PROMPT_TOKENS}"
    elif work.feed_of:
        shown = f"each length from {options.lengths[0]} to {options.lengths[-1]}, once"
    say(f"{work.name} ({shown})")
    for threads in options.threads:
        result["speed"].append(row := speed(work, threads, options))
        low, high = row["ratio_range"]
        label = f"  {threads} thread{'s' * (threads > 1)}:"
        say(f"{label} {row['ratio']:.2f} of {row['faster_peer']} ({low:.2f} to {high:.2f}); {_each(row['ms'], ' ms')}")
        rate = f"{row['gflops']:.0f} GFLOP/s at an FMA peak of {row['fma_peak_gflops']:.0f}; " if row["gflops"] else ""
        say(f"    {rate}outputs differ by: " + ", ".join(f"{name} {e:.1e}" for name, e in row["errors"].items()))
        for peer, why in row["failures"].items():
            say(f"    {peer} cannot run it: {why}")
        if options.new_sizes:
            row["new_size_ratio"] = new_sizes(work, threads, options)
            say(f"    first run at a new size, over a warm run: {_each(row['new_size_ratio'])}")
    if options.footprint and work.name != SENTENCES:
        result |= footprint(work, options)
        say(f"  cold start: {_each(result['cold_start_ms'], ' ms')}\n  memory: {_each(result['memory_mb'], ' MB')}")
    return result


def _lengths(text: str) -> range:
    first, last = map(int, text.split(":"))
    if not 2 <= first <= last:
        raise ValueError
    return range(first, last + 1)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/compare", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=f"an ONNX file, or one of: {', '.join(NAMES)}")
    add("--threads", type=lambda text: [int(n) for n in text.split(",")], default=[1, 2], help="default: 1,2")
    add("--peers", type=lambda text: text.split(","), default=PEERS, help=f"default: {','.join(PEERS)}")
    add("--rounds", type=int, default=9, help="default: 9")
    add("--seconds", type=float, default=0.3, help="the length of a turn (default: 0.3)")
    add("--no-footprint", dest="footprint", action="store_false", help="leave out cold start and memory")
    add("--quick", action="store_true", help="for tuning: 3 short rounds, and no footprint")
    add("--avx2", action="store_true", help="hold Weebill and OpenVINO to AVX2; ONNX Runtime cannot be, so it is out")
    add("--static", action="store_true", help="compile OpenVINO's model for the one input shape")
    add("--new-sizes", type=int, nargs="?", const=60, metavar="N", help="also time first runs at N (60) picture sizes")
    add("--lengths", type=_lengths, metavar="A:B", help="time a prompt, an encoder or a voice once at each length")
    add("--past", type=int, default=0, metavar="N", help="start a decoder with a made-up cache of N tokens")
    add("--tolerance", type=float, help="for outputs, as a share of the largest value (default: 2e-3)")
    add("--json", nargs="?", const="-", metavar="FILE", help="write the figures as JSON, by default to standard output")
    inputs.add_arguments(parser, shapes=True)
    options = parser.parse_args()
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"--peers takes {' and '.join(PEERS)}, not {unknown.pop()}")
    if options.quick:
        options.rounds, options.seconds, options.footprint = 3, 0.1, False
    if options.avx2:
        os.environ |= {"WEEBILL_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
        options.peers = ["openvino"]
    options.isa = "avx2" if options.avx2 else weebill.info()["isa"]
    options.peers = [peer for peer in options.peers if find_spec(peer)]
    if not options.peers:
        parser.error("no peer is installed; `weebill bench` times Weebill alone")
    return options


def main() -> int:
    options = parse()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Cold start is taken with bytecode, as users have it.

    def say(text: str) -> None:
        print(text, file=sys.stderr if options.json == "-" else sys.stdout, flush=True)

    report: Figures = {"cpu": machine.cpu_name(), "isa": options.isa, "memcpy_gb_s": machine.copy_speed(), "models": []}
    say(f"{report['cpu']}, {options.isa}, memcpy {report['memcpy_gb_s']:.1f} GB/s, {options.rounds} rounds")
    for name in options.models:
        try:
            report["models"].append(measure(find_work(name, options), options, say))
        except (RuntimeError, weebill.WeebillError, catalog.UnavailableError) as error:
            print(f"{name}: {error}", file=sys.stderr)
    if options.json == "-":
        print(json.dumps(report, indent=1))
    elif options.json:
        Path(options.json).write_text(json.dumps(report, indent=1) + "\n")
    return len(report["models"]) != len(options.models)


if __name__ == "__main__":
    sys.exit(main())
