"""If and Loop. The schedule lays an If out as a Branch and two Moves, and gives a Loop its body to call."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .. import limits
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Graph, Node, Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import REQUIRED, Operator

Body: TypeAlias = Callable[[list[Array], int], list[Array]]
"""Runs one trip. It is also told how many are sure to follow."""


class If(Operator):
    names = ("If",)
    stable_since = 13
    attributes = {"then_branch": REQUIRED, "else_branch": REQUIRED}
    most_outputs = None
    output_types = (None,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.branches = [subgraph(self, name, 0, len(node.outputs)) for name in self.attributes]


class Branch(Operator):
    shape_inputs = (0,)

    def taken(self, condition: Tensor | None) -> bool:
        assert condition is not None
        return bool(_single("the condition", condition.data))


class Move(Operator):
    """Gives the results of one side of an If the names of its outputs."""

    arity = (0, None)

    def plan(self, builder: Builder, *results: Tensor) -> list[Tensor]:
        return list(results)


class Repeating(Operator):
    """Runs a subgraph many times. The schedule gives `iterate` a function for that."""

    dynamic = True
    most_outputs = None
    output_types = (None,)
    body: Graph
    in_line = True
    """Whether the planner tries to keep all its trips inside the segment: see engine/loops."""

    def iterate(self, body: Body, *arguments: "Array | None") -> list[Array]:
        """Arguments: the node's inputs, then what the body takes from the graphs around it."""
        raise NotImplementedError


class Loop(Repeating):
    names: ClassVar[tuple[str, ...]] = ("Loop",)
    stable_since = 13
    attributes: ClassVar[Mapping[str, Any]] = {"body": REQUIRED}
    arity = (0, None)
    shape_inputs = (0, 1)
    typed_results = slice(1, None)

    def __init__(self, node: Node) -> None:
        # The trip count and the condition are optional, so the usual check of omitted inputs sees only the rest.
        super().__init__(Node(node.op, node.inputs[2:], node.outputs, node.attrs, node.name))
        self.node = node
        node.inputs += [""] * (2 - len(node.inputs))
        self.carried = len(node.inputs) - 2
        self.body = subgraph(self, "body", 2 + self.carried, 1 + max(self.carried, len(node.outputs)))
        self._decides = _computes_condition(self.body)
        self.joins = [(0, True)] * (len(self.body.outputs) - 1 - self.carried)
        """For each scan output, the axis along which the trips' results are joined, and whether that axis is new."""

    @property
    def counts_trips(self) -> bool:
        """Return whether its last result is the number of trips, to which the schedule then cuts each scan output.

        So a loop that data ends can run in compiled code too, with room in those for all the trips that it may make.
        """
        has_limit_and_condition = all(self.node.inputs[:2]) and self._decides
        return has_limit_and_condition and bool(self.joins) and all(is_new for _, is_new in self.joins)

    def declared_shapes(self, condition: Shape) -> tuple[Shape, Shape]:
        """Return the shapes of the body's counter and condition, which it may declare as lists of one."""
        counter, flag = (None if info.shape is None else (1,) * len(info.shape) for info in self.body.inputs[:2])
        return counter or (), condition if flag is None else flag

    def iterate(self, body: Body, *arguments: "Array | None") -> list[Array]:
        limit, condition = arguments[:2]
        values = [array for array in arguments[2:] if array is not None]
        carried, captured = values[: self.carried], values[self.carried :]
        trips = None if limit is None else int(_single("the trip count", limit))
        going = np.asarray(True) if condition is None else condition
        counter, flag = self.declared_shapes(going.shape)
        going = going if going.size != 1 else going.reshape(flag)
        scans: list[list[Array]] = [[] for _ in self.body.outputs[1 + self.carried :]]
        trip, is_counted = 0, condition is None or not self._decides
        while (trips is None or trip < trips) and (condition is None or _single("the condition", going)):
            if trip == 1 and is_counted and (trips is None or trips > limits.LOOP_TRIPS):
                fate = "never end" if trips is None else f"make {trips:,} trips"
                raise InputError(f"it would {fate}, and the limit is {limits.LOOP_TRIPS:,} trips")
            following = trips - trip - 1 if is_counted and trips else 0
            going, *results = body([np.full(counter, trip, np.int64), going, *carried, *captured], following)
            carried = results[: self.carried]
            for scan, result in zip(scans, results[self.carried :], strict=True):
                scan.append(result)
            trip += 1
        joined = [self._joined(index, scan) for index, scan in enumerate(scans)]
        return carried + joined + ([np.array([trip], np.int64)] if self.counts_trips else [])

    def _joined(self, index: int, scan: list[Array]) -> Array:
        """Return the scan output at this position among them, from its result in each trip."""
        for trip, result in enumerate(scan):
            if result.shape != scan[0].shape:
                raise InputError(f"a scan output changes its shape to {show_shape(result.shape)} in trip {trip}")
        info = self.body.outputs[1 + self.carried + index]
        sizes = [size if isinstance(size, int) else 0 for size in info.shape or ()]
        return np.stack(scan) if scan else np.empty((0, *sizes), info.dtype or np.float32)


def _computes_condition(body: Graph) -> bool:
    """Return whether a loop's condition can change after the first trip."""
    name = body.outputs[0].name
    for node in reversed(body.nodes):
        if name in node.outputs:
            if node.op != "Identity" or not node.inputs:
                return True
            name = node.inputs[0]
    return any(info.name == name for info in (body.inputs[0], *body.inputs[2:]))


def subgraph(op: Operator, name: str, inputs: int, outputs: int) -> Graph:
    graph = op.attrs[name]
    if not isinstance(graph, Graph):
        raise ModelError(f'attribute "{name}" must be a graph')
    if len(graph.inputs) != inputs or len(graph.outputs) < outputs:
        raise ModelError(
            f"its {name} has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, "
            f"but needs {inputs} and {outputs}"
        )
    return graph


def _single(what: str, array: Array) -> int | float:
    if array.size != 1:
        raise InputError(f"{what} must be one value, but has shape {show_shape(array.shape)}")
    value: int | float = array.item()
    return value
