"""`weebill quantize`: write an int8 model, and report on it."""

import argparse
import json
import sys
from time import monotonic

from ..costs import TARGETS
from ..errors import InputError
from ..quantizer import quantize_model
from . import against, common, inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a float ONNX file")
    add("--calibration", metavar="FOLDER", help="samples: .npz, .npy or picture files")
    add("-o", "--output", metavar="FILE", required=True, help="the ONNX file to write")
    against.add_measure_argument(parser)
    explanation = "the bound of --measure, or without that, of the relative error (default: each measure's own)"
    add("--max-error", type=common.amount, metavar="E", help=explanation)
    add("--target", choices=TARGETS, help="the CPU that the model is for (default: this one)")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--weights-only", action="store_true", help="store small weights, and compute in float; needs no samples")
    add_mode("--dynamic", action="store_true", help="quantize matrix products' inputs at run time; needs no samples")
    add(
        "--bits",
        type=int,
        choices=(8, 4),
        default=8,
        help="of the weights, with --weights-only or --dynamic (default: 8)",
    )
    add("--threads", type=common.count, metavar="N", help="default: as `weebill info` shows")
    add("--json", action="store_true", help="print the report as JSON")
    inputs.add_picture_arguments(parser)


class _Progress:
    """Shows the stage and its time left: in one line on a terminal, and in a log at its start, its end and between."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._stage = ""
        self._shown = self._started = monotonic()
        self._first = 0

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = monotonic()
        if stage != self._stage:
            # The first step does not count, because the work before the stage is in its time.
            self._started, self._first = now, done
        text = f"{stage}: {done}/{total}" if total else f"{stage}: round {done}"
        left = (now - self._started) / max(done - self._first, 1) * (total - done) if total else 0
        if left >= 1:
            text += f", about {left:.0f} s left" if left < 100 else f", about {left / 60:.0f} minutes left"
        if self._terminal:
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
        elif stage != self._stage or done == total or now > self._shown + 5:
            print(text, file=sys.stderr, flush=True)
            self._shown = now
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
        settings |= {"measure": against.chosen_measure(options), "target": options.target}
        report = quantize_model(options.model, options.calibration, options.output, progress=progress, **settings)
    finally:
        progress.close()
    if options.json:
        tables = {name: [row._asdict() for row in getattr(report, name)] for name in ("layers", "errors", "looser")}
        print(json.dumps(report._asdict() | tables | {"float_layers": report.float_layers}, indent=2))
    else:
        print(f"{report}\nwrote {options.output}")
