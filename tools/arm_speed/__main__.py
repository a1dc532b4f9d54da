"""Estimates a model's time on a small ARM board, in Weebill and in its peers.

Each runtime's ARM build runs under QEMU, on one thread and then on four. Instructions are counted, cycles are estimated
from a model of the core's pipeline, and the caches are simulated. A run takes 20 to 120 seconds, and is not repeated
until its runtime changes.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import weebill
from weebill.cli import inputs, random_inputs

from ..cross.builds import Architecture, Build, SetupError
from ..models import catalog, exports
from . import counting, peers
from .boards import BOARDS, PUBLISHED, Board
from .estimate import Estimate, estimate, namer

TITLES = {"weebill": "Weebill", "onnxruntime": "ONNX Runtime", "xnnpack": "XNNPACK", "ncnn": "ncnn"}
METHOD = ["count.c", "counting.py", "estimate.py", "guest.py", "litert.py", "pipelines.py"]
"""The files that a kept result depends on."""


class Work(NamedTuple):
    model: Path
    feed: catalog.Feed
    precision: str


class Result(NamedTuple):
    estimate: Estimate
    output: NDArray[Any]


@cache
def site_of(runtime: str, architecture: Architecture) -> Path:
    """Return a folder from which the emulated Python can import a runtime. Weebill is built for it."""
    if runtime != "weebill":
        return peers.site(runtime, architecture.machine)
    return Build(f"{architecture.name}-symbols", architecture, options=("-Dsymbols=true",)).unpack()


def digest(runtime: str, site: Path, board: Board, work: Work) -> str:
    """Return a hash of all that decides a result."""
    found = hashlib.sha256(repr((peers.WHEELS.get(runtime), board._replace(bandwidth=0), work.precision)).encode())
    code = sorted([*site.rglob("*.py"), *site.rglob("*.so")]) if runtime == "weebill" else []
    for path in (work.model, *[counting.HERE / name for name in METHOD], *code):
        found.update(path.read_bytes())
    for name, array in work.feed.items():
        found.update(repr((name, array.shape)).encode() + array.tobytes())
    return found.hexdigest()[:24]


def measure(runtime: str, board: Board, work: Work) -> Result:
    site = site_of(runtime, board.architecture)
    kept = peers.KEPT / "results" / f"{runtime}-{digest(runtime, site, board, work)}.npz"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model = work.model if runtime == "weebill" else peers.convert(runtime, work.model, work.feed, folder)
            np.savez(folder / "feed.npz", **work.feed)
            phases = counting.count(board, site, [runtime, work.precision, model, folder / "feed.npz"], folder)
            found = estimate(phases, board, namer((folder / "maps").read_text()))
            np.savez(folder / "result.npz", estimate=json.dumps(found), output=np.load(folder / "output.npy"))
            catalog._store(kept, (folder / "result.npz").read_bytes())
    with np.load(kept) as file:
        return Result(Estimate(*json.loads(file["estimate"].item())), file["output"])


def difference(ours: NDArray[Any], theirs: NDArray[Any]) -> str:
    """Return the largest difference, as a share of the largest value."""
    if ours.size != theirs.size:
        return "another shape"
    gaps = np.abs(ours.ravel().astype(float) - theirs.ravel())
    return f"{gaps.max(initial=0) / (np.abs(theirs).max(initial=0) or 1):.0e}"


def comparison(results: dict[str, Result], board: Board) -> list[str]:
    """Return a table with a column for each runtime."""
    ours, columns = results["weebill"], []
    for runtime, (found, output) in results.items():
        cold = sum(found.instructions[phase] for phase in ("import", "load", "first"))
        column = {
            "": TITLES[runtime],
            "ms on all cores, estimated": f"{found.milliseconds(board):.1f}",
            "  ours over this": f"{ours.estimate.milliseconds(board) / found.milliseconds(board):.2f}",
            "  MB of memory traffic": f"{found.team_memory_bytes / 1e6:.1f}",
            "  serial, waiting or repeated": f"{found.idle_share:.0%}",
            "ms of cycles / 4 and a quarter's traffic": f"{found.bound(board):.1f}",
            "  ours over that": f"{ours.estimate.bound(board) / found.bound(board):.2f}",
            "  MB with a quarter of the shared cache": f"{found.crowded_memory_bytes / 1e6:.1f}",
            "M cycles on one core, estimated": f"{found.cycles / 1e6:.2f} ± {found.sampling_error:.0%}",
            "  M instructions": f"{found.instructions['warm'] / 1e6:.1f}",
            "  MB into L1": f"{found.first_cache_bytes / 1e6:.1f}",
            "  MB with the whole cache": f"{found.memory_bytes / 1e6:.1f}",
            "M instructions to start": f"{cold / 1e6:.1f}",
            "outputs differ by": difference(ours.output, output),
        }
        columns.append(column)
    return table([[head, *[column[head] for column in columns]] for head in columns[0]])


def hottest(found: Estimate, most: int) -> list[str]:
    heads = ["share", "M cycles, estimated", "M instructions", "multiplies", "MB into L1", "MB read from memory"]
    rows = [[*heads, "with a quarter", "function"]]
    for function, own in list(found.functions.items())[:most]:
        row = [f"{own['cycles'] / found.cycles:.0%}", *[f"{own[key] / 1e6:.2f}" for key in ("cycles", "instructions")]]
        row.append(f"{own['multiplies'] / own['instructions']:.0%}")
        row += [f"{own[key] / 1e6:.1f}" for key in ("first_cache_bytes", "memory_reads", "crowded_memory_reads")]
        rows.append([*row, function])
    return table(rows)


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def report(name: str, work: Work, options: argparse.Namespace) -> dict[str, Any]:
    """Print the comparison on a board, and return its figures."""
    board = BOARDS[name]
    print(f"\n{options.model} on a {board.title}, {work.precision}\n", flush=True)
    results = {"weebill": measure("weebill", board, work)}
    for peer in options.peers:
        # Only ncnn has a choice of precision.
        own = work if peer == "ncnn" else work._replace(precision="float32")
        try:
            results[peer] = measure(peer, board, own)
        except (peers.UnsuitableError, SetupError) as error:
            print(f"{TITLES[peer]} is left out: {error}")
    print(*comparison(results, board), sep="\n")
    for runtime, (found, _) in results.items():
        if found.other_threads:
            print(f"{TITLES[runtime]} ran {found.other_threads} instructions on other threads, which are left out.")
        if options.top and (runtime == "weebill" or options.all_functions):
            print(f"\nThe hottest functions of {TITLES[runtime]}\n", *hottest(found, options.top), sep="\n")
    errors = [f"{case.error:+.0%}" for case in PUBLISHED if case.board == name and case.error is not None]
    check = f"Against published times, they err by {', '.join(errors)}" if errors else "None has been checked"
    print(f"\nThese are estimates. {check} on this board. Take a difference under 10% for a tie.")
    return {
        "model": Path(options.model).stem,
        "shape": next(iter(work.feed.values())).shape,
        "board": board.title,
        "precision": work.precision,
        "cycles": {runtime: round(found.cycles / 1e6, 2) for runtime, (found, _) in results.items()},
        "milliseconds": {runtime: round(found.milliseconds(board), 2) for runtime, (found, _) in results.items()},
    }


def calibration(boards: list[str]) -> list[str]:
    """Return a table of the peers' estimates beside the times that they publish."""
    rows = [["runtime", "model", "board", "published, ms", "estimated, ms", "error"]]
    for case in [case for case in PUBLISHED if case.board in boards]:
        board = BOARDS[case.board]
        found = measure(case.runtime, board, Work(*named_model(case.model), case.precision)).estimate.milliseconds(
            board
        )
        figures = f"{case.milliseconds}", f"{found:.1f}", f"{found / case.milliseconds - 1:+.0%}"
        rows.append([TITLES[case.runtime], f"{case.model}, {case.precision}", board.title, *figures])
    return table(rows)


