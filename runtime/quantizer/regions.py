"""Which tensors of a convolutional network are int8, given the layers that are.

A tensor is quantized once, for all of its int8 readers. Between two int8 layers, the nodes that only move, pool, join
or add tensors work on int8 too, so that no floats appear.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..graph import Graph, Node
from .editing import all_nodes

_MOVES = ("Split", "Slice", "Reshape", "Transpose", "MaxPool", "Resize", "DepthToSpace", "SpaceToDepth")
_CLAMPS = ("Relu", "Clip")
_CHEAP = (*_CLAMPS, "LeakyRelu", "HardSigmoid", "HardSwish", "Add", "Sub", "Mul", "Div")
"""The operators of the activations that a convolution applies in its epilogue."""
_COSTLY = ("Sigmoid", "Tanh", "Erf", "Softplus", "Mish", "Gelu", "Elu", "Selu", "Swish")
"""The operators of the activations that are faster as a table of 256 values."""


class Activation(NamedTuple):
    """The nodes that follow a layer and depend on nothing but one of its values. `output` is what they make."""

    output: str
    nodes: tuple[Node, ...] = ()

    @property
    def is_costly(self) -> bool:
        return any(node.op in _COSTLY for node in self.nodes)


class Int8Nodes(NamedTuple):
    """The nodes that read int8 tensors, in the graph's order, and the tensors that come out of such nodes."""

    nodes: list[Node]
    made: set[str]


class Regions:
    """The structure of a network whose convolutions `layers` may be int8."""

    def __init__(self, graph: Graph, layers: Sequence[Node]) -> None:
        self._constants = graph.constants
        self._nodes = all_nodes(graph)
        self._layers = set(layers)
        self._returned = {info.name for inner in graph.walk() for info in inner.outputs}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self._nodes:
            for name in dict.fromkeys(node.inputs):
                self.readers[name].append(node)
        self.activations = {node: self._activation(node, _CHEAP + _COSTLY) for node in layers}
        within = {node for activation in self.activations.values() for node in activation.nodes}
        self._links = {node for node in self._nodes if node not in within and self._can_link(node)}
        self.activations |= {node: self._activation(node, _CLAMPS) for node in self._links if node.op == "Add"}
        self.whole = self.int8_nodes(layers)
        """These nodes are int8 when all the layers are."""

    def _activation(self, source: Node, operators: Collection[str]) -> Activation:
        """Return the longest run of `operators` after a node of which nothing else reads any tensor but the last."""
        found = Activation(source.outputs[0])
        names, nodes = [found.output], list[Node]()
        for name in names:
            for node in self.readers[name]:
                if node.op in operators and node not in nodes and all(self._is_among(x, names) for x in node.inputs):
                    if not self._returned.isdisjoint(names):
                        return found
                    nodes.append(node)
                    if all(reader in nodes for inner in names for reader in self.readers[inner]):
                        found = Activation(node.outputs[0], tuple(nodes))
                    names.append(node.outputs[0])
        return found

    def _is_among(self, name: str, names: Collection[str]) -> bool:
        """Return whether an input is one of these tensors, a scalar constant, or omitted."""
        return not name or name in names or (name in self._constants and self._constants[name].size == 1)

    def _can_link(self, node: Node) -> bool:
        """Return whether a node can work on int8 tensors between two layers."""
        if node.op in ("Add", "Concat"):
            return not any(name in self._constants for name in node.inputs)
        if node.op == "Resize":
            is_cropping = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
            return node.attrs.get("mode", "nearest") == "nearest" and not is_cropping
        return node.op == "Split" or (node.op in _MOVES and len(node.outputs) == 1)

    def inputs(self, node: Node) -> list[str]:
        """Return the tensors that an int8 node reads as int8."""
        return node.inputs if node.op in ("Add", "Concat") else node.inputs[:1]

    def outputs(self, node: Node) -> list[str]:
        """Return the tensors that an int8 node can write as int8. A layer's or a sum's come after its activation."""
        return [self.activations[node].output] if node in self.activations else node.outputs

    def int8_nodes(self, layers: Collection[Node]) -> Int8Nodes:
        """Return these layers, and the links that lie on the way from one of them to another."""
        layers = set(layers)
        made: set[str] = set()
        reached = []
        for node in self._nodes:
            enough = any if node.op == "Concat" else all
            if node in layers or (node in self._links and enough(name in made for name in self.inputs(node))):
                reached.append(node)
                made.update(self.outputs(node))
        wanted: set[str] = set()
        nodes = []
        for node in reversed(reached):
            if node in layers or not wanted.isdisjoint(self.outputs(node)):
                nodes.append(node)
                wanted.update(self.inputs(node))
        return Int8Nodes(nodes[::-1], {name for node in nodes for name in self.outputs(node)} & wanted)

    def groups(self) -> list[list[str]]:
        """Return all tensors that can be int8, in groups that share a scale because only moves and joins link them."""
        groups = {name: [name] for node in self.whole.nodes for name in self.inputs(node)}
        for node in self.whole.nodes:
            if node in self._links and node.op != "Add":
                members = [name for name in (*self.inputs(node), *node.outputs) if name in groups]
                merged = [*dict.fromkeys(name for member in members for name in groups[member])]
                groups |= dict.fromkeys(merged, merged)
        return [*{id(group): group for group in groups.values()}.values()]

    def depths(self) -> dict[str, int]:
        """Return for each tensor the most layers that lie on one way to it."""
        depths: dict[str, int] = defaultdict(int)
        for node in self._nodes:
            depth = max((depths[name] for name in node.inputs), default=0) + (node in self._layers)
            depths |= dict.fromkeys(filter(None, node.outputs), depth)
        return depths

    def private_tensors(self) -> dict[str, list[Node]]:
        """Return the int8 tensors that no link reads or makes, each with the layers that read it."""
        links = [node for node in self.whole.nodes if node in self._links]
        linked = {name for node in links for name in (*self.inputs(node), *self.outputs(node))}
        private = defaultdict(list)
        for node in self.whole.nodes:
            if node in self._layers and node.inputs[0] not in linked:
                private[node.inputs[0]].append(node)
        return private

    def sources(self) -> dict[Node, dict[Node | None, float]]:
        """Return for each layer the layers whose int8 tensors reach it, with their shares. None stands for floats."""
        shares: dict[str, dict[Node | None, float]] = {}
        found = {}
        for node in self.whole.nodes:
            mixed: dict[Node | None, float] = defaultdict(float)
            names = self.inputs(node)
            for name in names:
                for source, share in shares.get(name, {None: 1}).items():
                    mixed[source] += share / len(names)
            if node in self._layers:
                found[node], mixed = mixed, {node: 1}
            shares |= dict.fromkeys(self.outputs(node), mixed)
        return found
