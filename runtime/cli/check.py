"""`weebill check`: whether a model's results agree with a reference."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..accuracy.difference import Difference, is_blank
from ..accuracy.overflow import LARGEST, first_overflow
from ..accuracy.peer import peer_tensors
from ..accuracy.ties import Findings, Ties
from ..dtypes import unboxed
from ..engine.feed import Feeder, quoted
from ..errors import InputError
from ..files import samples
from ..files.containers import gathered
from ..graph import Graph, Node
from ..model import Model
from ..onnx.reader import read_model
from ..passes import optimize
from ..passes.canonical import normalize
from . import against, common, inputs, random_inputs
from .verdict import Verdict

Tensors = dict[str, Any]

TOLERANCES = {"float32": 2e-3, "float16": 0.05}
APPROXIMATE = {"com.microsoft.DynamicQuantizeLSTM": 0.1}
"""These operators round to 8 bits inside, where no tie can be pinned. Each has the difference that this can cause."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--reference", metavar="FILE", help="a .npz of expected tensors by name; inputs in it are the feed")
    source("--save", metavar="FILE", help="write the feed and all of ONNX Runtime's tensors as such a .npz")
    source("--against", metavar="FLOAT", help="the float model that MODEL was quantized from: show what that costs")
    explanation = "as a share of each value's scale (default: 2e-3, or 0.05 in float16); with --against, the bound"
    parser.add_argument("--tolerance", type=common.amount, metavar="T", help=explanation)
    parser.add_argument("--samples", metavar="FOLDER", help="with --against: .npz, .npy or picture files")
    against.add_measure_argument(parser)


def main(options: argparse.Namespace) -> Verdict:
    inputs.check_outputs(options, [options.save])
    if options.samples and (options.input or options.shape):
        raise InputError("give --samples, or --input and --shape, not both")
    model = common.load_model(options)
    if options.against or (model.precision == "int8" and not (options.reference or options.save)):
        return against.compare(model, options)
    if options.samples or options.measure:
        raise InputError("--samples and --measure go with --against FLOAT or --precision int8")
    if model.precision == "int8":
        raise InputError("--precision int8 is compared with float32: leave out --reference and --save")
    return _Check(model, options).run()


