"""Estimates a model's cycles and memory traffic on one core of a Raspberry Pi, in Weebill and in its peers.

Each runtime's aarch64 build runs under QEMU. Instructions are counted, cycles are estimated from a model of the core's
pipeline, and the caches are simulated. A run takes 10 to 60 seconds, and is not repeated until its runtime changes.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import weebill
from weebill.cli import inputs, random_inputs

from ..cross.builds import AARCH64, Build, SetupError
from ..models import catalog
from . import counting, peers
from .boards import BOARDS, Board
from .estimate import Estimate, estimate, namer

BUILD = Build("aarch64-symbols", AARCH64, options=("-Dsymbols=true",))
TITLES = {"weebill": "Weebill", "onnxruntime": "ONNX Runtime", "xnnpack": "XNNPACK", "ncnn": "ncnn"}
METHOD = ["boards.py", "count.c", "counting.py", "estimate.py", "guest.py", "litert.py", "pipelines.py"]
"""The files that a kept result depends on."""


class Work(NamedTuple):
    model: Path
    feed: catalog.Feed
    precision: str


class Result(NamedTuple):
    estimate: Estimate
    output: NDArray[Any]


def digest(runtime: str, site: Path, board: Board, work: Work) -> str:
    """Of all that decides a result."""
    found = hashlib.sha256(repr((peers.WHEELS.get(runtime), board, work.precision)).encode())
    code = sorted([*site.rglob("*.py"), *site.rglob("*.so")]) if runtime == "weebill" else []
    for path in (work.model, *[counting.HERE / name for name in METHOD], *code):
        found.update(path.read_bytes())
    for name, array in work.feed.items():
        found.update(repr((name, array.shape)).encode() + array.tobytes())
    return found.hexdigest()[:24]


def measure(runtime: str, site: Path, board: Board, work: Work) -> Result:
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
    """As a share of the largest value."""
    if ours.size != theirs.size:
        return "another shape"
    gaps = np.abs(ours.ravel().astype(float) - theirs.ravel())
    return f"{gaps.max(initial=0) / (np.abs(theirs).max(initial=0) or 1):.0e}"


def comparison(results: dict[str, Result], board: Board) -> list[str]:
    heads = ["runtime", "M cycles, estimated", "ours over this", "ms without stalls", "M instructions"]
    heads += ["MB into L1", "MB of memory traffic", "with a quarter of the shared cache", "M instructions to start"]
    rows = [[*heads, "outputs differ by"]]
    ours = results["weebill"]
    for runtime, (found, output) in results.items():
        cold = sum(found.instructions[phase] for phase in ("import", "load", "first"))
        counts = [found.instructions["warm"], found.first_cache_bytes, found.memory_bytes, found.crowded_memory_bytes]
        row = [TITLES[runtime], f"{found.cycles / 1e6:.2f} ± {found.sampling_error:.0%}"]
        row += [f"{ours.estimate.cycles / found.cycles:.2f}", f"{found.cycles / board.gigahertz / 1e6:.1f}"]
        rows.append([*row, *[f"{count / 1e6:.1f}" for count in (*counts, cold)], difference(ours.output, output)])
    return table(rows)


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


def report(board: Board, site: Path, work: Work, options: argparse.Namespace) -> dict[str, Any]:
    """Print the comparison, and return its millions of cycles."""
    print(f"\n{work.model.name} on one core of a {board.title}, {work.precision}\n", flush=True)
    results = {"weebill": measure("weebill", site, board, work)}
    for peer in options.peers:
        # Only ncnn has a choice of precision.
        own = work if peer == "ncnn" else work._replace(precision="float32")
        try:
            results[peer] = measure(peer, peers.site(peer), board, own)
        except (peers.UnsuitableError, SetupError) as error:
            print(f"{TITLES[peer]} is left out: {error}")
    print(*comparison(results, board), sep="\n")
    for runtime, (found, _) in results.items():
        if found.other_threads:
            print(f"{TITLES[runtime]} ran {found.other_threads} instructions on other threads, which are left out.")
        if runtime == "weebill" or options.all_functions:
            print(f"\nThe hottest functions of {TITLES[runtime]}\n", *hottest(found, options.top), sep="\n")
    least, most = board.calibration
    print(
        f"\nThese are estimates, without memory stalls. For three networks in ncnn, this method gives {least} to {most}"
        f" of the times\npublished for a real {board.title}. Compare cycles and traffic together, and take a difference"
        " under 10% for a tie."
    )
    cycles = {runtime: result.estimate.cycles / 1e6 for runtime, result in results.items()}
    return {"model": work.model.stem, "board": board.title, "precision": work.precision, "cycles": cycles}


def choose_work(options: argparse.Namespace) -> Work:
    if options.model in catalog.SHAPES:
        path = catalog.fetch(options.model)
        feed = catalog.feed(options.model, random_inputs.parse_shape(options.shape[-1]) if options.shape else None)
    else:
        path, feed = Path(options.model).resolve(), {}
    if options.feed:
        feed = dict(np.load(options.feed))
    elif options.input or not feed:
        feed = random_inputs.make_feed(weebill.load(path).inputs, options)
    return Work(path, feed, options.precision)


def main() -> int:
    parser = argparse.ArgumentParser("tools/arm-speed", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"an ONNX file, or one of: {', '.join(catalog.SHAPES)}")
    add("--on", nargs="+", choices=BOARDS, default=list(BOARDS), help="the boards (default: all)")
    add("--peers", nargs="*", choices=peers.WHEELS, default=list(peers.WHEELS), help="default: all that take the model")
    add("--feed", type=Path, help="an .npz file of all the inputs")
    add("--precision", choices=["float32", "float16"], default="float32", help="for Weebill and ncnn")
    add("--top", type=int, default=10, help="how many functions to list")
    add("--all-functions", action="store_true", help="list the peers' hottest functions too")
    add("--json", type=Path, metavar="FILE", help="write the cycles as JSON, for tools/speed/chart.py")
    inputs.add_arguments(parser, shapes=True)
    options = parser.parse_args()
    work = choose_work(options)
    site = BUILD.unpack()
    estimates = [report(BOARDS[name], site, work, options) for name in options.on]
    if options.json:
        options.json.write_text(json.dumps(estimates, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, catalog.UnavailableError, weebill.WeebillError, OSError) as error:
        sys.exit(str(error))
