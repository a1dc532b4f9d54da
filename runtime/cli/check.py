"""`weebill check`."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..accuracy.ties import CloseCalls
from ..accuracy.difference import Difference
from ..accuracy.overflow import LARGEST, first_overflow
from ..accuracy.peer import peer_tensors
from ..dtypes import unboxed
from ..engine.feed import Feeder
from ..errors import InputError, printable
from ..files import samples
from ..files.containers import gathered
from ..graph import Node
from ..model import Model
from ..onnx.reader import read_model
from ..passes import optimize
from ..passes.canonical import normalize
from . import common, inputs, made_up

Tensors = dict[str, Any]

TOLERANCES = {"float32": 2e-3, "float16": 0.05}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--reference", metavar="FILE", help="a .npz of expected tensors by name; inputs in it are the feed")
    source("--save", metavar="FILE", help="write the feed and all of ONNX Runtime's tensors as such a .npz")
    explanation = "as a share of the largest value in each channel or row (default: 2e-3, or 0.05 in float16)"
    parser.add_argument("--tolerance", type=common.amount, metavar="T", help=explanation)


def _producers(path: str) -> dict[str, Node]:
    """The node behind each tensor that the outputs need, in the graph's order. Constants need no check."""
    graph = read_model(path).graph
    needed = {info.name for info in graph.outputs}
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            needed.update(node.reads())
    return {name: node for node in graph.nodes for name in node.outputs if name in needed and node.op != "Constant"}


def _saved(model: Model, options: argparse.Namespace) -> tuple[Tensors, Tensors]:
    """The inputs in the reference file, and its other tensors."""
    saved = gathered(samples.read_arrays(options.reference), model.inputs + model.outputs)
    given = {info.name: saved.pop(info.name) for info in model.inputs if info.name in saved}
    if not saved:
        raise InputError(
            f"{options.reference}: expected some of the model's tensors, but it has only inputs or nothing"
        )
    if not (given or options.input or options.shape) and model.inputs:
        raise InputError(f"{options.reference} does not hold the inputs: give them with --input")
    return given, saved


def _typed(model: Model, feed: Tensors) -> Tensors:
    """The feed in the types that the model declares, which ONNX Runtime insists on."""
    arrays = Feeder(model.inputs).arrays(feed)
    return {info.name: unboxed(x) for info, x in zip(model.inputs, arrays, strict=True)}


def _differ(found: Tensors, expected: Tensors, tolerance: float) -> bool:
    return any(Difference(found[name], wanted).amount > tolerance for name, wanted in expected.items())


def _run(options: argparse.Namespace, feed: Tensors, names: Sequence[str], precision: str) -> Tensors:
    """Asking for inner tensors undoes the fusions around them, so the outputs need a run of their own."""
    model = common.load_model(argparse.Namespace(**vars(options) | {"precision": precision}), [*names])
    return model.run({info.name: feed[info.name] for info in model.inputs})


def _report_overflow(options: argparse.Namespace, feed: Tensors, producers: dict[str, Node], precision: str) -> None:
    """A CPU without float16 can still tell from the float32 values."""
    exact = _run(options, feed, [*producers], "float32") if producers else {}
    found = _run(options, feed, [*producers], precision) if producers and precision == "float16" else {}
    if precision != "float16":
        print("this CPU computes in float32: only one with float16 arithmetic can show what that costs")
    if overflow := first_overflow(dict.fromkeys(producers.values()), feed | exact, found):
        node, largest = overflow
        verb = "overflows" if precision == "float16" else "would overflow"
        cause = f"its values reach {largest:,.0f}" if largest > LARGEST else "its weights or its sums are too large"
        print(f"{node} {verb} in float16, which ends at {LARGEST:,.0f}: {cause}")


def _faults(
    model: Model, path: str, feed: Tensors, found: Tensors, expected: Tensors, tolerance: float
) -> tuple[Tensors, str]:
    """The tensors that really differ, and words on those that differ by a close call."""
    tensors = {name: y for name, y in expected.items() if type(y) is type(found[name]) is np.ndarray}
    others = [name for name in expected if name not in tensors]
    faults = {name: found[name] for name in others if Difference(found[name], expected[name]).amount > tolerance}
    if not tensors:
        return faults, ""
    calls = CloseCalls(
        lambda: normalize(read_model(path), [*tensors]),
        lambda graph: Model(optimize(graph), model._settings),
        feed,
        tensors,
        tolerance,
    )
    faults |= calls.faults(found, [info.name for info in model.outputs if info.name in tensors])
    causes = {"the rounding of 8-bit codes": calls.rounded, "the order of ties": calls.reordered}
    told = [f'{cause}, first in "{printable(names[0])}"' for cause, names in causes.items() if names]
    return faults, f", apart from {' and '.join(told)}" if told else ""


def main(options: argparse.Namespace) -> int:
    inputs.check_outputs(options, [options.save])
    model = common.load_model(options)
    tolerance = TOLERANCES[model.precision] if options.tolerance is None else options.tolerance
    producers = _producers(options.model)
    given, expected = _saved(model, options) if options.reference else ({}, {})
    feed = made_up.make_feed(model.inputs, options, given)
    with inputs.size_hint(model.inputs, feed, options):
        found = model.run(feed)
    outputs = [*found]
    if model._settings.precision == "float16":
        _report_overflow(options, feed, producers, model.precision)
    against = options.reference
    if not against:
        feed = _typed(model, feed)
        own = model.precision == "float16" and not options.save
        against = "float32" if own else "ONNX Runtime"
        reference = partial(peer_tensors, options.model)
        if own:
            reference = partial(_run, options, precision="float32")
        expected = reference(feed, outputs)
        if options.save or _differ(found, expected, tolerance):
            expected = reference(feed, [*dict.fromkeys([*outputs, *producers])])
            expected = {name: y for name, y in expected.items() if name in outputs or isinstance(y, np.ndarray)}
        if options.save:
            samples.write_arrays(options.save, feed | expected)
    if names := [name for name in expected if name not in found]:
        found = _run(options, feed, names, model.precision) | found
    rows = [(name, Difference(found[name], expected[name]).describe(tolerance)) for name in outputs if name in expected]
    common.print_table(rows, "<<")
    faults: Tensors = {}
    remark = ""
    if _differ(found, expected, tolerance):
        faults, remark = _faults(model, options.model, feed, found, expected, tolerance)
    if not faults:
        print(f"{len(expected)} tensor{'s match' if len(expected) > 1 else ' matches'} {against}{remark}")
        return 0
    name = next(name for name in [*producers, *faults] if name in faults)
    origin = f", made by {producers[name]}," if name in producers else ""
    how = Difference(faults[name], expected[name]).describe(tolerance)
    print(f'the first tensor unlike {against}: "{printable(name)}"{origin} {how}')
    return 1
