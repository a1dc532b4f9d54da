"""Runs a schedule on one stream, segment by segment, with plans from the cache."""

from collections.abc import Callable, Iterable
from math import inf, prod
from time import perf_counter as clock
from typing import Any

import numpy as np

from .. import costs, limits
from .._kernels.stream import Stream, WarmCall, direct_targets, plan_key
from ..cache import Cache
from ..dtypes import unboxed
from ..errors import InputError, ModelError, blaming, printable, show_shape
from ..graph import Array, DType, Node, Shape
from ..ops.base import Type
from ..ops.control import Repeating
from ..records import NamedTuple
from ..steps.budget import Budget
from ..steps.numpy_step import as_list
from ..steps.weights import WeightStore
from .feed import Targets
from .plan import Plan
from .plans import PlanSource, check_work
from .schedule import Instruction, Schedule, SegmentStart

TELLING_TRIPS = 5
PLANNING = "planning"
"""A profile shows this in place of a kernel's name, for the time that it took to make a plan."""


class StepTime(NamedTuple):
    """One step of a profiled run. `start` is in seconds on a monotonic clock."""

    node: str
    op: str
    kernel: str
    seconds: float
    flops: float
    start: float
    result: "Type | None" = None
    """The type and the shape of its first result: see `PlanSource.describes`."""


