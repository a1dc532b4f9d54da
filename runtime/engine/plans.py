"""Finds the plan for a segment and its arrays: in the cache, by replaying a symbolic plan, or by planning."""

import sys
import warnings
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from .. import costs, limits
from .._kernels.planning import Tape, footprint
from .._kernels.stream import Program, Stream
from ..cache import Cache, Entry, Key
from ..errors import CancelledError, InputError, MemoryLimitError, WeebillError, blame, printable, show_shape
from ..graph import Array
from ..steps.budget import Budget
from ..steps.builder import Builder
from .history import History, Pattern
from .plan import Plan, SymbolicPlan
from .planner import Planner
from .schedule import Schedule, SegmentStart


class PlanSource:
    """Makes the plans of one stream, and keeps them in its cache."""

    def __init__(self, stream: Stream, cache: Cache, budget: Budget) -> None:
        self._stream, self._cache, self._budget = stream, cache, budget
        self.describes = False
        """Whether new plans keep the types and the shapes of their steps, for a profile."""
        self._state: dict[Any, Any] = {}

    def make(self, schedule: Schedule, start: SegmentStart, arrays: list[Array], key: Key) -> tuple[Plan, float]:
        """Make the plan that the cache lacks under `key`, and keep it. Return it with the cost of that for a node."""
        kinds = (start.identity, *[(array.dtype, array.ndim) for array in arrays])
        kept = self._cache.entry(kinds)
        if kept is None:
            history = History(start.by_value, arrays)
            kept = Entry(kinds, history, history.nbytes)
        history = kept.value
        with self._budget:
            entry = self._replay(history, arrays, key)
        cost = costs.PLAN_NODE if entry is None else costs.REPLAY_NODE

        def planned(pattern: Pattern, low_memory: bool = False) -> Entry:
            with self._budget:
                return self._plan(schedule, start, kept, arrays, pattern, key, low_memory)

        failure = None
        if entry is None and self._cache.limit != 0 and history.learn(arrays):
            try:
                entry = planned(history.pattern(arrays))
            except CancelledError:
                raise
            except MemoryLimitError:
                pass  # a plan that takes less memory may still fit
            except (WeebillError, TypeError) as error:
                # Plain planning meets bad input again. If it succeeds, an operator has mishandled a symbol.
                failure = " ".join([repr(error), *getattr(error, "__notes__", ())])
        if entry is None:
            try:
                entry = planned(history.plain(arrays))
            except MemoryLimitError:
                if self._budget.limit is None:
                    raise
        if entry is None or not self._budget.fits(entry.value.arena_bytes + entry.value.fresh_bytes):
            entry = planned(history.plain(arrays), low_memory=True)
        if failure is not None:
            message = f"a bug in Weebill keeps this model from replaying its plans at new shapes: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        plan: Plan = entry.value
        check_work(plan.program.cost, plan.program)
        _check_arrays(plan)
        self._cache.store(start.identity, entry)
        return plan, cost

    def _replay(self, history: History, arrays: list[Array], key: Key) -> Entry | None:
        facts, inputs = history.pattern(arrays)
        for position, symbolic_key in enumerate(history.worth_trying()):
            if (entry := self._cache.entry(symbolic_key)) and entry.value[0] == facts:
                symbolic: SymbolicPlan = entry.value[1]
                # Planning meets the same error, and can name the node.
                with suppress(WeebillError, MemoryError, OverflowError), np.errstate(all="ignore"):
                    if (values := symbolic.tape.replay(inputs)) is not None:
                        plan = symbolic.plan(values)
                        history.served(position)
                        self._cache.descriptor_misses += len(symbolic.template.descriptors)
                        return Entry(key, plan, plan.nbytes, [entry])
        return None

    def _plan(
        self,
        schedule: Schedule,
        start: SegmentStart,
        kept: Entry,
        arrays: list[Array],
        pattern: Pattern,
        key: Key,
        low_memory: bool,
    ) -> Entry:
        """Plan afresh. `kept` holds the segment's history, which stays in the cache as long as a plan does."""
        history: History = kept.value
        tape, builder = Tape(), Builder(self._stream, self._cache, self._budget, self._state, low_memory)
        tensors = history.tensors(arrays, pattern, tape)
        symbolic, plan = Planner(schedule, builder, start, tensors, self._stream.check).plan(tape, self.describes)
        self._cache.descriptor_misses += len(symbolic.template.descriptors)
        uses = [kept, *builder.descriptors.values()]
        if pattern.inputs:
            nbytes = tape.nbytes + symbolic.template.nbytes + plan.held_bytes + footprint(pattern.facts)
            recorded = Entry((object(),), (pattern.facts, symbolic), nbytes, uses)
            entry = Entry(key, plan, plan.nbytes, [recorded])
            if self._cache.fits(entry):
                history.add(recorded.key)
                return entry
        return Entry(key, plan, plan.nbytes, uses)


def _check_arrays(plan: Plan) -> None:
    """Refuse a result that NumPy cannot hold. It has limits of its own, even for an empty array."""
    for shape, dtype in plan.fresh:
        if len(shape) > limits.RANK or (0 in shape and prod(filter(None, shape)) * dtype.itemsize > sys.maxsize):
            raise InputError(f"a result of shape {printable(show_shape(shape))} is impossible")


def check_work(cost: float, program: Program) -> None:
    if not cost <= 1e9 * limits.RUN_SECONDS:
        error = InputError(f"the run would take {cost / 1e9:,.0f} s or more, and the limit is {limits.RUN_SECONDS:,} s")
        worst, index = max([(action.cost, index) for index, action in enumerate(program.actions)], default=(0, 0))
        raise blame(program.nodes[index] or "the model", error) if 2 * worst > cost else error
