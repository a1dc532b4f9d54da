"""Time Weebill beside ONNX Runtime and OpenVINO.

Each runtime has its own process. Their outputs are compared first; then they take turns, and a ratio is the median of
the rounds' ratios of Weebill's time to the faster peer's. Run nothing else meanwhile.

A decoder is timed token by token, through one conversation with its cache fed back, so that no length comes twice.
"""

import argparse
import json
import os
import pickle
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import numpy as np

import weebill
from weebill.cli import inputs

from ..models import catalog, decoding, exports
from ..models.catalog import Feed
from . import machine, workloads

PEERS = ("onnxruntime", "openvino")
PAUSE = 0.1  # ONNX Runtime's workers spin for 60 ms after a run.
SENTENCES = "piper_sentences"
NAMES = (*catalog.SHAPES, SENTENCES, *exports.EXPORTS, *workloads.NAMES)
MOST_TOKENS = 400  # of a conversation, after its prompt. Whisper has 448 positions.
PROMPT_TOKENS, WARM_TOKENS = 16, 4
Figures = dict[str, Any]
Request = tuple[Any, ...]
"""A method of `Contestant` that returns seconds, and its arguments."""


class Work(NamedTuple):
    name: str
    path: Path
    feed: Feed
    tolerance: float
    outputs: tuple[str, ...] = ()
    """The names of a decoder's."""
    feed_of: Callable[[int], Feed] | None = None
    """The feed of a length, where each call has a new one."""

    def varies(self) -> bool:
        return bool(self.outputs or self.feed_of) or self.name == SENTENCES


class Process:
    """A runtime that has loaded a model and run it. `first` is what `Contestant.start` returned."""

    def __init__(self, stack: ExitStack, runtime: str, work: Work, threads: int, static: bool) -> None:
        command = [sys.executable, "-m", "tools.speed.contestant"]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=catalog.ROOT))
        stack.callback(self.process.kill)
        self.first = self.ask("start", runtime, str(work.path), threads, work.feed, static)
        self.pause = PAUSE if threads > 1 else 0

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"its process ended with the status {self.process.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


@contextmanager
def started(work: Work, threads: int, options: argparse.Namespace) -> Iterator[tuple[dict[str, Process], Figures]]:
    """Yield the runtimes that can run the model, Weebill first, and why any other peer cannot."""
    with ExitStack() as stack:
        processes, failures = {}, {}
        for runtime in ("weebill", *options.peers):
            try:
                static = options.static and not work.varies()
                processes[runtime] = Process(stack, runtime, work, threads, static)
            except RuntimeError as error:
                if runtime == "weebill":
                    raise
                failures[runtime] = str(error)
            time.sleep(PAUSE)
        if len(processes) == 1:
            raise RuntimeError(f"no peer can run it: {failures}")
        yield processes, failures


def take_turns(processes: dict[str, Process], rounds: int, request_of: Callable[[int], Request]) -> Figures:
    """Return, for each runtime, the seconds of each call of each round. The order of the turns rotates."""
    names = list(processes)
    seconds: Figures = {name: [] for name in names}
    for index in range(rounds):
        request = request_of(index)
        for name in names[index % len(names) :] + names[: index % len(names)]:
            seconds[name].append(processes[name].ask(*request))
            time.sleep(processes[name].pause)
    return seconds


def difference(found: Any, expected: Any) -> float:
    """The largest, as a share of the largest value that is expected."""
    if found.shape != expected.shape:
        return np.inf
    gaps = np.where(found == expected, 0, np.abs(found.astype(np.float64) - expected))
    return float(gaps.max(initial=0) / (np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1))


def check_outputs(work: Work, processes: dict[str, Process]) -> dict[str, float]:
    """Return each runtime's distance from the first peer. A wrong answer from Weebill is not worth timing."""
    judge = list(processes)[1]
    outputs = {name: process.first["outputs"] for name, process in processes.items()}
    if work.name in workloads.RANKED:
        outputs = {name: list(map(workloads.in_order, arrays)) for name, arrays in outputs.items()}
    errors = {
        name: max(difference(*pair) for pair in zip(outputs[name], outputs[judge], strict=True))
        for name in processes
        if name != judge
    }
    if not errors["weebill"] <= work.tolerance:
        raise RuntimeError(f"Weebill's output differs from {judge}'s by {errors['weebill']:.2g} of its largest value")
    return errors


def turns_of(work: Work, processes: dict[str, Process], options: argparse.Namespace) -> Callable[[int], Request]:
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


def tokens(count: int, seed: int) -> list[int]:
    """Every runtime is fed the same, whatever it would have chosen."""
    return random.Random(seed).choices(range(3, 100), k=count)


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


def find_work(name: str, options: argparse.Namespace) -> Work:
    model = "piper" if name == SENTENCES else name
    tolerance = options.tolerance or catalog.TOLERANCES.get(model, 2e-3)
    if name in workloads.NAMES:
        return Work(name, *workloads.workload(name), tolerance)
    if model in catalog.SHAPES or model.startswith("minilm_O3"):
        path = exports.model_file(model) if model in exports.EXPORTS else catalog.fetch(model)
        shape = inputs.parse_shape(options.shape[-1].rpartition("=")[2]) if options.shape else None
        work = Work(name, path, catalog.feed("minilm" if model.startswith("minilm") else model, shape), tolerance)
    else:
        path = exports.model_file(name) if name in exports.EXPORTS else Path(name).resolve()
        name, loaded = name if name in exports.EXPORTS else path.stem, weebill.load(path)
        if decoding.is_decoder(info.name for info in loaded.inputs):
            return _decoder(name, path, loaded, tolerance, options)
        work = Work(name, path, inputs.make_feed(loaded.inputs, options), tolerance)
    if not options.lengths:
        return work
    if not model.startswith(("minilm", "piper")):
        raise RuntimeError("--lengths is for decoders, minilm and piper; `weebill bench` takes any range of sizes")
    return work._replace(feed_of=lambda length: catalog.feed(model, (1, length), length))


def _decoder(name: str, path: Path, model: weebill.Model, tolerance: float, options: argparse.Namespace) -> Work:
    infos = model.inputs

    def prompt(length: int) -> Feed:
        return decoding.first_feed(infos, tokens(length, 0), options.past)

    work = Work(name, path, prompt(PROMPT_TOKENS), tolerance)
    if options.lengths:
        return work._replace(feed_of=prompt)
    return work._replace(outputs=tuple(info.name for info in model.outputs))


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
