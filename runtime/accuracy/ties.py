"""Tells a real difference from a close call: a value next to a tie that rounds or ranks the other way.

Two right runtimes differ in the last bit of a float. Where that bit decides an 8-bit code or a ranking, all that
follows may differ by far more. Two experiments tell that from a fault:

- The model runs with the reference's codes and indices in the place of its own. Then every tensor must match, but for
  a few codes that are one apart, and for indices of equal values.
- The model runs several times, with each value shaken a little before it is rounded. That shows how far rounding alone
  moves a tensor. It bounds the outputs of the ordinary run, and whatever follows codes that the reference lacks.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..graph import Array, Graph, Node, ValueInfo
from ..model import Model
from ..passes.rewrite import Rewriter
from ..passes.types import declare_outputs, tensor_types
from .channels import Channels
from .difference import Difference, is_measured, scales

Tensors = Mapping[str, Array]

QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear")
RANKING = ("TopK", "ArgMax", "ArgMin")
SHAKE = 2e-3
SHAKEN_RUNS = 8
MOST_FLIPPED = 0.25
"""The share of a tensor's codes that may lie on a tie. Averages of a few codes often do."""


class CloseCalls:
    """`read` returns a new normalized graph that gives all of `expected`, and `start` makes a model of one."""

    def __init__(
        self,
        read: Callable[[], Graph],
        start: Callable[[Graph], Model],
        feed: Tensors,
        expected: Tensors,
        tolerance: float,
    ) -> None:
        self._read, self._start, self._feed = read, start, feed
        self._expected, self._tolerance = expected, tolerance
        graph = read()
        producers = {name: node for node in graph.nodes for name in node.outputs}
        makers = {name: _maker(name, producers) for name in expected if name in producers}
        rounders = _rounders(graph)
        self._codes = {name for name, node in makers.items() if node in rounders and expected[name].dtype.kind != "f"}
        self._ranks = {name: node for name, node in makers.items() if node.op in RANKING}
        self._loose = not {makers[name] for name in self._codes}.issuperset(rounders)
        """The reference lacks some codes."""
        self._rounds = bool(rounders)
        self.rounded: list[str] = []
        """The tensors that differ by rounding alone."""
        self.reordered: list[str] = []
        """Those that differ in the order of ties alone."""

    def faults(self, found: Tensors, outputs: Sequence[str]) -> dict[str, Array]:
        """Of the tensors `found` in ordinary runs, those that differ for another reason, in the reference's order."""
        pins = [*self._codes, *self._ranks]
        pinned = self._pinned_run(pins, [*self._expected]) if pins else found
        suspects = {}
        for name in self._expected:
            if self._matches(pinned[name], name):
                continue
            if name in self._codes and _is_one_code_off(pinned[name], self._expected[name]):
                self.rounded.append(name)
            elif name in self._ranks and self._is_tie(name, pinned):
                self.reordered.append(name)
            else:
                suspects[name] = pinned[name]
        if suspects and not self._loose:
            return suspects
        # Giving every tensor undoes fusions, so the fused steps must answer for the outputs too.
        if self._ranks:
            found = self._pinned_run([*self._ranks], [*self._ranks, *outputs])
            for name in [name for name in self._ranks if not self._matches(found[name], name)]:
                if self._is_tie(name, found):
                    self.reordered.append(name)
                elif not self._rounds:
                    suspects[name] = found[name]
        for name in outputs:
            alike = is_measured(found[name]) and found[name].shape == self._expected[name].shape
            if alike and name not in self.rounded + self.reordered and not self._matches(found[name], name):
                suspects[name] = found[name]
        if suspects and self._rounds:
            shaken = self._shaken_runs([*suspects])
            for name in [*suspects]:
                if _is_within(suspects[name], self._expected[name], [run[name] for run in shaken], self._tolerance):
                    self.rounded.append(name)
                    del suspects[name]
        return suspects

    def _matches(self, found: Array, name: str) -> bool:
        return Difference(found, self._expected[name]).amount <= self._tolerance

    def _pinned_run(self, pins: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
        """Each node still makes its own codes or indices, but the readers of `pins` get the reference's."""
        graph = self._read()
        editor = Rewriter(graph)
        wanted = [*names, *(node.inputs[0] for node in self._ranks.values())]
        own = {name: editor.name(name) for name in pins}
        for node in editor.finish().nodes:
            node.outputs = [own.get(name, name) for name in node.outputs]
        # As inputs: constants would be folded, and leave the kernels out.
        graph.inputs += [ValueInfo(name, self._expected[name].dtype, None) for name in own]
        declared = {info.name: info.dtype for info in graph.outputs}
        graph.outputs = [ValueInfo(own.get(name, name), declared.get(name), None) for name in dict.fromkeys(wanted)]
        declare_outputs(graph)
        results = self._run(self._start(graph), {name: self._expected[name] for name in own})
        return {name: results[own.get(name, name)] for name in wanted}

    def _is_tie(self, name: str, results: Tensors) -> bool:
        """Whether both pick equal values, each from a place of its own."""
        node, picks = self._ranks[name], [results[name], self._expected[name]]
        x, axis = results[node.inputs[0]], node.attrs.get("axis", -1 if node.op == "TopK" else 0)
        if picks[0].shape != picks[1].shape:
            return False
        if node.op != "TopK" or name not in node.outputs[:1]:
            picks = [indices if indices.ndim == x.ndim else np.expand_dims(indices, axis) for indices in picks]
            for indices in picks:
                inside = indices.dtype.kind == "i" and 0 <= indices.min() <= indices.max() < x.shape[axis]
                if not inside or not np.diff(np.sort(indices, axis), axis=axis).all():
                    return False
            picks = [np.take_along_axis(x, indices, axis) for indices in picks]
        ours, theirs = picks if node.attrs.get("sorted", 1) else [np.sort(values, axis) for values in picks]
        return Difference(ours, theirs).amount <= self._tolerance

    def _shaken_runs(self, names: Sequence[str]) -> list[dict[str, Array]]:
        graph = self._read()
        graph.outputs = [info for info in graph.outputs if info.name in names]
        rounders = _rounders(graph)
        editor = Rewriter(graph)
        for seed, node in enumerate(rounders):
            x, noise, shaken = node.inputs[0], editor.name(), editor.name()
            attrs = {"low": 1 - SHAKE, "high": 1 + SHAKE, "seed": float(seed)}
            editor.insert(node, Node("RandomUniformLike", [x], [noise], attrs), Node("Mul", [x, noise], [shaken]))
            editor.set_input(node, 0, shaken)
        model = self._start(editor.finish())
        return [self._run(model, {}) for _ in range(SHAKEN_RUNS)]

    def _run(self, model: Model, more: Tensors) -> dict[str, Array]:
        feed = {**self._feed, **more}
        return model.run({info.name: feed[info.name] for info in model.inputs})


def _maker(name: str, producers: Mapping[str, Node]) -> Node:
    """An operator that is spelled out in others ends in an Identity."""
    node = producers[name]
    while node.op == "Identity" and node.inputs[0] in producers:
        node = producers[node.inputs[0]]
    return node


def _rounders(graph: Graph) -> list[Node]:
    """The nodes that turn computed floats into codes."""
    types = tensor_types(graph)
    found = []
    for node in (node for inner in graph.walk() for node in inner.nodes):
        source, result = (types.get(names[0]) if names else None for names in (node.inputs, node.outputs))
        narrows = node.op == "Cast" and source is not None and source.kind == "f" and result in (np.int8, np.uint8)
        if (narrows or node.op in QUANTIZING) and node.inputs[0] not in graph.constants:
            found.append(node)
    return found


def _is_one_code_off(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape:
        return False
    steps = np.abs(found.astype(np.int64) - expected)
    return bool(steps.max() <= 1 and steps.sum() <= max(1, MOST_FLIPPED * steps.size))


def _is_within(found: Array, expected: Array, shaken: Sequence[Array], tolerance: float) -> bool:
    """Whether `found` is no further from `expected` than the shaken runs are from each other, at worst and in all."""
    if any(x.shape != expected.shape for x in [found, *shaken]):
        return False
    if not is_measured(found):
        return bool(((found == expected) | (np.stack(shaken) != found).any(0)).all())
    if Difference(found, expected).amount == np.inf:
        return False
    channels = Channels([expected])
    values = np.array([channels.rows(x) for x in [found, expected, *shaken]], np.float64)
    values[~np.isfinite(values)] = 0
    gaps, runs = np.abs(values[0] - values[1]), values[2:]
    gaps[gaps <= tolerance * scales(channels)[:, None]] = 0
    reach = np.ptp(runs, axis=0).max(1, keepdims=True)
    # A channel in which no code happened to flip is as free as its kin: the fractions, or the others.
    for kin in (channels.peaks <= 1, channels.peaks > 1):
        reach[kin] = reach[kin].max(initial=0)
    if (gaps > 1.5 * reach).any():
        return False
    reach[reach == 0] = 1
    usual = np.square(np.diff(runs, axis=0) / reach).sum() / (len(runs) - 1)
    return bool(np.square(gaps / reach).sum() <= 4 * usual + 1.5**2)
