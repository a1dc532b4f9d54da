"""The planner: walks a schedule with real shapes, and makes a program of its steps.

Shape arithmetic is evaluated here. A segment ends where the way on depends on data: at a dynamic operator, or at a
shape input that is not known yet. What is still needed then crosses to the next segment as arrays.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from .. import limits
from .._kernels.planning import Tape, Template, Walk
from ..cache import ARRAY_BYTES
from ..errors import InputError, blaming
from ..graph import DType, Shape
from ..steps.builder import Builder
from ..steps.tensor import ARENA, Tensor
from .plan import Arrays, Handover, Plan, SymbolicPlan
from .schedule import Instruction, Schedule, SegmentStart

MOST_KEYED = 16
"""A known tensor of up to this many elements stays known in the next segment, and so is part of its key."""


class Planner:
    """Plans one segment. If its tensors have symbols in them, it records a symbolic plan on their tape."""

    def __init__(
        self,
        schedule: Schedule,
        builder: Builder,
        start: SegmentStart,
        tensors: list[Tensor],
        check: Callable[[], object],
    ) -> None:
        """`check` is called before each node, and raises if the run has been cancelled."""
        self.schedule = schedule
        self.builder = builder
        self.start = start
        self.tensors = dict(zip(start.names, tensors, strict=True))
        self.check = check
        self.walk = Walk(builder, self.tensors, check)
        self.fresh: list[tuple[Shape, DType]] = []
        self.constants: list[Tensor] = []

    def plan(self, tape: Tape, describes: bool = False) -> tuple[SymbolicPlan, Plan]:
        builder, handover, wanted = self.builder, None, []
        try:
            try:
                with np.errstate(all="ignore"):
                    position = self._advance()
                    if position < len(self.schedule.instructions):
                        handover = self._hand_over(position)
                    else:
                        handover = self._finish()
                template, arrays = Template(builder.steps, tape), tape.slot_of(self._arrays(describes))
                wanted = [*template.slots, arrays]
            finally:
                values = tape.close(wanted)
            symbolic = SymbolicPlan(tape, template, arrays, handover, builder.threads)
            return symbolic, symbolic.plan(values)
        except Exception:
            with blaming(builder.node or "the model"):
                raise

    def _advance(self) -> int:
        """Plan as far as the segment goes, and return the position of the instruction that ends it."""
        instructions, position = self.schedule.instructions, self.start.position
        stop = len(instructions)
        while (position := self.walk.advance(instructions, self.schedule.readers, position, stop)) < stop:
            instruction = instructions[position]
            results = self._plan_in_line(instruction)
            if results is None:
                break
            self.tensors.update(zip(instruction.outputs, results, strict=False))
            position += 1
        return position

    def _plan_in_line(self, instruction: Instruction) -> list[Tensor] | None:
        """Return the results of an instruction at which the walk has stopped, if the segment need not end there."""
        if instruction.body is not None:
            from .loops import plan_in_line

            return plan_in_line(self.builder, instruction, self.walk.inputs(instruction.sources), self.check)
        if hasattr(instruction.op, "plan_fixed"):
            results: list[Tensor] | None = instruction.op.plan_fixed(
                self.builder, *self.walk.inputs(instruction.sources)
            )
            return results
        return None

    def _arrays(self, describes: bool) -> Arrays:
        held = {*self.builder.constants, *[x.buffer for x in self.constants]}
        return Arrays(
            self.fresh,
            [x.value for x in self.constants],
            sum([prod(shape) * dtype.itemsize for shape, dtype in self.fresh]),
            sum([buffer.nbytes + ARRAY_BYTES for buffer in held]),
            [_first_result(operands) for _, operands, _ in self.builder.steps] if describes else [],
        )

    def _finish(self) -> Handover | None:
        results: list[Any] = self.walk.inputs(self.schedule.results)
        slots = [None if x.dtype.hasobject else self._export(x) for x in results]
        if None not in slots:
            return None
        objects = self._slots([x for x in results if x.dtype.hasobject])
        return Handover(
            None, [objects[x] if at is None else at for x, at in zip(results, slots, strict=True)], None, []
        )

    def _hand_over(self, position: int) -> Handover:
        """End the segment before the instruction at `position`."""
        instruction = self.schedule.instructions[position]
        inputs = self.walk.inputs(instruction.sources)
        # A loop may turn out to be steady, once its trip count and its first condition are known.
        undecided = [inputs[i] for i in instruction.undecided(inputs)] if instruction.body is not None else []
        dynamic = instruction.is_dynamic(inputs) and not any(x and not x.dtype.hasobject for x in undecided)
        inputs = [x and self.builder.stored(x) for x in inputs] if dynamic else inputs
        needed = [] if dynamic else [instruction.sources[i] for i in instruction.undecided(inputs)]
        following = position + 1 if dynamic else position
        live = self.walk.live(self.schedule.last_use, following)
        slots = self._slots([*live.values(), *(filter(None, inputs) if dynamic else ())])
        by_value = {name: name in needed or _is_keyed(x) for name, x in live.items()}
        if any(x.size > limits.SHAPE_ELEMENTS for name, x in live.items() if name in needed):
            raise InputError(f"a shape or a list of axes has more than {limits.SHAPE_ELEMENTS:,} elements")
        if dynamic:
            names, keyed = (*by_value, *instruction.outputs), (*by_value.values(), *[False] * len(instruction.outputs))
        else:
            names, keyed = tuple(by_value), tuple(by_value.values())
        start = SegmentStart(self.start.schedule, following, names, keyed)
        arguments = [None if x is None else slots[x] for x in inputs] if dynamic else []
        return Handover(start, [slots[x] for x in live.values()], instruction if dynamic else None, arguments)

    def _slots(self, tensors: list[Tensor]) -> dict[Tensor, int]:
        crossing = dict.fromkeys(tensors)
        slots = {tensor: self._slot(tensor) for tensor in crossing if not tensor.is_known}
        for tensor in crossing:
            if tensor.is_known:
                slots[tensor] = len(self.start.names) + len(self.fresh) + len(self.constants)
                self.constants.append(tensor)
        return slots

    def _slot(self, tensor: Tensor) -> int:
        """Return the slot of an array that holds just this tensor."""
        slot, handed = tensor.buffer.slot, len(self.start.names)
        if 0 <= slot < handed and self.tensors[self.start.names[slot]] is tensor:
            return slot
        return self._export(tensor)

    def _export(self, tensor: Tensor) -> int:
        """Have the steps leave a tensor in a new array, and return its slot. A whole, dense buffer needs no copy."""
        slot = len(self.start.names) + len(self.fresh)
        self.fresh.append((tensor.shape, tensor.dtype))
        buffer = tensor.buffer
        nbytes = tensor.size * tensor.dtype.itemsize
        if buffer.slot == ARENA and buffer.nbytes == nbytes and not tensor.offset and tensor.is_dense():
            buffer.slot = slot
            return slot
        destination = self.builder.new(tensor.dtype, tensor.shape)
        destination.buffer.slot = slot
        self.builder.write(tensor, destination)
        return slot


def _first_result(operands: Sequence[Tensor | None]) -> tuple[DType, Shape] | None:
    return next(((y.dtype, y.shape) for y in operands if y is not None), None)


def _is_keyed(x: Tensor) -> bool:
    return x.is_known and not x.dtype.hasobject and x.size <= MOST_KEYED
