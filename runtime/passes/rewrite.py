"""An index of a normalized graph that stays right while passes change it.

A rewrite finds the last node of a pattern and replaces that node alone. Whatever nobody reads any more, nodes and
constants, then goes by itself:

    for node in graph.nodes("Mul"):
        if found := graph.match(node, ("Mul", "x", ("Sigmoid", "x"))):
            graph.replace(node, Node("Swish", [found["x"]], node.outputs, name=node.name))

Names are unique, so one index covers all subgraphs. Never change a node's op, inputs or outputs directly, and never
write to a constant, which other nodes may share.
"""

from collections.abc import Iterable, Iterator
from math import inf, isclose
from typing import Any, TypeAlias

import numpy as np

from ..graph import Array, Graph, Node, Shape
from ..system.huge_pages import Slabs

Pattern: TypeAlias = "str | float | tuple[Any, ...]"
Match: TypeAlias = dict[Any, Any]

COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "And", "Or", "Xor", "Equal"})
FLOAT_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "weebill.PackedMatMul")


class Rewriter:
    def __init__(self, graph: Graph, slabs: Slabs | None = None) -> None:
        self.graph = graph
        """The outermost graph. Its list of nodes, like a subgraph's, is empty until `finish`."""
        self.constants = graph.constants
        self.slabs = slabs or Slabs()
        """Memory for weights that a pass lays out anew. On the heap they would leave a hole once they are prepacked."""
        self.rescaled: dict[str, tuple[str, Shape, Array]] = {}
        """Maps weights that a pass has scaled to the product's name, the shape that it was made in, and the factors."""
        self.float16_layers: set[str] = set()
        """The names of the layers that are to compute in float16, where they can."""
        self.quant_params: dict[Node, Any] = {}
        """The parameters of each QuantizeLinear and DequantizeLinear that several passes have asked for."""
        self._producers: dict[str, Node] = {}
        self._uses: dict[str, dict[tuple[Node, int], None]] = {}
        self._returned: dict[str, int] = {}
        self._by_op: dict[str, dict[Node, None]] = {}
        # A node's graph, and a key that sorts it after what it reads. Keys end in inf, to leave room before them.
        self._homes: dict[Node, Graph] = {}
        self._keys: dict[Node, tuple[float, ...]] = {}
        self._members: dict[Graph, dict[Node, None]] = {}
        self._inputs: set[str] = set()
        self._count = 0
        self._link_graph(graph, ())

    def nodes(self, *ops: str) -> Iterator[Node]:
        """Yield the nodes of these operators, or all, in an order that can run.

        Nodes that go meanwhile are skipped, and those that are added meanwhile are not visited.
        """
        keys = self._keys
        found = [node for op in ops for node in self._by_op.get(op, ())] if ops else keys
        return filter(keys.__contains__, sorted(found, key=keys.__getitem__))

    def members(self, graph: Graph) -> list[Node]:
        """Return the nodes of one graph, in their order."""
        return sorted(self._members[graph], key=self._keys.__getitem__)

    def has(self, *ops: str) -> bool:
        return any(map(self._by_op.get, ops))

    def home(self, node: Node) -> Graph:
        return self._homes[node]

    def earliest(self, nodes: Iterable[Node]) -> Node:
        return min(nodes, key=self._keys.__getitem__)

    def producer(self, name: str, *ops: str) -> Node | None:
        """Return the node that makes `name`. With `ops`, it must be one of those operators."""
        node = self._producers.get(name)
        return node if node is not None and (not ops or node.op in ops) else None

    def readers(self, name: str) -> list[Node]:
        """Return the nodes that read `name`, in any graph. It may be an output too: see `is_output`."""
        return list({node: None for node, _ in self._uses.get(name, ())})

    def is_output(self, name: str) -> bool:
        """Return whether the model or one of its subgraphs returns `name`."""
        return bool(self._returned.get(name))

    def is_used(self, name: str) -> bool:
        return bool(self._uses.get(name) or self._returned.get(name))

    def sole_reader(self, name: str, *ops: str) -> Node | None:
        """Return the node that has the only use of `name`, if it is in its producer's graph and among any `ops`."""
        uses = self._uses.get(name, ())
        if len(uses) != 1 or self.is_output(name):
            return None
        ((node, _),) = uses
        producer = self._producers.get(name)
        if producer is not None and self._homes[producer] is not self._homes[node]:
            return None
        return node if not ops or node.op in ops else None

    def sole_producer(self, name: str, *ops: str) -> Node | None:
        """Return the producer of `name` only if that has a sole reader, which may therefore absorb the node."""
        node = self.producer(name, *ops)
        return node if node is not None and self.sole_reader(name) is not None else None

    def scalar(self, name: str, max_ndim: int = 1) -> float | None:
        """Return the number in a constant of one element, unless its rank, which broadcasts, is above `max_ndim`."""
        value = self.constants.get(name)
        if value is None or value.size != 1 or value.ndim > max_ndim or value.dtype.hasobject:
            return None
        return value.item()  # type: ignore[no-any-return]

    def split_constant(self, node: Node) -> "tuple[str, Array] | None":
        """Return a binary node's other input and its constant, which is its second input, or either if they commute."""
        if len(node.inputs) == 2:
            a, b = node.inputs
            if b in self.constants:
                return a, self.constants[b]
            if a in self.constants and node.op in COMMUTATIVE:
                return b, self.constants[a]
        return None

    def match(self, node: Node, pattern: tuple[Any, ...]) -> Match | None:
        """Match the nodes that end in `node` against a pattern: a tuple of an operator and a pattern for each input.

        - A string stands for any tensor, the same one wherever it recurs. The result maps it to the tensor's name.
        - A number stands for a scalar constant, as `is_close` compares them.
        - An operator written "ReduceMean:mean" also maps "mean" to its node, whose attributes the caller must check.

        Inputs that commute are tried both ways. Nothing outside the match may use a tensor made inside it.
        """
        for found in self._match_node(node, pattern, {}):
            inside = {key for key in found if isinstance(key, Node)}
            if all(self._is_private(inner, inside, self._homes[node]) for inner in inside if inner is not node):
                return found
        return None

    def _is_private(self, node: Node, inside: set[Node], home: Graph) -> bool:
        return self._homes[node] is home and not any(
            self.is_output(name) or any(reader not in inside for reader, _ in self._uses.get(name, ()))
            for name in node.outputs
        )

    def _match_node(self, node: Node, pattern: tuple[Any, ...], found: Match) -> Iterator[Match]:
        op, _, label = pattern[0].partition(":")
        if node.op == op and len(node.inputs) == len(pattern) - 1 and found.get(label, node) is node:
            found = {**found, node: None, label or node: node}
            yield from self._match_inputs(node.inputs, pattern[1:], found)
            if op in COMMUTATIVE:
                yield from self._match_inputs(node.inputs[::-1], pattern[1:], found)

    def _match_inputs(self, names: list[str], patterns: tuple[Pattern, ...], found: Match) -> Iterator[Match]:
        if not names:
            yield found
            return
        name, pattern = names[0], patterns[0]
        options: Iterable[Match] = ()
        if isinstance(pattern, str):
            if found.get(pattern, name) == name:
                options = [{**found, pattern: name}]
        elif isinstance(pattern, tuple):
            node = self._producers.get(name)
            if node is not None and node.outputs[0] == name:
                options = self._match_node(node, pattern, found)
        elif (value := self.scalar(name)) is not None and is_close(value, pattern):
            options = [found]
        for option in options:
            yield from self._match_inputs(names[1:], patterns[1:], option)

    def name(self, hint: str = "t") -> str:
        """Return an unused name for a tensor."""
        while True:
            self._count += 1
            name = f"{hint}~{self._count}"
            if name not in self._producers and name not in self.constants and name not in self._inputs:
                return name

    def constant(self, value: Array, hint: str = "c") -> str:
        """Add a constant, and return its name."""
        name = self.name(hint)
        self.constants[name] = np.asarray(value, order="C")
        return name

    def insert(self, before: Node, *nodes: Node) -> None:
        """Add nodes just before another, in its graph."""
        self._insert(self._homes[before], self._keys[before], nodes)

    def prepend(self, *nodes: Node) -> None:
        """Add nodes at the start of the outermost graph."""
        self._insert(self.graph, (0, inf), nodes)

    def append(self, *nodes: Node) -> None:
        """Add nodes at the end of the outermost graph."""
        self._insert(self.graph, (inf,), nodes)

    def rename(self, old: str) -> str:
        """Give a constant or a node's output a new name, and return it. If the model returns `old`, define it anew."""
        new = self.name(old)
        if old in self.constants:
            self.constants[new] = self.constants.pop(old)
        else:
            node = self._producers[new] = self._producers.pop(old)
            node.outputs = [new if name == old else name for name in node.outputs]
        self.redirect(old, new)
        if self._returned.get(old, 0) > sum(info.name == old for info in self.graph.outputs):
            for inner in self._members:
                for index, info in enumerate(inner.outputs):
                    if info.name == old and inner is not self.graph:
                        inner.outputs[index] = info._replace(name=new)
                        self._returned[old] -= 1
                        self._returned[new] = self._returned.get(new, 0) + 1
        return new

    def replace(self, node: Node, *nodes: Node) -> None:
        """Put `nodes` in the place of `node`. They, or constants, must define those of its outputs that are in use."""
        home, key = self._homes[node], self._keys[node]
        read = self._unlink(node)
        if nodes:
            self._insert(home, key, nodes[:-1])
            self._link(nodes[-1], home, key)
        self._release(read)

    def set_input(self, node: Node, index: int, name: str) -> None:
        """Change an input of a node; an index past its last adds one."""
        old = node.inputs[index] if index < len(node.inputs) else ""
        node.inputs += [""] * (index + 1 - len(node.inputs))
        self._uses.get(old, {}).pop((node, index), None)
        node.inputs[index] = name
        if name:
            self._uses.setdefault(name, {})[node, index] = None
        self._release([old])

    def redirect(self, old: str, new: str) -> None:
        """Make the readers of `old` read `new`. An output keeps its name, and so its producer."""
        uses = self._uses.pop(old, {})
        for node, index in uses:
            node.inputs[index] = new
        self._uses.setdefault(new, {}).update(uses)
        self._release([old])

    def bypass(self, node: Node, *names: str) -> None:
        """Remove a node whose outputs equal the tensors `names`. An Identity stays for each that a graph returns."""
        pairs = [(old, new) for old, new in zip(node.outputs, names, strict=False) if old]
        kept = [Node("Identity", [new], [old], name=node.name) for old, new in pairs if self.is_output(old)]
        for old, new in pairs:
            self.redirect(old, new)
        if node in self._keys:
            self.replace(node, *kept)

    def finish(self) -> Graph:
        """Drop what is unused, and bring the lists of nodes up to date."""
        self._release([name for name in (*self._producers, *self.constants) if not self._uses.get(name)])
        for home in self._members:
            home.nodes = self.members(home)
        return self.graph

    def _insert(self, home: Graph, key: tuple[float, ...], nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._count += 1
            self._link(node, home, (*key[:-1], self._count, inf))

    def _link_graph(self, graph: Graph, prefix: tuple[float, ...]) -> None:
        self._members[graph] = {}
        self._inputs.update(info.name for info in graph.inputs)
        self._insert(graph, (*prefix, inf), graph.nodes)
        # The list would keep replaced nodes alive, and the weights in their attributes.
        graph.nodes = []
        for info in graph.outputs:
            self._returned[info.name] = self._returned.get(info.name, 0) + 1

    def _link(self, node: Node, home: Graph, key: tuple[float, ...]) -> None:
        self._homes[node] = home
        self._keys[node] = key
        self._members[home][node] = None
        self._by_op.setdefault(node.op, {})[node] = None
        # A new node often starts from the lists of the one that it replaces.
        node.inputs = list(node.inputs)
        uses = self._uses
        for index, name in enumerate(node.inputs):
            if name in uses:
                uses[name][node, index] = None
            elif name:
                uses[name] = {(node, index): None}
        for name in node.outputs:
            if name:
                self._producers[name] = node
        if node.attrs:
            for graph in node.subgraphs():
                self._link_graph(graph, key)

    def _unlink(self, node: Node) -> list[str]:
        """Take a node and its subgraphs out of the index, and return the names that they read."""
        read = list(node.inputs)
        if node.attrs:
            for graph in node.subgraphs():
                graph.nodes = self.members(graph)
                for inner in graph.nodes:
                    read += self._unlink(inner)
                del self._members[graph]
                for info in graph.outputs:
                    self._returned[info.name] -= 1
                    read.append(info.name)
        del self._members[self._homes.pop(node)][node], self._keys[node], self._by_op[node.op][node]
        for index, name in enumerate(node.inputs):
            if name:
                del self._uses[name][node, index]
        for name in node.outputs:
            if self._producers.get(name) is node:
                del self._producers[name]
        return read

    def _release(self, names: list[str]) -> None:
        """Drop whichever of these tensors are unused, and then whatever only they needed."""
        uses, returned = self._uses, self._returned
        while names:
            name = names.pop()
            if not uses.get(name) and not returned.get(name):
                node = self._producers.get(name)
                if node is None:
                    self.constants.pop(name, None)
                elif not any(map(self.is_used, node.outputs)):
                    names += self._unlink(node)


def other_input(node: Node, name: str) -> str:
    """Return the input of a binary node that is not `name`."""
    first, second = node.inputs
    return second if first == name else first


def is_close(value: float, wanted: float) -> bool:
    """Return whether `value` is `wanted` to six digits, or rounded to float16. A multiple of 0.5 must be exact."""
    inexact = wanted * 2 % 1 != 0
    return value == wanted or (inexact and (isclose(value, wanted, rel_tol=3e-6) or value == float(np.float16(wanted))))
