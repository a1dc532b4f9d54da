"""Tells a fault from a tie: a value that rounds or ranks the other way because its last bit differs.

Two right runtimes differ in the last bit of a float. Where that bit decides an 8-bit value or a ranking, all that
follows may differ by far more, as it does after a random draw. Two experiments tell that from a fault.

- A pinned run: each node still makes its own quantized values, indices or draws, but their readers get the reference's.
  Every tensor must then agree, but for quantized values that are one step apart and for indices of equal values. Only
  this experiment can show agreement.
- Perturbed runs: each value changes a little before it is rounded or ranked, which shows how far ties alone can move a
  tensor. A tensor that is much further off is a fault. One that is not may or may not be.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..graph import Array, Graph, Node, ValueInfo
from ..model import Model
from ..passes.rewrite import Rewriter
from ..passes.types import declare_outputs, tensor_types
from .difference import Difference, is_measured

Tensors = Mapping[str, Array]

QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear")
RANKING = ("TopK", "ArgMax", "ArgMin")
RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial")
PERTURBATION = 2e-3
PERTURBED_RUNS = 8
MOST_SPREADS = 3
"""A tensor is a fault if it is this many times as far from the reference as from the furthest perturbed run."""
MOST_FLIPPED = 0.25
"""The share of a quantized tensor's values that may lie on a tie. Averages of a few integers often do."""


@dataclass
class Findings:
    """What became of the tensors that differ from the reference, each in the reference's order."""

    faults: dict[str, Array] = field(default_factory=dict)
    """Our values of the tensors that no tie explains."""
    unsettled: list[str] = field(default_factory=list)
    """The tensors that a tie may explain, at a node whose own result the reference lacks."""
    approximated: list[str] = field(default_factory=list)
    """The tensors that the reference computes in a coarser way, and that differ no more than that explains."""
    explained: dict[str, str] = field(default_factory=dict)
    """For each harmless cause of a difference, the first tensor that showed it."""