class Executor:
    """What one model, or one clone of it, has to itself. One call at a time may use it."""

    def __init__(self, weights: WeightStore, threads: int, cache_bytes: int | None, memory_limit: int | None) -> None:
        self.stream = Stream(threads)
        self.cache = Cache(cache_bytes)
        self.budget = Budget(memory_limit, weights, self.stream, self.cache)
        self.plans = PlanSource(self.stream, self.cache, self.budget)
        self.profile: list[StepTime] | None = None
        """While this is a list, each step that runs is added to it."""
        self.planning_seconds = 0.0
        """This is the time that all of the executor's plans took to make."""
        self.unchecked_bytes = 1 << 20 if memory_limit is None else -1
        """New arrays of up to this size are made without asking the budget."""
        self.warm_call: WarmCall | None = None
        """The short way through the next call, if the last two have had the same plan."""
        self._last_plan: Plan | None = None
        self._cost = 0.0

    def run(
        self, schedule: Schedule, arrays: list[Array], out: "Targets | None" = None, names: list[str] | None = None
    ) -> list[Array]:
        """Return the outputs for dense, aligned inputs. With the outputs' `names`, prepare for more such calls."""
        plan = self.plan(schedule, schedule.start, arrays)
        if plan is not self._last_plan:
            self.warm_call, self._last_plan = None, plan
        elif names is not None and plan.native and self.warm_call is None and not _holds_objects(arrays):
            self.warm_call = WarmCall(self, plan, schedule, names, arrays)
        if schedule.presenter is not None:
            results = self._run_segment(plan, arrays) if plan.native else self._run_with_python(schedule, plan, arrays)
            return _copy_into(schedule.presenter(results), out) if out else schedule.presenter(results)
        if plan.native:
            return self._finish_into(plan, arrays, out) if out else self._run_segment(plan, arrays)
        return self._run_with_python(schedule, plan, arrays, out)

    def trim(self) -> None:
        """Give the cache, the arena and the idle arrays back to the system."""
        self.warm_call = self._last_plan = None
        self.cache.clear()
        self.stream.shed()
        self.budget.shed()

    def _run_with_python(
        self, schedule: Schedule, plan: Plan, arrays: list[Array], out: "Targets | None" = None
    ) -> list[Array]:
        self._cost = 0
        with self.budget, np.errstate(all="ignore"):
            self.budget.recycles = True
            results = self._run_segments(schedule, plan, arrays, out)
        for index, name in schedule.declared_numbers.items():
            if results[index].dtype.hasobject:
                raise ModelError(f'output "{printable(name)}" is declared as a tensor of numbers, but is none')
        return results

    def plan(self, schedule: Schedule, start: SegmentStart, arrays: list[Array]) -> Plan:
        """Return the plan of a segment for these arrays, from the cache if it is there."""
        key = plan_key(start.identity, start.by_value, arrays)
        plan: Plan | None = self.cache.plan(key)
        if plan is None:
            # What planning allocates, such as prepacked weights, is not needed again in each run.
            began, recycles, self.budget.recycles = clock(), self.budget.recycles, False
            self.warm_call = self._last_plan = None
            plan, cost = self.plans.make(schedule, start, arrays, key)
            self.budget.recycles = recycles
            following = plan.handover and plan.handover.start
            stop = following.position if following else len(schedule.instructions)
            self._cost += cost * (stop - start.position) + 3 * costs.SLOT * len(arrays)
            self.planning_seconds += clock() - began
            if self.profile is not None:
                self.profile.append(StepTime("plan", "Plan", PLANNING, clock() - began, 0.0, began))
        return plan

    def _run_segments(self, schedule: Schedule, plan: Plan, arrays: list[Array], out: "Targets | None") -> list[Array]:
        while True:
            self._cost += plan.program.cost + costs.SEGMENT + costs.SLOT * (len(arrays) + len(plan.fresh))
            check_work(self._cost, plan.program)
            if plan.handover is None:
                return self._finish_into(plan, arrays, out) if out else self._run_segment(plan, arrays)
            slots = arrays + self._run_segment(plan, arrays) + plan.constants
            start, carried, dynamic, arguments = plan.handover
            arrays = [slots[slot] for slot in carried]
            if start is None:
                return _copy_into(arrays, out) if out else arrays
            if dynamic is not None:
                arrays += self._evaluate(dynamic, [None if i is None else slots[i] for i in arguments])
            del slots
            plan = self.plan(schedule, start, arrays)

    def _run_segment(self, plan: Plan, arrays: list[Array]) -> list[Array]:
        """Run a plan, and return the arrays that it makes."""
        if plan.fresh_bytes > self.unchecked_bytes or not self.stream.holds(plan.arena_bytes):
            self.budget.make_room(plan.arena_bytes, plan.fresh_bytes)
        fresh = self.budget.new_arrays(plan.fresh, plan.fresh_bytes)
        if self.profile is None:
            self.stream.run(plan.program, arrays + fresh)
        else:
            self._launch(plan, arrays + fresh)
        return fresh

    def _launch(self, plan: Plan, slots: list[Array]) -> None:
        program = plan.program
        if self.profile is None:
            self.stream.run(program, slots)
            return
        times: list[float] = []
        self.stream.run(program, slots, times)
        start, *seconds = times
        for index, (action, node) in enumerate(zip(program.actions, program.nodes, strict=True)):
            result = plan.results[index] if plan.results else None
            self._record(node, action.name, action.flops, start, start + seconds[index], result)
            start += seconds[index]

    def _record(
        self, node: Node | None, kernel: str, flops: float, start: float, end: float, result: "Type | None"
    ) -> None:
        assert self.profile is not None
        name, op = (node.name, node.op.removeprefix("weebill.")) if node else ("output", "Identity")
        self.profile.append(StepTime(name, op, kernel, end - start, flops, start, result))

    def _finish_into(self, plan: Plan, arrays: list[Array], out: Targets) -> list[Array]:
        """Run the last segment into the caller's arrays; through a copy where one is strided, or is an input too."""
        outputs, others = direct_targets(plan.fresh, out[0], arrays)
        fresh_bytes = 0
        for index in others:
            shape, dtype = plan.fresh[index]
            _is_filled(out, index, dtype, shape)
            fresh_bytes += prod(shape) * dtype.itemsize
        if fresh_bytes > self.unchecked_bytes or not self.stream.holds(plan.arena_bytes):
            self.budget.make_room(plan.arena_bytes, fresh_bytes)
        fresh = self.budget.new_arrays([plan.fresh[index] for index in others], fresh_bytes) if others else ()
        for index, array in zip(others, fresh, strict=True):
            outputs[index] = array
        self._launch(plan, arrays + outputs)
        return _copy_into(outputs, out, others) if others else outputs

    def _trips_of(self, body: Schedule) -> Callable[[list[Array], int], list[Array]]:
        """Return a function that runs one trip of a loop. After a few, the cheapest tells what the rest will take."""
        cheapest, done = inf, 0

        def trip(arrays: list[Array], following: int) -> list[Array]:
            nonlocal cheapest, done
            self.stream.trips += 1
            if self.stream.trips > limits.LOOP_TRIPS:
                raise InputError(f"the loops of this run have not ended after {limits.LOOP_TRIPS:,} trips, the limit")
            before, plan = self._cost, self.plan(body, body.start, arrays)
            results = self._run_segments(body, plan, arrays, None)
            cheapest, done = min(cheapest, self._cost - before), done + 1
            if done >= TELLING_TRIPS:
                check_work(self._cost + cheapest * following, plan.program)
            return results

        return trip

    def _evaluate(self, instruction: Instruction, arguments: list["Array | None"]) -> list[Array]:
        """Run a dynamic operator."""
        op, body = instruction.op, instruction.body
        start = clock()
        with blaming(op.node):
            if isinstance(op, Repeating) and body is not None:
                results = op.iterate(self._trips_of(body), *arguments)
            elif op.dynamic:
                results = as_list(op.evaluate(*arguments))
            else:
                from .objects import evaluate

                results = evaluate(op, arguments)
            if len(results) < len(instruction.outputs):
                raise ModelError(f"it gave {len(results)} outputs, but the model expects {len(instruction.outputs)}")
        results = [np.asarray(result, order="C") for result in results[: len(instruction.outputs)]]
        for array in arguments + results:
            if array is not None:
                self._cost += _object_cost(array) if array.dtype.hasobject else array.size
        if self.profile is not None and body is None:
            self._record(
                op.node, "numpy", 0.0, start, clock(), (results[0].dtype, results[0].shape) if results else None
            )
        return results


