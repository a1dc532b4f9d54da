"""`weebill check`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import numpy as np

from ..accuracy.close_calls import CloseCalls
from ..accuracy.difference import Difference
from ..errors import InputError, WeebillError, printable
from ..files import samples
from ..graph import Array, Node
from ..model import Model
from ..onnx import schema
from ..onnx.protobuf import encode
from ..onnx.reader import read_model
from ..passes import optimize
from ..passes.canonical import normalize
from . import common, inputs

Tensors = dict[str, Array]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--reference", metavar="FILE", help="a .npz of expected tensors by name; inputs in it are the feed")
    source("--save", metavar="FILE", help="write the feed and all of ONNX Runtime's tensors as such a .npz")
    explanation = "as a share of the largest value in each channel or row (default: 2e-3)"
    parser.add_argument("--tolerance", type=common.amount, default=2e-3, metavar="T", help=explanation)


def _onnxruntime(path: str, feed: Tensors, names: Sequence[str], inner: Sequence[str] = ()) -> Tensors:
    """ONNX Runtime's values of the outputs `names` and of `inner` tensors."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError:
        onnxruntime = None
    if onnxruntime is None or onnxruntime is sys.modules.get("weebill.ort"):
        raise InputError("ONNX Runtime is not installed: install it, or give saved results with --reference FILE.npz")
    with open(path, "rb") as file:
        # Protobuf merges a message with what is appended to it, so the model itself stays exactly as it was written.
        data = b"".join([file.read(), *encode(schema.MODEL, {"graph": {"output": [{"name": n} for n in inner]}})])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder = os.path.dirname(os.path.abspath(path))
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        return dict(zip([*names, *inner], session.run([*names, *inner], feed), strict=True))
    except Exception as error:
        raise WeebillError(f"ONNX Runtime cannot run it: {' '.join(str(error).split())}") from error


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
    saved = samples.read_arrays(options.reference)
    given = {info.name: saved.pop(info.name) for info in model.inputs if info.name in saved}
    if not saved:
        raise InputError(
            f"{options.reference}: expected some of the model's tensors, but it has only inputs or nothing"
        )
    if not (given or options.input or options.shape) and model.inputs:
        raise InputError(f"{options.reference} does not hold the inputs: give them with --input")
    return given, saved


def _differ(found: Tensors, expected: Tensors, tolerance: float) -> bool:
    return any(Difference(found[name], wanted).amount > tolerance for name, wanted in expected.items())


def main(options: argparse.Namespace) -> int:
    inputs.check_outputs(options, [options.save])
    model = common.load_model(options)
    producers = _producers(options.model)
    given, expected = _saved(model, options) if options.reference else ({}, {})
    feed = inputs.make_feed(model.inputs, options, given)
    with inputs.size_hint(model.inputs, feed, options):
        found = model.run(feed)
    if not options.reference:
        feed = {name: np.asarray(feed[name], dtype) for name, dtype, _ in model.inputs}
        expected = _onnxruntime(options.model, feed, [*found])
        if options.save or _differ(found, expected, options.tolerance):
            expected = _onnxruntime(options.model, feed, [*found], [name for name in producers if name not in found])
        if options.save:
            samples.write_arrays(options.save, feed | expected)
    outputs = [name for name in found if name in expected]
    # Asking for inner tensors undoes the fusions around them, so the outputs above came from a run of their own.
    if names := [name for name in expected if name not in found]:
        opened = common.load_model(options, names)
        found = opened.run({info.name: feed[info.name] for info in opened.inputs}) | found
    rows = [(name, Difference(found[name], expected[name]).describe(options.tolerance)) for name in outputs]
    common.print_table(rows, "<<")
    against = options.reference or "ONNX Runtime"
    verdict = f"{len(expected)} tensor{'s match' if len(expected) > 1 else ' matches'} {against}"
    if _differ(found, expected, options.tolerance):
        calls = CloseCalls(
            lambda: normalize(read_model(options.model), [*expected]),
            lambda graph: Model(optimize(graph), model._settings),
            feed,
            expected,
            options.tolerance,
        )
        if faults := calls.faults(found, outputs):
            name = next(name for name in [*producers, *faults] if name in faults)
            origin = f", made by {producers[name]}," if name in producers else ""
            how = Difference(faults[name], expected[name]).describe(options.tolerance)
            print(f'the first tensor unlike {against}: "{printable(name)}"{origin} {how}')
            return 1
        causes = {"the rounding of 8-bit codes": calls.rounded, "the order of ties": calls.reordered}
        told = [f'{cause}, first in "{printable(names[0])}"' for cause, names in causes.items() if names]
        verdict += f", apart from {' and '.join(told)}" if told else ""
    print(verdict)
    return 0
