"""Quantize text detectors on ten rendered pages, with Weebill and with ONNX Runtime, and compare accuracy and time."""

import argparse
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization

import weebill

from ..models import catalog, pages
from ..models.catalog import Feed
from .contestant import load_onnxruntime

ROUNDS = 9


class Reader:
    """Hands samples to ONNX Runtime's quantizer."""

    def __init__(self, feeds: list[Feed]) -> None:
        self.get_next = partial(next, iter(feeds), None)


def quantize_with_peer(source: Path, feeds: list[Feed], output: Path) -> None:
    """QDQ, with uint8 activations and int8 weights per channel, after the preprocessing that it recommends."""
    prepared = output.with_suffix(".float.onnx")
    onnx.save(onnx.version_converter.convert_version(onnx.load(source), max(13, opset(source))), prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    kind = quantization.QuantType.QUInt8
    quantization.quantize_static(prepared, output, Reader(feeds), per_channel=True, activation_type=kind)


def opset(path: Path) -> int:
    return max(entry.version for entry in onnx.load(path).opset_import if not entry.domain)


def pictures() -> Iterator[tuple[str, Feed]]:
    scans = pages.scans()
    for seed in range(50, 54):
        yield "rendered", {"x": pages.to_input(pages.render(seed, (480, 352), heights=(10, 50)).picture)}
    for name, size in ("page", (384, 192)), ("page", (640, 320)), ("text", (448, 160)), ("text", (640, 256)):
        yield {"page": "scan", "text": "handwriting"}[name], {"x": pages.to_input(scans[name], size)}


def show_accuracy(source: Path, ours: Path, theirs: Path) -> None:
    """The least IoU with the float mask for each kind of picture in which the float model finds text."""
    original, model = weebill.load(source), weebill.load(ours)
    runs = {
        "our file in Weebill": lambda feed: list(model.run(feed).values()),
        "our file in ONNX Runtime": load_onnxruntime(ours, 1),
        "its file in ONNX Runtime": load_onnxruntime(theirs, 1),
    }
    cases = [(kind, feed, next(iter(original.run(feed).values())) > 0.3) for kind, feed in pictures()]
    for label, run in runs.items():
        least: dict[str, float] = {}
        for kind, feed, wanted in cases:
            if wanted.mean() > 0.01:
                least[kind] = min(least.get(kind, 1), pages.iou(run(feed)[0] > 0.3, wanted))
        print(f"  IoU of {label}:", ", ".join(f"{kind} {value:.3f}" for kind, value in least.items()), flush=True)


def seconds(run: Callable[[Feed], object], feed: Feed) -> float:
    time.sleep(0.07)  # ONNX Runtime's workers spin for a while.
    run(feed)
    start = time.perf_counter()
    run(feed)
    return time.perf_counter() - start


def show_times(source: Path, ours: Path, theirs: Path, feed: Feed, threads: int) -> None:
    runs = [weebill.load(path, threads=threads).run for path in (ours, source, theirs)]
    runs.append(load_onnxruntime(theirs, threads))
    int8, plain, foreign, peer = np.array([[seconds(run, feed) for run in runs] for _ in range(ROUNDS)]).T
    print(
        f"  {threads} x {weebill.info()['isa']}: {np.median(int8) * 1e3:.1f} ms, {np.median(int8 / plain):.2f} of our "
        f"float time, {np.median(int8 / peer):.2f} of ONNX Runtime's on its file; that file takes us "
        f"{np.median(foreign / peer):.2f} of its time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare --int8", description=__doc__)
    parser.add_argument("models", nargs="*", default=["det4", "det6"], help="default: det4 det6")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    feeds = [{"x": pages.to_input(pages.render(seed, (320, 320)).picture)} for seed in range(10)]
    for name in options.models:
        with TemporaryDirectory() as folder:
            source, ours, theirs = catalog.fetch(name), Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
            report = weebill.quantize_model(source, feeds, ours)
            quantize_with_peer(source, feeds, theirs)
            print(f"{name}: {report.size_after / report.size_before:.2f} of the size", flush=True)
            show_accuracy(source, ours, theirs)
            for threads in (1, 2):
                show_times(source, ours, theirs, catalog.feed(name), threads)


if __name__ == "__main__":
    main()