class Ties:
    """Runs the experiments that tell whether rounding ties explain a difference on one feed.

    `read` returns a new normalized graph that gives all of `expected`, and `start` makes a model of such a graph.
    `approximate` has the tensors that the reference computes in a coarser way, and how far each may therefore differ.
    """

    def __init__(
        self,
        read: Callable[[], Graph],
        start: Callable[[Graph], Model],
        feed: Tensors,
        expected: Tensors,
        tolerance: float,
        approximate: Mapping[str, float],
    ) -> None:
        self._read, self._start, self._feed = read, start, feed
        self._expected, self._tolerance, self._approximate = expected, tolerance, approximate
        graph = read()
        producers = {name: node for node in graph.nodes for name in node.outputs}
        makers = {name: _maker(name, producers) for name in expected if name in producers}
        rounders = _rounders(graph)
        self._rounds = bool(rounders)
        self._quantized = [name for name, node in makers.items() if node in rounders and _is_integer(expected[name])]
        self._ranks = {name: node for name, node in makers.items() if node.op in RANKING}
        self._draws = [name for name, node in makers.items() if node.op in RANDOM]
        pins = [*self._quantized, *self._ranks, *self._draws]
        pinned = {makers[name] for name in pins if _is_integer(expected[name]) or name in self._draws}
        unpinned = {*rounders, *_nodes(graph, RANKING + RANDOM)} - pinned
        # Where a node's own result cannot be pinned, the same input is the next best thing.
        pins += _nearest_sources([node for node in graph.nodes if node in unpinned], producers, makers)
        self._pins = [*dict.fromkeys([*pins, *(name for name in approximate if name in makers)])]
        self._open_to_ties = _downstream(graph, unpinned, self._pins)
        self._approximated = _downstream(graph, {producers[name] for name in approximate if name in producers}, ())

    def judge(self, found: Tensors, outputs: Sequence[str]) -> Findings:
        """Judge the tensors `found` in ordinary runs. `outputs` are the model's own, among them."""
        findings = Findings()
        self._judge_pinned([*self._expected], found, findings)
        if self._pins and not findings.faults:
            # Returning every tensor undoes fusions, so the fused steps must answer for the outputs too.
            self._judge_pinned([*self._pins, *outputs], found, findings)
        if self._rounds and self._pins and not findings.faults:
            # Pins undo the fusions across them, so a run that does its own rounding must stay near as well.
            pins = [*self._ranks, *self._draws]
            results = self._pinned_run(pins, outputs) if pins else found
            amounts = {name: results[name] for name in outputs if self._is_comparable(results[name], name)}
            findings.faults |= self._beyond_ties(pins, amounts)
        return findings

    def _judge_pinned(self, names: Sequence[str], found: Tensors, findings: Findings) -> None:
        results = self._pinned_run(self._pins, names) if self._pins else found
        doubtful = {}
        for name in names:
            ours, theirs = results[name], self._expected[name]
            if self._agrees(ours, theirs):
                continue
            if name in self._draws and ours.shape == theirs.shape:
                findings.explained.setdefault("random draws", name)
            elif name in self._quantized and _is_one_step_off(ours, theirs):
                findings.explained.setdefault("rounding ties", name)
            elif name in self._ranks and self._ranks_equal_values(name, results):
                findings.explained.setdefault("the order of ties", name)
            elif Difference(ours, theirs).amount <= self._approximate.get(name, 0):
                findings.approximated.append(name)
            elif name in self._approximated and not self._approximate.keys() <= self._expected.keys():
                findings.unsettled.append(name)
            elif name in self._open_to_ties:
                doubtful[name] = ours
            else:
                findings.faults[name] = ours
        findings.faults |= self._beyond_ties(self._pins, doubtful)
        findings.unsettled += [name for name in doubtful if name not in findings.faults]

    def _agrees(self, found: Array, expected: Array) -> bool:
        difference = Difference(found, expected)
        return difference.amount <= self._tolerance or difference.is_faint

    def _is_comparable(self, found: Array, name: str) -> bool:
        """Return whether a tensor has a distance from the reference's, which indices and other shapes do not."""
        return is_measured(found) and found.shape == self._expected[name].shape and name not in self._approximated

    def _ranks_equal_values(self, name: str, results: Tensors) -> bool:
        """Return whether both runtimes pick equal values, each from a place of its own."""
        node, picks = self._ranks[name], [results[name], self._expected[name]]
        x, axis = results[node.inputs[0]], node.attrs.get("axis", -1 if node.op == "TopK" else 0)
        if picks[0].shape != picks[1].shape:
            return False
        are_indices = node.op != "TopK" or name != node.outputs[0]
        if are_indices:
            picks = [indices if indices.ndim == x.ndim else np.expand_dims(indices, axis) for indices in picks]
            for indices in picks:
                inside = indices.dtype.kind == "i" and 0 <= indices.min() <= indices.max() < x.shape[axis]
                if not inside or not np.diff(np.sort(indices, axis), axis=axis).all():
                    return False
            picks = [np.take_along_axis(x, indices, axis) for indices in picks]
        if not node.attrs.get("sorted", 1):
            picks = [np.sort(values, axis) for values in picks]
        return self._agrees(*picks)

    def _beyond_ties(self, pins: Sequence[str], found: Tensors) -> dict[str, Array]:
        """Return those of the tensors `found` that are further from the reference than perturbed runs can explain."""
        found = {name: y for name, y in found.items() if not self._agrees(y, self._expected[name])}
        if not found:
            return {}
        run = self._runner(pins, [*found], perturbed=True)
        spreads = dict.fromkeys(found, 0.0)
        for _ in range(PERTURBED_RUNS):
            results = run()
            spreads = {name: max(spreads[name], Difference(results[name], y).norm) for name, y in found.items()}
        distances = {name: Difference(self._expected[name], y).norm for name, y in found.items()}
        return {name: y for name, y in found.items() if distances[name] > MOST_SPREADS * spreads[name]}

    def _pinned_run(self, pins: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
        """Return the tensors `names`, and the inputs of the rankings."""
        return self._runner(pins, [*names, *(node.inputs[0] for node in self._ranks.values())])()

    def _runner(
        self, pins: Sequence[str], names: Sequence[str], perturbed: bool = False
    ) -> Callable[[], dict[str, Array]]:
        """Return a function that runs the model for our own values of `names`.

        The readers of `pins` get the reference's.
        """
        graph = self._read()
        deciders = _rounders(graph) + _float_rankings(graph) if perturbed else []
        editor = Rewriter(graph)
        for seed, node in enumerate(deciders):
            _perturb_input(editor, node, seed)
        own = {name: editor.name(name) for name in pins}
        for node in editor.finish().nodes:
            node.outputs = [own.get(name, name) for name in node.outputs]
        # The pins are inputs: constants would be folded, which would leave the kernels out.
        graph.inputs += [ValueInfo(name, self._expected[name].dtype, None) for name in pins]
        declared = {info.name: info.dtype for info in graph.outputs}
        graph.outputs = [ValueInfo(own.get(name, name), declared.get(name), None) for name in dict.fromkeys(names)]
        declare_outputs(graph)
        model = self._start(graph)
        feed = {**self._feed, **{name: self._expected[name] for name in pins}}

        def run() -> dict[str, Array]:
            results = model.run({info.name: feed[info.name] for info in model.inputs})
            return {name: results[own.get(name, name)] for name in names}

        return run


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _is_one_step_off(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape:
        return False
    steps = np.abs(found.astype(np.int64) - expected)
    return bool(steps.max() <= 1 and steps.sum() <= max(1, MOST_FLIPPED * steps.size))


def _maker(name: str, producers: Mapping[str, Node]) -> Node:
    """Return the node that computes a tensor, looking through the Identity that a decomposed operator ends in."""
    node = producers[name]
    while node.op == "Identity" and node.inputs[0] in producers:
        node = producers[node.inputs[0]]
    return node


def _nodes(graph: Graph, operators: Collection[str] | None = None) -> list[Node]:
    """Return the nodes of these operators, or all of them, in subgraphs too."""
    return [node for inner in graph.walk() for node in inner.nodes if operators is None or node.op in operators]


def _rounders(graph: Graph) -> list[Node]:
    """Return the nodes that round computed floats to 8 bits, for their output or inside a product."""
    types = tensor_types(graph)
    # A MatMulNBits is decomposed into these weights and a MatMul.
    in_blocks = {node.outputs[0] for node in _nodes(graph) if node.attrs.get("accuracy_level") == 4}

    def rounds(node: Node) -> bool:
        if node.op == "Cast":
            source = types.get(node.inputs[0])
            return source is not None and source.kind == "f" and types.get(node.outputs[0]) in (np.int8, np.uint8)
        return node.op in QUANTIZING or (node.op == "MatMul" and node.inputs[1] in in_blocks)

    return [node for node in _nodes(graph) if rounds(node) and node.inputs[0] not in graph.constants]


def _float_rankings(graph: Graph) -> list[Node]:
    types = tensor_types(graph)
    inputs = {node: types.get(node.inputs[0]) for node in _nodes(graph, RANKING)}
    return [node for node, dtype in inputs.items() if dtype is not None and dtype.kind == "f"]


def _perturb_input(editor: Rewriter, node: Node, seed: int) -> None:
    x, noise, perturbed = node.inputs[0], editor.name(), editor.name()
    attrs = {"low": 1 - PERTURBATION, "high": 1 + PERTURBATION, "seed": float(seed)}
    editor.insert(node, Node("RandomUniformLike", [x], [noise], attrs), Node("Mul", [x, noise], [perturbed]))
    editor.set_input(node, 0, perturbed)


def _nearest_sources(nodes: Iterable[Node], producers: Mapping[str, Node], known: Collection[str]) -> list[str]:
    """Return the last tensors among `known` that the first inputs of these nodes are computed from."""
    waiting = [name for node in nodes for name in node.inputs[:1]]
    seen, sources = set(waiting), []
    for name in waiting:
        if name in known:
            sources.append(name)
        elif name in producers:
            earlier = [source for source in producers[name].reads() if source not in seen]
            seen.update(earlier)
            waiting += earlier
    return sources


def _downstream(graph: Graph, origins: Collection[Node], pins: Collection[str]) -> set[str]:
    """Return the tensors that depend on any of `origins`, other than through a pin."""
    reached: set[str] = set()
    pins = set(pins)
    for node in graph.nodes:
        inside = [node, *(each for subgraph in node.subgraphs() for each in _nodes(subgraph))]
        if any(each in origins for each in inside) or any(x in reached and x not in pins for x in node.reads()):
            reached.update(node.outputs)
    return reached
