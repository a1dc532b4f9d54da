"""Plans the steps of one trip of a loop, and closes them with the jump back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import limits
from ..._kernels.planning import Walk
from ..._kernels.stream import Jump
from ...lowering.indexing import along_axis, scatter, zeros
from ...ops.control import Branch
from ...steps.builder import Builder
from ...steps.tensor import BOOL, INT64, Tensor
from ..schedule import Instruction, Schedule
from .counting import Counting
from .slices import Ragged, moving_slice, ragged_slice, read_ragged

ENDLESS = 2**63 - 1
"""The most trips of a loop that has no trip count."""
MOST_SPARE_BYTES = 16 << 20
"""The largest scan output that is given room for trips which may never run."""


class Unsteady(Exception):
    """The shapes of a loop change from trip to trip, or depend on its data."""


class Body:
    """Plans a loop's body in line. Call `carry`, `begin`, `plan`, `stack` and `close`, in this order."""

    def __init__(
        self, builder: Builder, schedule: Schedule, check: Callable[[], object], plan_loop: Callable[..., Any]
    ) -> None:
        """`plan_loop` is `plan_in_line`, for the loops inside this one."""
        self.builder, self.schedule = builder, schedule
        self.tensors: dict[str, Tensor] = {}
        self.counting = Counting(schedule, self.tensors)
        self.counter = zeros(builder, INT64, ())
        self.most = ENDLESS
        """The loop makes at most so many trips."""
        self.condition: Any = None
        """The source of the flag that may end it sooner. It becomes None once `most` is known to be exact."""
        self._check, self._plan_loop = check, plan_loop
        self._walk = Walk(builder, self.tensors, check)
        self._carried: dict[int, Tensor] = {}
        self._ragged: dict[Tensor, Ragged] = {}
        self._start = 0

    def carry(self, name: str, first: Tensor, result: int) -> Tensor:
        """Return the place of the input `name`, which the result at this position replaces after each trip."""
        source = self.schedule.results[result]
        if self.counting.origin(source) != name:
            self.counting.add_carried(name, first, source)
            self._carried[result] = self.builder.new(first.dtype, first.shape)
            self.builder.write(first, self._carried[result])
        self.tensors[name] = self._carried.get(result, first)
        return self.tensors[name]

    def begin(self) -> None:
        """Mark the next step as the first of each trip."""
        self._start = len(self.builder.steps)

    def plan(self) -> list[Tensor]:
        """Return the results of a trip, of which the carried ones are checked to keep their types and shapes."""
        node = self.builder.node
        results = self._plan_until(0, len(self.schedule.instructions), self.schedule.results)
        self.builder.node = node
        for position, place in self._carried.items():
            _require_alike(results[position], place)
        return results

    def trips(self) -> int | None:
        """Return how many trips the loop makes, or None if data decides that."""
        if self.condition is not None and (found := self.counting.trips(self.condition, self.most)) is not None:
            self.most, self.condition = found, None
        if self.condition is None and self.most > limits.LOOP_TRIPS:
            raise Unsteady
        return self.most if self.condition is None else None

    def stack(self, result: Tensor, axis: int, is_cut: bool = False) -> Tensor:
        """Return a tensor that has each trip's `result` along a new axis. One that `is_cut` later may be longer."""
        trips = self.trips()
        if trips is None and is_cut and not self.builder.low_memory and self.most <= limits.LOOP_TRIPS:
            trips = self.most if self.most * result.size * result.dtype.itemsize <= MOST_SPARE_BYTES else None
        if trips is None or result.ndim >= limits.RANK:
            raise Unsteady
        result = self.builder.stored(result)
        stacked = self.builder.new(result.dtype, (*result.shape[:axis], trips, *result.shape[axis:]))
        self.builder.reserve(stacked, self._start - 1)
        scatter(self.builder, stacked, self.counter, result, along_axis(stacked.shape, (), axis))
        return stacked

    def close(self, results: list[Tensor], flag: Tensor | None) -> None:
        """Hand the results on to the next trip, which follows if there are trips left and `flag` is true."""
        builder, trips = self.builder, self.trips()
        places = {place.buffer for place in self._carried.values()}

        def apart(x: Tensor) -> Tensor:
            """Return a tensor that no carried one overwrites."""
            if builder.stored(x).buffer not in places:
                return x
            builder.write(x, copy := builder.new(x.dtype, x.shape))
            return copy

        flag = None if flag is None or trips is not None else apart(_flag(flag))
        pairs = [(apart(results[position]), place) for position, place in self._carried.items()]
        merged: dict[Any, Tensor] = {}
        for result, place in pairs:
            if result.buffer not in merged and builder.can_merge(result, place, self._start):
                merged[result.buffer] = place
            else:
                builder.write(result, place)
        jump = builder.descriptor(Jump, self._start - len(builder.steps), self.most, trips is not None)
        builder.step(jump, None, self.counter, flag)
        builder.close_loop(self._start, merged)

    def _plan_until(self, position: int, stop: int, sources: Sequence[Any]) -> list[Tensor]:
        """Plan the instructions up to `stop`, and return the tensors of `sources`."""
        instructions = self.schedule.instructions
        while (position := self._walk.advance(instructions, self.schedule.readers, position, stop)) < stop:
            instruction = instructions[position]
            inputs = self._walk.inputs(instruction.sources)
            if type(instruction.op) is Branch:
                position = self._plan_branches(position, inputs[0])
                continue
            results = self._plan_special(instruction, inputs)
            if results is None:
                raise Unsteady
            self.tensors.update(zip(instruction.outputs, results, strict=False))
            position += 1
        found: list[Any] = self._walk.inputs([*sources])
        if any(x.dtype.hasobject for x in found):
            raise Unsteady
        return found

    def _plan_special(self, instruction: Instruction, inputs: list[Any]) -> Any:
        """Return the results of an instruction that would end a segment anywhere else, or None if it must here too."""
        op, builder = instruction.op, self.builder
        if instruction.body is not None:
            return self._plan_loop(builder, instruction, inputs, self._check)
        if any(x and x.dtype.hasobject and x not in self._ragged for x in inputs):
            return None
        if instruction.is_dynamic(inputs):
            result = None if op.dynamic else read_ragged(builder, op, [self._ragged.get(x, x) for x in inputs])
        elif op.node.op == "Slice" and max(instruction.undecided(inputs)) <= 2:
            result = self._moving_slice(instruction, inputs) or ragged_slice(builder, inputs)
        else:
            return None
        if isinstance(result, Ragged):
            # The walk stops at any node that reads objects, and so comes back here.
            self._ragged[stand_in := Tensor(np.dtype(object), ())] = result
            return [stand_in]
        return result and [result]

    def _moving_slice(self, instruction: Instruction, inputs: list[Any]) -> Tensor | None:
        self.trips()
        if self.most > limits.LOOP_TRIPS:
            return None
        starts, ends = [self.counting.values(source, self.most) for source in instruction.sources[1:3]]
        if starts is None or ends is None:
            return None
        return moving_slice(self.builder, instruction.op, inputs, starts, ends, self.counter)

    def _plan_branches(self, position: int, flag: Any) -> int:
        """Plan both sides of an If whose condition is read at run time, and return the position after it."""
        builder, instructions = self.builder, self.schedule.instructions
        middle = instructions[position].jump
        end = instructions[middle - 1].jump
        flag = builder.stored(_flag(flag))
        # The distance of each jump is known only once the side that it skips has been planned.
        over_first = len(builder.steps)
        builder.step(builder.descriptor(Jump, 1), None, None, flag)
        places = self._plan_side(position + 1, middle - 1, None)
        over_second = len(builder.steps)
        builder.step(builder.descriptor(Jump, 1), None, None, None, node=instructions[position].op.node)
        self._plan_side(middle, end - 1, places)
        for jump, target in (over_first, over_second + 1), (over_second, len(builder.steps)):
            builder.steps[jump] = (builder.descriptor(Jump, target - jump), *builder.steps[jump][1:])
        self.tensors.update(zip(instructions[end - 1].outputs, places, strict=False))
        return end

    def _plan_side(self, first: int, move: int, places: list[Tensor] | None) -> list[Tensor]:
        """Plan one side of an If, which ends in the Move at `move`. Return the places that hold its results."""
        builder, derived = self.builder, dict(self.builder.derived)
        results = self._plan_until(first, move, self.schedule.instructions[move].sources)
        places = places or [builder.new(x.dtype, x.shape) for x in results]
        for result, place in zip(results, places, strict=False):
            _require_alike(result, place)
            builder.write(result, place)
        builder.derived = derived
        return places


def _flag(x: Tensor) -> Tensor:
    if x.dtype != BOOL or x.size != 1:
        raise Unsteady
    return x


def _require_alike(result: Tensor, place: Tensor) -> None:
    if (result.dtype, result.shape) != (place.dtype, place.shape):
        raise Unsteady
