"""Plans a run without doing it, to estimate its memory, list its NumPy steps and see whether it would be refused."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from .._kernels.stream import Kernel
from ..engine.feed import Feeder, check_shape
from ..engine.schedule import Schedule
from ..errors import InputError, MemoryLimitError, WeebillError, printable
from ..graph import Array, Node, Shape, ValueInfo
from ..model import Model, engine_of
from ..ops.base import Operator

TRIAL_SIZES = ((1, 64), (2, 224))
"""Where the user gives no sizes, these pairs are tried for a free batch size and for any other free size."""


class Estimate(NamedTuple):
    memory: dict[str, int]
    """These parts add up to a `memory_limit` that will do. With `depends_on`, they are a lower bound."""
    numpy: list[Node]
    depends_on: str = ""
    """This names the values without which the rest of the run cannot be planned."""


def estimate(model: Model, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> Estimate:
    """Plan as far as these shapes and the `given` values allow."""
    engine = engine_of(model)
    schedule, executor = engine.schedule, engine.executor
    start = schedule.start
    for (name, dtype, _), by_value in zip(model.inputs, start.by_value, strict=True):
        if (by_value or (dtype is not None and dtype.hasobject)) and name not in given:
            return _unplanned(model, f'the value of input "{printable(name)}", which --input can give')
    arrays: list[Array] = []
    for info in model.inputs:
        if info.name in given:
            arrays += Feeder([info]).arrays({info.name: given[info.name]})
        else:
            check_shape(info, shapes[info.name])
            arrays.append(np.broadcast_to(np.zeros((), info.dtype or np.float32), shapes[info.name]))
    plan = executor.plan(schedule, start, arrays)
    steps = zip(plan.program.actions, plan.program.nodes, strict=True)
    numpy = [node for action, node in steps if node is not None and not isinstance(action, Kernel)]
    parts = {"weights": schedule.weights.nbytes, "arena": plan.arena_bytes}
    if plan.handover is None or plan.handover.start is None:
        return Estimate(_with_loading(model, parts | {"outputs": plan.fresh_bytes}), numpy)
    position = plan.handover.start.position
    if plan.handover.dynamic is not None:
        position -= 1  # The next segment starts after the dynamic operator.
    memory = _with_loading(model, parts | {"results so far": plan.fresh_bytes})
    cause = f"the values that reach {schedule.instructions[position].op.node}"
    return Estimate(memory, [*numpy, *_without_kernel(schedule, position)], cause)


def estimate_without_sizes(model: Model, given: Mapping[str, Array]) -> Estimate:
    """Plan with trial sizes. A refusal that is the same for all of them does not come from the sizes, and stands."""
    refusals: list[WeebillError] = []
    unsized = _unplanned(model, "the inputs' sizes: give them with --shape")
    if all(info.shape is not None for info in model.inputs):
        for batch, size in TRIAL_SIZES:
            try:
                found = estimate(model, {info.name: _sized(info, batch, size) for info in model.inputs}, given)
                return unsized._replace(numpy=found.numpy)
            except (InputError, MemoryLimitError) as error:
                refusals.append(error)
        if len({str(error) for error in refusals}) == 1:
            raise refusals[0]
    return unsized._replace(depends_on=f"{unsized.depends_on}, and a run is planned and checked too")


def _sized(info: ValueInfo, batch: int, size: int) -> Shape:
    return tuple(n if isinstance(n, int) else size if axis else batch for axis, n in enumerate(info.shape or ()))


def _unplanned(model: Model, cause: str) -> Estimate:
    memory = _with_loading(model, {"weights": engine_of(model).weights.nbytes})
    return Estimate(memory, [*_without_kernel(engine_of(model).schedule, 0)], cause)


def _with_loading(model: Model, parts: dict[str, int]) -> dict[str, int]:
    more = max(engine_of(model).loading_bytes, engine_of(model).executor.budget.peak) - sum(parts.values())
    return parts | {"more while loading": more} if more > 0 else parts


def _without_kernel(schedule: Schedule, first: int) -> Iterator[Node]:
    """Yield the nodes from position `first` on that run in NumPy at any shape. Arithmetic on shapes makes no step."""
    data = set(schedule.start.names)
    for position, instruction in enumerate(schedule.instructions):
        op = instruction.op
        if op.stateful or (op.reads_data and any(isinstance(x, str) and x in data for x in instruction.sources)):
            data.update(instruction.outputs)
            if position >= first and instruction.body is not None:
                yield from _without_kernel(instruction.body, 0)
            elif position >= first and _computes_in_numpy(op):
                yield op.node


def _computes_in_numpy(op: Operator) -> bool:
    """An operator that has `present` only names or lists what a kernel has found."""
    return hasattr(op, "evaluate") and not hasattr(op, "present") and type(op).plan is Operator.plan_numpy