def named_model(name: str, shape: tuple[int, ...] | None = None) -> tuple[Path, catalog.Feed]:
    """Return a test model, or else the file of that name, and its usual feed if it has one."""
    if name in catalog.SHAPES:
        return catalog.fetch(name), catalog.feed(name, shape)
    if name in exports.VISION:
        path = exports.model_file(name)
        (x,) = weebill.load(path).inputs
        return path, {x.name: np.random.default_rng(0).random(shape or x.shape, np.float32)}
    return Path(name).resolve(), {}


def choose_work(options: argparse.Namespace) -> Work:
    path, feed = named_model(options.model, random_inputs.parse_shape(options.shape[-1]) if options.shape else None)
    if options.feed:
        feed = dict(np.load(options.feed))
    elif options.input or not feed:
        feed = random_inputs.make_feed(weebill.load(path).inputs, options)
    return Work(path, feed, options.precision)


def main() -> int:
    parser = argparse.ArgumentParser("tools/arm-speed", description=__doc__)
    add = parser.add_argument
    names = ", ".join([*catalog.SHAPES, *exports.VISION])
    add("model", metavar="MODEL", nargs="?", help=f"an ONNX file, or one of: {names}")
    add("--calibrate", action="store_true", help="set the peers' estimates beside their published times")
    add("--on", nargs="+", choices=BOARDS, default=["pi4", "pi5"], help="the boards (default: pi4 pi5)")
    add("--peers", nargs="*", choices=peers.WHEELS, default=list(peers.WHEELS), help="default: all that take the model")
    add("--feed", type=Path, help="an .npz file of all the inputs")
    add("--precision", choices=["float32", "float16"], default="float32", help="for Weebill and ncnn")
    add("--top", type=int, default=10, help="how many functions to list")
    add("--all-functions", action="store_true", help="list the peers' hottest functions too")
    add("--json", type=Path, metavar="FILE", help="write the figures, for tools/speed/chart.py and tools/bench")
    inputs.add_arguments(parser, shapes=True)
    options = parser.parse_args()
    if options.calibrate:
        print(*calibration(options.on), sep="\n")
        return 0
    if not options.model:
        parser.error("name a model, or give --calibrate")
    work = choose_work(options)
    estimates = [report(name, work, options) for name in options.on]
    if options.json:
        options.json.write_text(json.dumps(estimates, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, catalog.UnavailableError, weebill.WeebillError, OSError) as error:
        sys.exit(str(error))