def _holds_objects(arrays: list[Array]) -> bool:
    return any(x.dtype.hasobject for x in arrays)


def _object_cost(array: Array) -> float:
    """Return the cost of handling objects. A sequence is copied whenever it changes, so it costs its length."""
    content = unboxed(array)
    return costs.REFERENCE * len(content) if type(content) is list else costs.OBJECT * array.size


def _is_filled(out: Targets, index: int, dtype: DType | None, shape: Shape) -> bool:
    """Return whether the caller has an array for this result. Raise if it has one that must fit, and does not."""
    arrays, names, optional = out
    target = arrays[index]
    if target is None or (dtype is not None and target.dtype == dtype and target.shape == shape):
        return target is not None
    if names[index] in optional:
        return False
    name = printable(names[index])
    if dtype is None:
        raise InputError(f'out["{name}"] cannot be given, because that output is no tensor')
    raise InputError(
        f'out["{name}"] must be {dtype} of shape {show_shape(shape)}, '
        f"but is {target.dtype} of shape {show_shape(target.shape)}"
    )


def _copy_into(results: list[Any], out: Targets, positions: Iterable[int] | None = None) -> list[Array]:
    """Move results to the caller's arrays: by default all. Nothing is written unless all of those fit."""
    filled = []
    for index in range(len(results)) if positions is None else positions:
        result = results[index]
        kind = (result.dtype, result.shape) if isinstance(result, np.ndarray) else (None, ())
        if _is_filled(out, index, *kind):
            filled.append(index)
    arrays: list[Any] = out[0]
    for index in filled:
        arrays[index][...] = results[index]
        results[index] = arrays[index]
    return results
