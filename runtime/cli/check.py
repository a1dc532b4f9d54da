"""`weebill check`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import numpy as np

from ..errors import InputError, WeebillError, printable, show_shape
from ..files import samples
from ..graph import Array, Node
from ..onnx import schema
from ..onnx.protobuf import encode
from ..onnx.reader import read_model
from . import common, inputs

Tensors = dict[str, Array]

# Approximations of exp differ by about 1e-7 near zero, so a tensor of almost nothing is judged against this instead.
_LEAST_SCALE = 1e-3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--reference", metavar="FILE", help="a .npz of expected tensors by name; inputs in it are the feed")
    source("--save", metavar="FILE", help="write the feed and all of ONNX Runtime's tensors as such a .npz")
    explanation = "as a share of a tensor's largest value (default: 2e-3)"
    parser.add_argument("--tolerance", type=common.amount, default=2e-3, metavar="T", help=explanation)


def difference(found: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value.

    It is infinite for another shape, for NaN or infinity in other places, and for other indices, counts or booleans.
    """
    if found.shape != expected.shape or expected.dtype.kind not in "biuf":
        return np.inf
    if found.dtype.kind != "f" and found.dtype not in (np.int8, np.uint8):
        return 0.0 if np.array_equal(found, expected) else np.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(found)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    scale = np.abs(expected[finite]).max(initial=_LEAST_SCALE)
    return float(np.abs(found[finite] - expected[finite]).max(initial=0) / scale)


def _onnxruntime(path: str, feed: Tensors, names: Sequence[str], inner: Sequence[str] = ()) -> Tensors:
    """ONNX Runtime's values of the outputs `names` and of `inner` tensors."""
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


def _verdict(found: Array, expected: Array) -> str:
    if found.shape != expected.shape:
        return f"has the shape {show_shape(found.shape)}, not {show_shape(expected.shape)}"
    error = difference(found, expected)
    if error == np.inf:
        return "has other values"
    return f"differs by {error:.2g} of its largest value" if error else "is equal"


def main(options: argparse.Namespace) -> int:
    model = common.load_model(options)
    outputs = [info.name for info in model.outputs]
    producers = _producers(options.model)
    saved = samples.read_arrays(options.reference) if options.reference else {}
    given = {info.name: saved.pop(info.name) for info in model.inputs if info.name in saved}
    if options.reference and not saved:
        raise InputError(
            f"{options.reference}: expected some of the model's tensors, but it has only inputs or nothing"
        )
    if options.reference and not (given or options.input or options.shape) and model.inputs:
        raise InputError(f"{options.reference} does not hold the inputs: give them with --input")
    feed = inputs.make_feed(model.inputs, options, given)
    with inputs.size_hint(model.inputs, feed, options):
        found = model.run(feed)

    def differing(results: Tensors, expected: Tensors) -> list[str]:
        names = [name for name in dict.fromkeys([*producers, *expected]) if name in results and name in expected]
        return [name for name in names if not difference(results[name], expected[name]) <= options.tolerance]

    expected = saved
    if not options.reference:
        feed = {name: np.asarray(feed[name], dtype) for name, dtype, _ in model.inputs}
        expected = _onnxruntime(options.model, feed, outputs)
        if options.save or differing(found, expected):
            expected = _onnxruntime(options.model, feed, outputs, [name for name in producers if name not in found])
        if options.save:
            samples.write_arrays(options.save, feed | expected)
    inner: Tensors = {}
    # Asking for inner tensors undoes the fusions around them, so the outputs above came from a run of their own.
    if names := [name for name in expected if name not in found]:
        opened = common.load_model(options, names)
        inner = opened.run({info.name: feed[info.name] for info in opened.inputs})
    results = inner | found
    common.print_table([(name, _verdict(found[name], expected[name])) for name in found if name in expected], "<<")
    against = options.reference or "ONNX Runtime"
    if not (wrong := differing(results, expected)):
        print(f"{len(expected)} tensor{'s match' if len(expected) > 1 else ' matches'} {against}")
        return 0
    name = wrong[0]
    origin = f", made by {producers[name]}," if name in producers else ""
    print(f'the first tensor unlike {against}: "{printable(name)}"{origin} {_verdict(results[name], expected[name])}')
    return 1
