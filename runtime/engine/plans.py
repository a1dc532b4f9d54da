"""Finds the plan for a segment and its arrays: in the cache, by replaying a symbolic plan, or by planning."""

import sys
import warnings
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from .. import costs, limits
from .._kernels.planning import Tape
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

MOST_HISTORIES = 4096


class PlanSource:
    """Makes the plans of one stream, and keeps them in its cache."""

    def __init__(self, stream: Stream, cache: Cache, budget: Budget) -> None:
        self._stream, self._cache, self._budget = stream, cache, budget
        self.describes = False
        """Whether new plans keep the types and the shapes of their steps, for a profile."""
        self._histories: dict[Key, History] = {}
        self._state: dict[Any, Any] = {}

    def clear(self) -> None:
        self._cache.clear()
        self._histories.clear()

    def make(self, schedule: Schedule, start: SegmentStart, arrays: list[Array], key: Key) -> tuple[Plan, float]:
        """Make the plan that the cache lacks under `key`, and keep it. Return it with the cost of that for a node."""
        kinds = (start.identity, *[(array.dtype, array.ndim) for array in arrays])
        if len(self._histories) > MOST_HISTORIES:
            self._histories.clear()
        history = self._histories.get(kinds) or self._histories.setdefault(kinds, History(start.by_value, arrays))
        with self._budget:
            entry = self._replay(history, arrays, key)
        cost = costs.PLAN_NODE if entry is None else costs.REPLAY_NODE

        def planned(pattern: Pattern, low_memory: bool = False) -> Entry:
            with self._budget:
                return self._plan(schedule, start, history, arrays, pattern, key, low_memory)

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
        for position, (own, symbolic_key) in enumerate(history.symbolic_plans):
            if own == facts and (entry := self._cache.entry(symbolic_key)):
                symbolic: SymbolicPlan = entry.value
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
        history: History,
        arrays: list[Array],
        pattern: Pattern,
        key: Key,
        low_memory: bool,
    ) -> Entry:
        tape, builder = Tape(), Builder(self._stream, self._cache, self._budget, self._state, low_memory)
        tensors = history.tensors(arrays, pattern, tape)
        symbolic, plan = Planner(schedule, builder, start, tensors, self._stream.check).plan(tape, self.describes)
        self._cache.descriptor_misses += len(symbolic.template.descriptors)
        if pattern.inputs:
            nbytes = tape.nbytes + symbolic.template.nbytes + plan.held_bytes
            recorded = Entry((object(),), symbolic, nbytes, builder.descriptors.values())
            entry = Entry(key, plan, plan.nbytes, [recorded])
            if self._cache.fits(entry):
                history.add(pattern.facts, recorded.key)
                return entry
        return Entry(key, plan, plan.nbytes, builder.descriptors.values())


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
