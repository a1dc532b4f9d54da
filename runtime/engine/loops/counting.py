"""Works out, for all trips at once, the small integers and flags that follow from a loop's counter alone.

They tell how many trips a loop makes, and where a slice lies in each. Their arrays have the trips along a new first
axis, whose size is 1 for a value that is the same in all.
"""

from collections.abc import Callable
from operator import is_
from typing import Any, TypeVar

import numpy as np

from ... import limits
from ...graph import Array, DType
from ...ops.base import Operator
from ...steps.tensor import Tensor, derive
from ..schedule import Instruction, Schedule

ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Cast", "Identity", "Where"}
    | {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "Not", "And", "Or"}
)
LONGEST_CHAIN = 32
"""The most nodes between the counter and a value that is followed."""
FIRST_HORIZON = 1024
"""For so many trips a condition is evaluated at first, in the search for the one that ends the loop."""

T = TypeVar("T")


def attempt(function: Callable[..., T | None], *arguments: Any) -> T | None:
    """Like `derive`, for a function that may return None. A symbolic plan holds only while that stays so."""
    result = derive(function, *arguments)
    return None if derive(is_, result, None) else result


class Counting:
    """`tensors` are those of the body, as far as it has been planned."""

    def __init__(self, body: Schedule, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        self._producers = {name: each for each in body.instructions for name in each.outputs}
        self._inductions: dict[str, tuple[Tensor, Any]] = {}

    def origin(self, source: Any) -> Any:
        """Return what a chain of Identity nodes makes `source` from."""
        while (producer := self._producers.get(source)) is not None and producer.op.node.op == "Identity":
            source = producer.sources[0]
        return source

    def add_counter(self, name: str, first: Tensor, step: Any) -> None:
        """Note a tensor that starts as the known `first`, and grows by `step` in each trip."""
        self._inductions[name] = first, step

    def add_carried(self, name: str, first: Tensor, result: Any) -> None:
        """Note a carried tensor, if it is an induction variable: its `result` is itself plus a constant."""
        producer = self._producers.get(self.origin(result))
        if producer is not None and producer.op.node.op == "Add" and _is_small(first):
            a, b = map(self.origin, producer.sources)
            if name in (a, b):
                self.add_counter(name, first, b if a == name else a)

    def values(self, source: Any, trips: int) -> Any:
        """Return a tensor's value in each of so many trips, or None if it depends on data."""
        return self._values(source, trips, {}, LONGEST_CHAIN)

    def trips(self, condition: Any, most: int) -> int | None:
        """Return the trips after which the body's `condition` first fails, up to `most`; or None if data decides."""
        horizon = FIRST_HORIZON
        while True:
            count = derive(min, most, horizon)
            going = self.values(condition, count)
            if going is None:
                return None
            if (found := attempt(_first_failure, going)) is not None:
                return found
            if most <= horizon or horizon > limits.LOOP_TRIPS:
                return most
            horizon *= 32

    def _values(self, source: Any, trips: int, found: dict[Any, Any], depth: int) -> Any:
        if source not in found:
            found[source] = None
            if (value := self._known(source)) is not None:
                found[source] = derive(_for_all_trips, value.value) if _is_small(value) else None
            elif source in self._inductions:
                first, step = self._inductions[source]
                if depth and (step := self._values(step, trips, found, depth - 1)) is not None:
                    found[source] = attempt(_progression, first.value, step, trips)
            elif source in self._producers and depth:
                found[source] = self._computed(self._producers[source], trips, found, depth - 1)
        return found[source]

    def _tensor(self, source: Any) -> Any:
        return self._tensors.get(source) if isinstance(source, str) else source

    def _known(self, source: Any) -> Tensor | None:
        tensor: Tensor | None = self._tensor(source)
        return tensor if tensor is not None and tensor.is_known else None

    def _computed(self, instruction: Instruction, trips: int, found: dict[Any, Any], depth: int) -> Any:
        op, sources = instruction.op, instruction.sources
        function: Callable[..., Any]
        if op.node.op == "CastLike":
            x, like = self._values(sources[0], trips, found, depth), self._tensor(sources[1])
            like = like or self._values(sources[1], trips, found, depth)
            return None if x is None or like is None else attempt(_cast, x, like.dtype)
        if op.node.op in ELEMENTWISE or op.node.op == "Concat":
            function, moving = _joined if op.node.op == "Concat" else _elementwise, range(len(sources))
        elif op.reshapes:
            function, moving = _reshaped, range(1)
        elif op.node.op == "Gather":
            function, moving = _looked_up, range(1, 2)
        else:
            return None
        arguments = []
        for position, source in enumerate(sources):
            if position in moving:
                arguments.append(self._values(source, trips, found, depth))
            else:
                arguments.append(None if (fixed := self._known(source)) is None else fixed.value)
        return None if any(x is None for x in arguments) else attempt(function, op, *arguments)


def _is_small(x: Tensor) -> bool:
    return x.is_known and x.dtype.kind in "biuf" and x.ndim <= 1 and x.size <= limits.RANK


def _for_all_trips(value: Array) -> Array:
    return value[None]


def _progression(first: Array, step: Array, trips: int) -> "Array | None":
    if first.dtype.kind != "i" or step.dtype != first.dtype or step.size != 1:
        return None
    counts = np.arange(trips, dtype=first.dtype).reshape(trips, *[1] * first.ndim)
    return np.asarray(first + counts * step.reshape(()))


def _elementwise(op: Operator, *arrays: Array) -> "Array | None":
    ndim = max([x.ndim for x in arrays])
    if ndim > 2 or len({x.size // len(x) for x in arrays} - {1}) > 1:
        return None
    aligned = [x if x.ndim == ndim else x[:, None] for x in arrays]
    dtype, _ = op.infer(*[Tensor(x.dtype, x.shape) for x in aligned])
    return np.asarray(op.evaluate(*aligned), dtype)


def _cast(x: Array, dtype: DType) -> "Array | None":
    return x.astype(dtype) if dtype.kind in "biuf" and dtype.metadata is None else None


def _reshaped(op: Any, x: Array, argument: "Array | None" = None) -> Array:
    return x.reshape(len(x), *op.shape(x.shape[1:], argument))


def _looked_up(op: Operator, table: Array, indices: Array) -> Any:
    if table.ndim != 1 or indices.dtype.kind != "i" or op.attrs["axis"] not in (0, -1):
        return None
    return op.evaluate(table, indices)


def _joined(op: Operator, *parts: Array) -> "Array | None":
    if any(x.ndim != 2 for x in parts) or sum([x.shape[1] for x in parts]) > limits.RANK:
        return None
    trips = max(map(len, parts))
    return np.concatenate([np.broadcast_to(x, (trips, x.shape[1])) for x in parts], 1)


def _first_failure(going: Array) -> int | None:
    """Return the number of the first trip whose condition is false, counted from 1."""
    return None if going.all() else int(going.reshape(len(going), -1).all(1).argmin()) + 1
