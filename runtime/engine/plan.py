"""A plan is one segment of a run at one set of shapes. A symbolic plan makes those that differ only in sizes."""

from typing import Any

from .._kernels.planning import Tape, Template
from .._kernels.stream import Program
from ..cache import ARRAY_BYTES
from ..graph import Array, DType, Shape
from ..records import NamedTuple
from .schedule import Instruction, SegmentStart

NUMPY_STEP_BYTES = 1000


class Handover(NamedTuple):
    """How a segment that is not the last leads to the next. Numbers are slots of its plan."""

    start: SegmentStart | None
    """The next segment. It is None after a last one whose results hold objects, which are then `carried`."""
    carried: list[int]
    """What the next segment is handed, before the results of `dynamic`."""
    dynamic: Instruction | None
    arguments: list[int | None]


class Arrays(NamedTuple):
    """What a plan adds to the arrays that it is handed. Its slots are those, then `fresh` ones, then `constants`."""

    fresh: list[tuple[Shape, DType]]
    """The arrays that a run allocates. In the last segment, they are the outputs."""
    constants: list[Array]
    fresh_bytes: int
    held_bytes: int
    """The size of all the constants that only the plan holds."""
    results: list[tuple[DType, Shape] | None]
    """The type and the shape of each step's first result, if a profile is to show them."""


class Plan:
    """A program, with the arrays that it makes and the way on from its end."""

    __slots__ = (
        "arena_bytes",
        "constants",
        "fresh",
        "fresh_bytes",
        "handover",
        "held_bytes",
        "native",
        "nbytes",
        "program",
        "results",
    )

    def __init__(self, program: Program, arrays: Arrays, handover: Handover | None, threads: int) -> None:
        self.program = program
        self.handover = handover
        self.fresh, self.constants, self.fresh_bytes, held_bytes, self.results = arrays
        self.held_bytes = held_bytes + NUMPY_STEP_BYTES * program.numpy_steps
        self.arena_bytes = program.tensor_bytes + program.scratch_bytes * threads
        self.native = handover is None and not program.numpy_steps
        """Whether it is the last segment, and all its steps are kernels."""
        self.nbytes = program.nbytes + self.held_bytes
        self.nbytes += ARRAY_BYTES * (4 + len(self.fresh) + (len(handover.carried) if handover else 0))


class SymbolicPlan(NamedTuple):
    """A planning as it was recorded. Replaying its tape on other sizes gives their plan, if its guards hold."""

    tape: Tape
    template: Template
    arrays: int
    """The slot of the tape that holds the plan's `Arrays`."""
    handover: Handover | None
    threads: int

    def plan(self, values: list[Any]) -> Plan:
        """Return the plan for these values of the tape's slots."""
        plan = Plan(self.template.program(values), values[self.arrays], self.handover, self.threads)
        plan.nbytes += sum([values[slot].__sizeof__() + values[slot].table_bytes for slot in self.template.descriptors])
        return plan
