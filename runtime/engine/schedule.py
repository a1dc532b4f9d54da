"""A graph laid out once as a flat list of instructions, which the planner then walks for each set of shapes."""

from collections.abc import Callable, Hashable
from itertools import count
from sys import intern
from typing import Any

import numpy as np

from .._kernels.planning import Instruction as Instruction
from ..errors import WeebillError, blame
from ..graph import Graph, Node, ValueInfo
from ..ops import create, find
from ..ops.base import Operator
from ..ops.control import Branch, If, Loop, Move, Repeating
from ..steps.tensor import INT64, Tensor, known
from ..steps.weights import WeightStore

SMALL_INPUT = 8
"""The most elements of an input that may be part of a plan's key."""


class SegmentStart:
    """Where a segment begins: the arrays that it is handed, and which of them count by value in its key."""

    __slots__ = ("by_value", "identity", "names", "position", "schedule")

    def __init__(self, schedule: int, position: int, names: tuple[str, ...], by_value: tuple[bool, ...]) -> None:
        self.schedule = schedule
        self.position = position
        self.names = names
        self.by_value = by_value
        self.identity = intern(repr((schedule, position, names, bytes(by_value))))
        """This stands for all the other fields in a key. Unlike a tuple, a string is hashed only once."""


class Schedule:
    """A graph as a flat list of instructions.

    Both branches of an If are laid out in line. A Loop's body is a schedule of its own. Clones share all of this.
    """

    _numbers = count()

    def __init__(self, graph: Graph, weights: WeightStore, captured: tuple[str, ...] | None = None) -> None:
        """`captured` is what a loop's body takes from the graphs around it, and None for a model's own graph."""
        self.presenter: Callable[[list[Any]], list[Any]] | None = None
        if captured is None and _is_presented(graph):
            from .objects import Presenter

            self.presenter = presenter = Presenter(graph)
            graph = presenter.graph
        self.declared_numbers = {
            index: x.name for index, x in enumerate(graph.outputs) if x.dtype is not None and not x.dtype.hasobject
        }
        captured = captured or ()
        self.weights = weights
        self.instructions: list[Instruction] = []
        self._shape_readers: dict[str, list[Operator]] = {}
        self._add_all(graph, [*[info.name for info in graph.inputs], *captured])
        firsts: dict[Hashable, Operator] = {}
        for instruction in self.instructions:
            if hasattr(op := instruction.op, "evaluate") and not op.stateful:
                instruction.signature = firsts.setdefault(op.node.function(), op)
        self.results = [self._source(info.name) for info in graph.outputs]
        self.readers: dict[str, int] = {}
        """How often each tensor's data is read."""
        self.last_use: dict[str, int] = {}
        for position, instruction in enumerate(self.instructions):
            self._note_reads(instruction.sources, position, instruction.op.reads_data)
        self._note_reads(self.results, len(self.instructions), True)
        names = tuple(info.name for info in graph.inputs) + captured
        keyed = self._keyed_inputs(graph, captured)
        self.start = SegmentStart(next(self._numbers), 0, names, tuple(name in keyed for name in names))

    def _source(self, name: str, packed: bool = False) -> str | Tensor | None:
        return self.weights.tensor(name, packed) if name in self.weights else name or None

    def _add_all(self, graph: Graph, given: list[str]) -> None:
        """A node that reads only a shape goes right after the tensor is made, so that it keeps nothing alive."""
        operators = self._create(graph)
        self._add_shape_readers(given)
        self._add(operators, graph)

    def _create(self, graph: Graph) -> dict[Graph, list[Operator]]:
        """Return the operators of a graph and of its Ifs' branches. Those that read only a shape are set aside."""
        operators: dict[Graph, list[Operator]] = {graph: []}
        for node in graph.nodes:
            op = create(node)
            if not op.reads_data and node.inputs[0] not in self.weights:
                self._shape_readers.setdefault(node.inputs[0], []).append(op)
                continue
            operators[graph].append(op)
            for branch in op.branches if isinstance(op, If) else ():
                operators |= self._create(branch)
        return operators

    def _add_shape_readers(self, names: list[str]) -> None:
        ready = [op for name in names for op in self._shape_readers.pop(name, ())]
        for op in ready:
            self._append(op, op.node.inputs, op.node.outputs)
            ready += self._shape_readers.pop(op.node.outputs[0], ())

    def _add(self, operators: dict[Graph, list[Operator]], graph: Graph) -> None:
        for op in operators[graph]:
            node = op.node
            if isinstance(op, If):
                self._add_branches(operators, op)
            elif isinstance(op, Repeating):
                self._add_loop(op)
            else:
                self._append(op, node.inputs, node.outputs)
            if self._shape_readers:
                self._add_shape_readers(node.outputs)

    def _append(self, op: Operator, inputs: list[str], outputs: list[str]) -> Instruction:
        sources = [self._source(name, index in op.weight_inputs) for index, name in enumerate(inputs)]
        self.instructions.append(Instruction(op, sources, outputs, type(op) is Branch, type(op) is Move))
        return self.instructions[-1]

    def _add_loop(self, op: Repeating) -> None:
        node = op.node
        captured = tuple(name for name in op.body.captured() if name not in self.weights)
        loop = self._append(op, [*node.inputs, *captured], [*node.outputs])
        try:
            loop.body = Schedule(op.body, self.weights, captured)
        except WeebillError as error:
            raise blame(node, error) from error
        if isinstance(op, Loop) and op.counts_trips:
            # The null character keeps these names apart from the graph's own.
            *uncut, trips = [f"\0{len(self.instructions)} {index}" for index in range(len(op.joins) + 1)]
            loop.outputs[:] = [*(node.outputs + [""] * op.carried)[: op.carried], *uncut, trips]
            for source, name, (axis, _) in zip(uncut, node.outputs[op.carried :], op.joins, strict=False):
                cut = create(Node("Slice", [source, "start", trips, "axis"], [name], name=node.name))
                sources: list[Any] = [source, known(np.array([0], INT64)), trips, known(np.array([axis], INT64))]
                self.instructions += [Instruction(cut, sources, [name], False, False)] if name else []

    def _add_branches(self, operators: dict[Graph, list[Operator]], op: If) -> None:
        node = op.node
        jumper = self._append(Branch(Node("If", node.inputs, [], name=node.name)), node.inputs, [])
        for graph in op.branches:
            self._add(operators, graph)
            results = [info.name for info in graph.outputs]
            move = self._append(Move(Node("If", results, node.outputs, name=node.name)), results, node.outputs)
            jumper.jump, jumper = len(self.instructions), move

    def _note_reads(self, sources: list[str | Tensor | None], position: int, data: bool) -> None:
        for name in sources:
            if isinstance(name, str):
                self.last_use[name] = position
                self.readers[name] = self.readers.get(name, 0) + data

    def _keyed_inputs(self, graph: Graph, captured: tuple[str, ...]) -> set[str]:
        """Return the small inputs that alone decide a shape or a branch. Their values become part of a plan's key."""
        small = [info.name for info in graph.inputs if _is_small(info)][:64]
        # For each tensor, a bit for every small input that its data depends on; -1 if it depends on more than those.
        origins = dict.fromkeys([*[info.name for info in graph.inputs], *captured], -1)
        origins.update({name: 1 << bit for bit, name in enumerate(small)})
        keyed = 0
        for instruction in self.instructions if small else ():
            op, origin = instruction.op, 0
            for index, name in enumerate(instruction.sources):
                if isinstance(name, str) and op.reads_data:
                    origin |= origins[name]
                    if index in op.shape_inputs and origins[name] > 0:
                        keyed |= origins[name]
            for name in instruction.outputs:
                origins[name] = -1 if op.dynamic or op.stateful else origin | origins.get(name, 0)
        return {name for bit, name in enumerate(small) if keyed >> bit & 1}


def _is_presented(graph: Graph) -> bool:
    names = {info.name for info in graph.outputs}
    lasts = [find(node.op) for node in graph.nodes if not names.isdisjoint(node.outputs)]
    return any(x.dtype is None or x.dtype.hasobject for x in graph.outputs) or any(hasattr(x, "present") for x in lasts)


def _is_small(info: ValueInfo) -> bool:
    shape = None if info.dtype is not None and info.dtype.hasobject else info.shape
    return shape is not None and len(shape) < 2 and all(isinstance(n, int) and n <= SMALL_INPUT for n in shape)
