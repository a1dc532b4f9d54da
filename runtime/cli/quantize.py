"""`weebill quantize`: write an int8 model, and report on it."""

import argparse
import json
import sys
from time import monotonic

from ..errors import InputError
from ..quantizer import MAX_ERROR, quantize_model
from . import common, inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a float ONNX file")
    add("--calibration", metavar="FOLDER", help="samples: .npz, .npy or picture files")
    add("-o", "--output", metavar="FILE", required=True, help="the ONNX file to write")
    explanation = f"leave layers in float until the outputs' relative error is at most E (default: {MAX_ERROR})"
    add("--max-error", type=common.amount, metavar="E", help=explanation)
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--weights-only", action="store_true", help="store small weights, and compute in float; needs no samples")
    add_mode("--dynamic", action="store_true", help="take the ranges of matrix products at run time; needs no samples")
    add("--bits", type=int, choices=(8, 4), default=8, help="with --weights-only (default: 8)")
    add("--threads", type=common.count, metavar="N", help="default: as `weebill info` shows")
    add("--json", action="store_true", help="print the report as JSON")
    inputs.add_picture_arguments(parser)


class _Progress:
    """One line a stage on a terminal. In a log, a line at each stage's start and end, and every few seconds between."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._stage = ""
        self._shown = 0.0

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        text = f"{stage}: {done}/{total}" if total else f"{stage}: round {done}"
        if self._terminal:
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
        elif stage != self._stage or done == total or monotonic() > self._shown + 5:
            print(text, file=sys.stderr, flush=True)
            self._shown = monotonic()
        self._stage = stage

    def close(self) -> None:
        if self._terminal and self._stage:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def main(options: argparse.Namespace) -> None:
    if options.calibration is None and not (options.weights_only or options.dynamic):
        raise InputError("give samples with --calibration FOLDER, or choose --weights-only or --dynamic")
    progress = _Progress()
    names = ("max_error", "weights_only", "bits", "dynamic", "size", "mean", "std", "bgr", "letterbox", "threads")
    try:
        settings = {name: getattr(options, name) for name in names}
        report = quantize_model(options.model, options.calibration, options.output, progress=progress, **settings)
    finally:
        progress.close()
    if options.json:
        layers = [layer._asdict() for layer in report.layers]
        print(json.dumps(report._asdict() | {"layers": layers, "float_layers": report.float_layers}, indent=2))
    else:
        print(f"{report}\nwrote {options.output}")
