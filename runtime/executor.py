"""Runs a schedule on one stream, stage by stage, with plans from the cache."""

import sys
from time import monotonic as clock
from typing import NamedTuple

import numpy as np

from ._kernels.stream import Program, Stream, overlap
from .builder import Builder
from .cache import Cache
from .errors import InputError, MemoryLimitError, ModelError, blame, printable, show_shape
from .graph import Array, Node
from .numpy_step import as_list
from .ops.control import Loop
from .planner import Plan, Planner
from .schedule import Constants, Instruction, Schedule, Start


class StepTime(NamedTuple):
    """One step of a profiled run. `start` is in seconds on a monotonic clock."""

    node: str
    op: str
    kernel: str
    seconds: float
    flops: float
    start: float


class Executor:
    """What one model, or one clone of it, has to itself. One call at a time may use it."""

    def __init__(self, constants: Constants, threads: int, cache_bytes: int, memory_limit: int | None) -> None:
        self.stream = Stream(threads)
        self.cache = Cache(cache_bytes)
        self.memory_limit = memory_limit
        self.profile: list[StepTime] | None = None
        """While this is a list, each step that runs is added to it."""
        self._constants = constants

    def run(
        self, schedule: Schedule, arrays: list[Array], out: dict[int, tuple[str, Array]] | None = None
    ) -> list[Array]:
        """Return the outputs for dense, aligned inputs. `out` gives some outputs, by position, a name and an array."""
        start = schedule.start
        while True:
            plan = self.plan(schedule, start, arrays)
            if self.memory_limit is not None:
                self._make_room(plan, arrays if start is not schedule.start else [])
            if plan.next is None:
                if out:
                    return self._finish_into(plan, arrays, out)
                outputs = [np.empty(shape, dtype) for shape, dtype in plan.fresh]
                self._launch(plan.program, arrays + outputs)
                return outputs
            slots = arrays + [np.empty(shape, dtype) for shape, dtype in plan.fresh]
            self._launch(plan.program, slots)
            slots += plan.constants
            arrays = [slots[slot] for slot in plan.carried]
            if plan.eager is not None:
                arrays += self._evaluate(plan.eager, [None if i is None else slots[i] for i in plan.arguments])
            start = plan.next

    def plan(self, schedule: Schedule, start: Start, arrays: list[Array]) -> Plan:
        if True in start.by_value:
            pairs = zip(arrays, start.by_value, strict=True)
            key = (start, *[(a.dtype, a.shape, a.tobytes() if by_value else None) for a, by_value in pairs])
        else:
            key = (start, *[(a.dtype, a.shape, None) for a in arrays])
        plan: Plan | None = self.cache.plan(key)
        if plan is None:
            builder = Builder(self.stream.isa, self.stream.threads, self.cache, self.reserve)
            plan = Planner(schedule, builder, start, arrays).plan()
            self.cache.store(key, plan, plan.nbytes, builder.descriptors)
        return plan

    def reserve(self, nbytes: int, what: str) -> None:
        """Raise unless `nbytes` fit beside the weights. The arena and the cache give way if they must."""
        if self.memory_limit is None:
            if nbytes > sys.maxsize // 2:
                raise MemoryLimitError(f"{what} needs {nbytes} bytes, more than this system can address")
            return
        weights = self._constants.nbytes
        room = self.memory_limit - weights - nbytes
        if room < 0:
            raise MemoryLimitError(
                f"needs {weights + nbytes} bytes ({weights} of weights and {nbytes} for {what}), "
                f"but memory_limit is {self.memory_limit}"
            )
        if self.stream.arena_bytes > room:
            self.stream.resize(0)
        self.cache.shrink(room - self.stream.arena_bytes)

    def _make_room(self, plan: Plan, carried: list[Array]) -> None:
        assert self.memory_limit is not None
        arena, arrays = self.stream.need(plan.program), plan.fresh_bytes + sum([array.nbytes for array in carried])
        total = self._constants.nbytes + max(arena, self.stream.arena_bytes) + self.cache.nbytes + arrays
        if total > self.memory_limit:
            self.reserve(arena + arrays, "the arena and the outputs")

    def _launch(self, program: Program, slots: list[Array]) -> None:
        if self.profile is None:
            self.stream.run(program, slots)
            return
        times: list[float] = []
        self.stream.run(program, slots, times)
        for action, node, start, end in zip(program.actions, program.nodes, times, times[1:], strict=False):
            self._record(node, action.name, action.flops, start, end)

    def _record(self, node: Node | None, kernel: str, flops: float, start: float, end: float) -> None:
        assert self.profile is not None
        name, op = (node.name, node.op.removeprefix("weebill.")) if node else ("output", "Identity")
        self.profile.append(StepTime(name, op, kernel, end - start, flops, start))

    def _finish_into(self, plan: Plan, arrays: list[Array], out: dict[int, tuple[str, Array]]) -> list[Array]:
        """Run the last stage into the caller's arrays; through a copy where one is strided, or is an input too."""
        slots, outputs = arrays.copy(), []
        for index, (shape, dtype) in enumerate(plan.fresh):
            name, target = out.get(index) or ("", np.empty(shape, dtype))
            if target.shape != shape or target.dtype != dtype:
                raise InputError(
                    f'out["{printable(name)}"] must be {dtype} of shape {show_shape(shape)}, '
                    f"but is {target.dtype} of shape {show_shape(target.shape)}"
                )
            direct = target.flags.carray and not any([overlap(target, other) for other in slots])  # noqa: C419 (quicker)
            slots.append(target if direct else np.empty(shape, dtype))
            outputs.append(target)
        self._launch(plan.program, slots)
        for target, result in zip(outputs, slots[len(arrays) :], strict=True):
            if target is not result:
                target[...] = result
        return outputs

    def _evaluate(self, instruction: Instruction, arguments: list["Array | None"]) -> list[Array]:
        """Run an eager operator."""
        op, body = instruction.op, instruction.body
        start = clock()
        try:
            with np.errstate(all="ignore"):
                if isinstance(op, Loop) and body is not None:
                    results = op.iterate(lambda arrays: self.run(body, arrays), *arguments)
                else:
                    results = as_list(op.evaluate(*arguments))
            if len(results) < len(instruction.outputs):
                raise ModelError(f"it gave {len(results)} outputs, but the model expects {len(instruction.outputs)}")
        except Exception as error:
            raise blame(op.node, error) from error
        if self.profile is not None and body is None:
            self._record(op.node, "numpy", 0.0, start, clock())
        return [np.asarray(result, order="C") for result in results[: len(instruction.outputs)]]
