"""The planner: walks a schedule with real shapes, and makes a program of its steps.

Shape arithmetic is evaluated here. A segment ends where the way on depends on data: at a dynamic operator, or at a
shape input that is not known yet. What is still needed then crosses to the next segment as arrays.
"""

from math import prod

import numpy as np

from .. import limits
from .._kernels.planning import Memo, Walk
from .._kernels.stream import Kernel, Program
from ..cache import ARRAY_BYTES
from ..errors import InputError, blame
from ..graph import Array, DType, Shape
from ..steps.builder import Builder
from ..steps.tensor import ARENA, Buffer, Tensor, dense_strides
from .schedule import Instruction, Schedule, SegmentStart

MOST_KEYED = 16
"""A known tensor of up to this many elements stays known in the next segment, and so is part of its key."""
NUMPY_STEP_BYTES = 1500
"""A NumPy step, with the tensors that it holds."""


class Plan:
    """One segment at one set of shapes. Its slots are the arrays it is handed, then `fresh` ones, then `constants`."""

    __slots__ = (
        "arena_bytes",
        "arguments",
        "carried",
        "constants",
        "dynamic",
        "fresh",
        "fresh_bytes",
        "native",
        "nbytes",
        "next",
        "program",
    )

    program: Program
    native: bool
    """It is the last segment, and all its steps are kernels."""
    arena_bytes: int
    fresh_bytes: int
    nbytes: int

    def __init__(self) -> None:
        self.fresh: list[tuple[Shape, DType]] = []
        """The arrays that a run allocates. In the last segment, they are the outputs."""
        self.constants: list[Array] = []
        self.next: SegmentStart | None = None
        self.carried: list[int] = []
        """The slots that go on to the next segment, before the results of `dynamic`."""
        self.dynamic: Instruction | None = None
        self.arguments: list[int | None] = []


class Planner:
    """Makes one plan."""

    def __init__(
        self, schedule: Schedule, builder: Builder, memo: Memo, start: SegmentStart, arrays: list[Array]
    ) -> None:
        self.schedule = schedule
        self.builder = builder
        self.start = start
        self.result = Plan()
        self.tensors: dict[str, Tensor] = {}
        self.walk = Walk(builder, memo, self.tensors)
        for slot, (name, by_value, array) in enumerate(zip(start.names, start.by_value, arrays, strict=True)):
            self.tensors[name] = (
                memo.known(array.copy())
                if by_value
                else Tensor(array.dtype, array.shape, dense_strides(array.shape), Buffer(array.nbytes, slot))
            )

    def plan(self) -> Plan:
        builder, plan = self.builder, self.result
        try:
            with np.errstate(all="ignore"):
                position = self.walk.advance(self.schedule.instructions, self.schedule.readers, self.start.position)
                if position < len(self.schedule.instructions):
                    self._hand_over(position)
                else:
                    for tensor in self.walk.inputs(self.schedule.results):
                        assert tensor is not None
                        self._export(tensor)
            plan.program = Program(builder.steps, builder.assign_offsets())
        except Exception as error:
            raise blame(builder.node or "the model", error) from error
        plan.fresh_bytes = sum([prod(shape) * dtype.itemsize for shape, dtype in plan.fresh])
        plan.arena_bytes = plan.program.tensor_bytes + plan.program.scratch_bytes * builder.threads
        numpy_steps = sum([not isinstance(action, Kernel) for action in plan.program.actions])
        plan.native = plan.next is None and not numpy_steps
        plan.nbytes = (
            plan.program.nbytes
            + sum([buffer.nbytes + ARRAY_BYTES for buffer in builder.constants])
            + NUMPY_STEP_BYTES * numpy_steps
            + sum([array.nbytes for array in plan.constants])
            + ARRAY_BYTES * (4 + len(plan.fresh) + len(plan.carried))
        )
        return plan

    def _hand_over(self, position: int) -> None:
        """End the segment before the instruction at `position`."""
        plan, instruction = self.result, self.schedule.instructions[position]
        inputs = self.walk.inputs(instruction.sources)
        dynamic = instruction.op.dynamic
        needed = [] if dynamic else [instruction.sources[i] for i in instruction.undecided(inputs)]
        live = self.walk.live(self.schedule.last_use, position + dynamic)
        crossing = dict.fromkeys([*live.values(), *(filter(None, inputs) if dynamic else ())])
        slots = {tensor: self._slot(tensor) for tensor in crossing if not tensor.is_known}
        for tensor in crossing:
            if tensor.is_known:
                slots[tensor] = len(self.start.names) + len(plan.fresh) + len(plan.constants)
                plan.constants.append(tensor.data)
        plan.carried = [slots[tensor] for tensor in live.values()]
        by_value = {name: name in needed or (x.is_known and x.size <= MOST_KEYED) for name, x in live.items()}
        if any(x.size > limits.SHAPE_ELEMENTS for name, x in live.items() if name in needed):
            raise InputError(f"a shape or a list of axes has more than {limits.SHAPE_ELEMENTS:,} elements")
        names, keyed = tuple(by_value), tuple(by_value.values())
        if dynamic:
            plan.dynamic, plan.arguments = instruction, [None if x is None else slots[x] for x in inputs]
            names, keyed = names + tuple(instruction.outputs), keyed + (False,) * len(instruction.outputs)
        plan.next = SegmentStart(self.start.schedule, position + dynamic, names, keyed)

    def _slot(self, tensor: Tensor) -> int:
        """The slot of an array that holds just this tensor."""
        slot, handed = tensor.buffer.slot, len(self.start.names)
        if 0 <= slot < handed and self.tensors[self.start.names[slot]] is tensor:
            return slot
        self._export(tensor)
        return handed + len(self.result.fresh) - 1

    def _export(self, tensor: Tensor) -> None:
        """Have the steps leave a tensor in a new array. A buffer that already looks like it just moves there."""
        slot = len(self.start.names) + len(self.result.fresh)
        self.result.fresh.append((tensor.shape, tensor.dtype))
        buffer = tensor.buffer
        nbytes = tensor.size * tensor.dtype.itemsize
        if buffer.slot == ARENA and buffer.nbytes == nbytes and not tensor.offset and tensor.is_dense():
            buffer.slot = slot
            return
        destination = self.builder.new(tensor.dtype, tensor.shape)
        destination.buffer.slot = slot
        self.builder.write(tensor, destination)