class _Check:
    """One comparison, value by value: with ONNX Runtime, with saved tensors, or in float16 with our own float32."""

    def __init__(self, model: Model, options: argparse.Namespace) -> None:
        self._model, self._options = model, options
        self._tolerance = TOLERANCES[model.precision] if options.tolerance is None else options.tolerance
        self._producers = _producers(options.model)
        self._outputs = [info.name for info in model.outputs]
        given, self._expected = _saved(model, options) if options.reference else ({}, {})
        self._feed = random_inputs.make_feed(model.inputs, options, given)
        with inputs.size_hint(model.inputs, self._feed, options):
            self._found: Tensors = model.run(self._feed)
        self._is_against_itself = model.precision == "float16" and not (options.save or options.reference)
        self._reference = options.reference or ("float32" if self._is_against_itself else "ONNX Runtime")

    def run(self) -> Verdict:
        if self._model._settings.precision == "float16":
            self._report_overflow()
        if not self._options.reference:
            self._run_reference()
        if inner := [name for name in self._expected if name not in self._found]:
            self._found = self._run(inner, self._model.precision) | self._found
        self._print_outputs()
        findings = self._findings() if self._differing() else Findings()
        if findings.faults:
            name = next(name for name in [*self._producers, *findings.faults] if name in findings.faults)
            how = Difference(findings.faults[name], self._expected[name]).describe(self._tolerance)
            return Verdict.DIFFERS.because(f"the first tensor unlike {self._reference}: {self._origin(name)} {how}")
        if doubt := self._doubt(findings):
            return Verdict.INCONCLUSIVE.because(doubt)
        count = "1 tensor matches" if len(self._expected) == 1 else f"{len(self._expected):,} tensors match"
        causes = [f"{cause}, first in {quoted([name])}" for cause, name in findings.explained.items()]
        remark = f", apart from {' and '.join(causes)}" if causes else ""
        return Verdict.AGREES.because(f"{count} {self._reference}{remark}")

    def _run(self, names: Sequence[str], precision: str) -> Tensors:
        """Our values of these tensors. Asking for inner ones undoes the fusions around them."""
        model = common.load_model(argparse.Namespace(**vars(self._options) | {"precision": precision}), [*names])
        return model.run({info.name: self._feed[info.name] for info in model.inputs})

    def _start(self, graph: Graph) -> Model:
        graph.precision = self._model._settings.precision
        return Model(optimize(graph), self._model._settings)

    def _run_reference(self) -> None:
        """Get the reference's outputs, and where they differ or are to be saved, its inner tensors too."""
        self._feed = _typed(self._model, self._feed)
        reference = partial(peer_tensors, self._options.model, self._feed)
        if self._is_against_itself:
            reference = partial(self._run, precision="float32")
        self._expected = reference(self._outputs)
        if self._options.save or self._differing():
            tensors = reference([*dict.fromkeys([*self._outputs, *self._producers])])
            self._expected = {name: y for name, y in tensors.items() if name in self._outputs or type(y) is np.ndarray}
        if self._options.save:
            samples.write_arrays(self._options.save, self._feed | self._expected)

    def _difference(self, name: str) -> Difference:
        return Difference(self._found[name], self._expected[name])

    def _differing(self) -> list[str]:
        return [name for name in self._expected if self._difference(name).amount > self._tolerance]

    def _origin(self, name: str) -> str:
        return quoted([name]) + (f", made by {self._producers[name]}," if name in self._producers else "")

    def _print_outputs(self) -> None:
        rows = []
        for name in self._outputs:
            if name in self._expected:
                difference = self._difference(name)
                rows.append((name, difference.describe(self._tolerance)))
                rows += [("", f"  {part}: {figures}") for part, figures in difference.figures().items()]
        common.print_table(rows, "<<")

    def _report_overflow(self) -> None:
        """Name the first layer that is out of float16's range. A CPU without float16 can tell from float32's values."""
        names, is_real = [*self._producers], self._model.precision == "float16"
        exact = self._run(names, "float32") if names else {}
        found = self._run(names, "float16") if names and is_real else {}
        if not is_real:
            print("this CPU computes in float32: only one with float16 arithmetic can show what that costs")
        if overflow := first_overflow(dict.fromkeys(self._producers.values()), self._feed | exact, found):
            node, largest = overflow
            verb = "overflows" if is_real else "would overflow"
            cause = "its weights or its accumulators are too large"
            if largest > LARGEST:
                cause = f"its values reach {largest:,.0f}"
            print(f"{node} {verb} in float16, which ends at {LARGEST:,.0f}: {cause}")

    def _findings(self) -> Findings:
        """Sort the tensors that differ into faults, ties, and those that could be either."""
        tensors = {name: y for name, y in self._expected.items() if type(y) is type(self._found[name]) is np.ndarray}
        findings = Findings()
        if tensors:
            approximate = {
                name: APPROXIMATE[node.op] for name, node in self._producers.items() if node.op in APPROXIMATE
            }
            ties = Ties(
                lambda: normalize(read_model(self._options.model), [*tensors]),
                self._start,
                self._feed,
                tensors,
                self._tolerance,
                {} if self._is_against_itself else approximate,
            )
            findings = ties.judge(self._found, [name for name in self._outputs if name in tensors])
        findings.faults |= {name: self._found[name] for name in self._differing() if name not in tensors}
        return findings

    def _doubt(self, findings: Findings) -> str:
        """Why agreement has not been shown although nothing is at fault, and what would settle it. It may be empty."""
        if findings.approximated:
            return (
                f"{self._origin(findings.approximated[0])} differs no more than it may, since each of its steps rounds "
                "to 8 bits in a way that cannot be pinned. Check it --against the float model"
            )
        if findings.unsettled:
            advice = "Make a reference of all tensors with --save"
            if self._expected.keys() >= self._producers.keys():
                advice = "That happens inside an operator, so check it --against the float model"
            return (
                f"{self._origin(findings.unsettled[0])} differs no more than a tie or a random draw can cause, and "
                f"{self._reference} does not show how that fell. {advice}"
            )
        if missing := [name for name in self._outputs if name not in self._expected and self._found[name] is not None]:
            return f"{self._reference} lacks the output {quoted(missing)}. Make a whole reference with --save"
        if all(is_blank(self._expected.get(name)) for name in self._outputs):
            return "no output holds anything but zeros, infinities or NaN. Give an --input on which the model responds"
        if faint := [name for name in self._differing() if name in self._outputs and self._difference(name).is_faint]:
            return (
                f"{quoted(faint)} is so near zero that two right forms of an activation can differ as much. "
                "Give an --input on which the model responds"
            )
        return ""


def _producers(path: str) -> dict[str, Node]:
    """Return the node behind each tensor that the outputs need, in the graph's order. Constants need no check."""
    graph = read_model(path).graph
    needed = {info.name for info in graph.outputs}
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            needed.update(node.reads())
    return {name: node for node in graph.nodes for name in node.outputs if name in needed and node.op != "Constant"}


def _saved(model: Model, options: argparse.Namespace) -> tuple[Tensors, Tensors]:
    """Return the inputs in the reference file, and its other tensors."""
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
    """Return the feed in the types that the model declares, which ONNX Runtime insists on."""
    arrays = Feeder(model.inputs).arrays(feed)
    return {info.name: unboxed(x) for info, x in zip(model.inputs, arrays, strict=True)}
