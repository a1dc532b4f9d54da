"""A model as plain data: what the reader makes, passes rewrite and the planner walks."""

from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .errors import printable
from .records import NamedTuple

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

SMALL_ARRAY_BYTES = 64
KEPT = "\0original"
"""Ends the name of a constant that only `Graph.original` reads."""


class ValueInfo(NamedTuple):
    """An input or output as the model declares it.

    A free size is its name, or None. `shape` or `dtype` is None where the model does not give it.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None


class Node:
    """One use of an operator.

    An omitted optional input or output is "". Attributes are int, float, str, arrays, Graphs, or tuples of those.
    `op` carries its domain, unless that is ONNX's own: "com.microsoft.QGemm". The runtime's fused forms are in the
    domain "weebill", which no file may use.
    """

    __slots__ = ("attrs", "inputs", "name", "op", "outputs")

    def __init__(
        self, op: str, inputs: list[str], outputs: list[str], attrs: dict[str, Any] | None = None, name: str = ""
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.outputs = outputs
        self.attrs = {} if attrs is None else attrs
        self.name = name or next(iter(outputs), "")

    def __str__(self) -> str:
        return f'{printable(self.op.removeprefix("weebill."))} "{printable(self.name)}"'

    def __repr__(self) -> str:
        return f"<{self} {self.inputs} -> {self.outputs}>"

    def function(self) -> Hashable:
        """Return a key that is equal only for nodes that do the same to their inputs."""
        if not self.attrs:
            return self.op, len(self.outputs)
        return self.op, len(self.outputs), *self.attrs, *map(value_key, self.attrs.values())

    def subgraphs(self) -> list["Graph"]:
        if not self.attrs or Graph not in map(type, self.attrs.values()):
            return []
        return [value for value in self.attrs.values() if type(value) is Graph]

    def reads(self) -> list[str]:
        """Return every name that the node reads: its inputs, and what its subgraphs take from outside."""
        names = [name for name in self.inputs if name]
        for graph in self.subgraphs():
            names += graph.captured()
        return names


class Graph:
    """Nodes in an order that can run, and the constants that they read.

    Once normalized, a name is defined once in the whole model, subgraphs included; every constant is in the outermost
    graph, C-contiguous, aligned and never written to; and every operator is in its current form.
    """

    overridable: tuple[ValueInfo, ...] = ()
    """The constants that are inputs too. They count as constants, until a feed holds one: see passes/overrides.py."""
    precision = "float32"
    """What the caller has asked its layers to compute in."""
    original: "Graph | None" = None
    """What an optimised graph with such constants was made from."""
    unfused: "Graph | None" = None
    """Any other optimised graph, as it was before fusion. Of its constants it holds only those that fusion used up."""

    def __init__(
        self,
        nodes: list[Node],
        inputs: list[ValueInfo],
        outputs: list[ValueInfo],
        constants: dict[str, Array] | None = None,
        metadata: dict[str, str] | None = None,
        dropped: tuple[str, ...] = (),
    ) -> None:
        self.nodes = nodes
        self.inputs = inputs
        self.outputs = outputs
        self.constants = {} if constants is None else constants
        self.metadata = {} if metadata is None else metadata
        self.dropped = dropped
        """The file's inputs that the chosen outputs do not need. A feed may still hold them."""

    def copy(self) -> "Graph":
        """Return a copy for passes to change. It shares the arrays."""
        other = Graph([], [*self.inputs], [*self.outputs], dict(self.constants), self.metadata, self.dropped)
        other.overridable, other.precision = self.overridable, self.precision
        for node in self.nodes:
            attrs = {name: value.copy() if type(value) is Graph else value for name, value in node.attrs.items()}
            other.nodes.append(Node(node.op, [*node.inputs], [*node.outputs], attrs, node.name))
        return other

    def walk(self) -> Iterator["Graph"]:
        """Yield this graph, then every graph nested in it."""
        yield self
        for node in self.nodes:
            for graph in node.subgraphs() if node.attrs else ():
                yield from graph.walk()

    def captured(self) -> list[str]:
        """Return the names that a subgraph takes from the graphs around it."""
        own = {info.name for info in self.inputs} | set(self.constants)
        own.update(name for node in self.nodes for name in node.outputs)
        read = [name for node in self.nodes for name in node.reads()] + [info.name for info in self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]


def value_key(value: Any) -> Hashable:
    """Return a key that is equal only for equal attributes or small arrays: 0.0 is not -0.0, nor int4 int8."""
    if type(value) is int:
        return value
    if type(value) is np.ndarray:
        if value.nbytes <= SMALL_ARRAY_BYTES and value.dtype.metadata is None:
            return value.dtype, value.shape, value.tobytes()
    elif type(value) is tuple:
        return tuple([item if type(item) is int else value_key(item) for item in value])
    elif isinstance(value, int | str | float):
        return repr(value) if isinstance(value, float) else value
    return object, id(value)
