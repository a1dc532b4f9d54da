"""`weebill check --against`: what a quantized model costs, by the measures of the quantizer's guard."""

import argparse
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ..accuracy.guard import Guard, check_choice, worst
from ..accuracy.timing import seconds
from ..dtypes import is_4bit
from ..engine.feed import Feeder, quoted
from ..errors import InputError, blaming, printable
from ..files import samples
from ..files.containers import flattened
from ..model import Model
from ..onnx.reader import read_model
from . import common, inputs, random_inputs
from .verdict import Verdict

EXAMPLES = 4
"""The first samples, whose outputs decide the default measures."""


def add_measure_argument(parser: argparse.ArgumentParser) -> None:
    explanation = "kl, cosine, pooled-cosine, boxes, iou, spectrum, labels or relative (default: by the kind of output)"
    parser.add_argument("--measure", action="append", default=[], metavar="[OUTPUT=]NAME", help=explanation)


def chosen_measure(options: argparse.Namespace) -> str | dict[str, str] | None:
    """Return what --measure says, as `quantize_model` takes it."""
    named = {output: name for output, _, name in (text.rpartition("=") for text in options.measure)}
    if "" not in named:
        return named or None
    if len(options.measure) > 1:
        raise InputError("give one --measure NAME for all outputs, or --measure OUTPUT=NAME for each")
    return str(named[""])


def compare(model: Model, options: argparse.Namespace) -> Verdict:
    """Compare with the model of --against, or without one, with this model in float32."""
    measure, path = chosen_measure(options), options.against or options.model
    check_choice(measure, options.tolerance)
    original = common.load_model(argparse.Namespace(**vars(options) | {"model": path, "precision": "float32"}))
    if model.precision == "float32" and os.path.samefile(path, options.model):
        raise InputError("--against names the model itself: give the float model that it was quantized from")
    names = [info.name for info in model.outputs]
    if missing := [info.name for info in original.outputs if info.name not in names]:
        return Verdict.DIFFERS.because(f"the model lacks {quoted(missing)}, which {printable(path)} gives")
    size, bits = _size_and_bits(options.model)

    def run(runner: Model, feed: Mapping[str, Any]) -> dict[str, Any]:
        return flattened(runner.run(feed))

    given = [random_inputs.make_feed(original.inputs, options)] if options.samples is None else []

    def feeds() -> Iterable[Mapping[str, Any]]:
        return given or _samples(original, options)

    examples = [(feed, run(original, feed)) for feed in islice(feeds(), EXAMPLES)]
    guard = Guard(examples, measure, options.tolerance, bits)
    findings = guard.judge((run(model, feed), run(original, feed)) for feed in feeds())
    times = seconds([original, model], examples[0][0])
    rows = [("time", f"{times[1] * 1e3:.4g} ms, {times[1] / times[0]:.2f} of the float model's")]
    if options.against:
        rows.insert(0, ("size", f"{size:,} bytes, {size / _size_and_bits(path)[0]:.2f} of the float model's"))
    common.print_table([*rows, *(("error", finding) for finding in findings)], "<<")

    against = printable(options.against or "float32")
    if worst(findings).excess > 1:
        return Verdict.DIFFERS.because(f"the error against {against} is over its bound: {worst(findings)}")
    if silent := guard.silent_outputs(run(original, feed) for feed in feeds()):
        advice = "Give inputs in which it finds something, with --input or --samples"
        return Verdict.INCONCLUSIVE.because(f"the float model finds nothing in {quoted(silent)}. {advice}")
    remark = "" if options.input or options.samples else ", on random inputs; yours may cost more"
    return Verdict.AGREES.because(f"the error against {against} is within its bound{remark}")


def _samples(model: Model, options: argparse.Namespace) -> Iterator[Mapping[str, Any]]:
    paths = samples.sample_files(options.samples)
    if not paths:
        raise InputError(f"{options.samples}: the folder has no samples: expected .npz, .npy or pictures")
    for path in paths:
        feed = samples.read_sample(path, model.inputs, inputs.picture_options(options))
        with blaming(os.fspath(path)):
            Feeder(model.inputs).arrays(feed)
        yield feed


def _size_and_bits(path: str) -> tuple[int, int]:
    """Return the bytes of a model's files, and the bits of its narrowest weights: 8, or 4 for anything narrower."""
    file = read_model(path)
    graphs = list(file.graph.walk())
    narrow = any(is_4bit(value.dtype) for graph in graphs for value in graph.constants.values()) or any(
        node.op.endswith("NBits") and node.attrs.get("bits", 4) < 8 for graph in graphs for node in graph.nodes
    )
    return sum(map(os.path.getsize, file.paths)), 4 if narrow else 8
