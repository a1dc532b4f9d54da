"""A loaded model."""

import os
from _thread import RLock
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import numpy as np

from ._kernels.elementwise import has_float16
from .engine.executor import PLANNING, Executor, StepTime
from .engine.feed import Feeder, targets
from .engine.schedule import Schedule
from .errors import InputError, MemoryLimitError
from .graph import KEPT, Array, Graph, Shape, ValueInfo
from .pickles import Stamp
from .steps.budget import Budget
from .steps.weights import WeightStore
from .system.threads import thread_count

if TYPE_CHECKING:
    from .cache_dir.entry import FolderEntry


class Stats(NamedTuple):
    """Counts since the model was loaded, and the memory that it holds now besides its weights."""

    plan_hits: int
    plan_misses: int
    descriptor_hits: int
    descriptor_misses: int
    cache_bytes: int
    arena_bytes: int


class Settings(NamedTuple):
    threads: int | None = None
    memory_limit: int | None = None
    cache_bytes: int | None = None
    precision: str = "float32"


class Model:
    """What `weebill.load` returns. Calls from several threads are safe, and take turns."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    metadata: dict[str, str]
    precision: str
    """What it computes in on this CPU."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings | None = None,
        weights: WeightStore | None = None,
        entry: "FolderEntry | None" = None,
    ) -> None:
        """Take over a normalized graph, whose constants may be in `weights`. This is not public: use `load`."""
        self.inputs, self.outputs, self.metadata = tuple(graph.inputs), tuple(graph.outputs), dict(graph.metadata)
        self._names = [info.name for info in graph.outputs]
        self._nodes, self._dropped = graph.nodes, graph.dropped
        self._settings = settings or Settings()
        self._entry = entry
        weights = weights or WeightStore(graph.constants)
        self._schedule = Schedule(graph, weights)
        self._original = graph.original
        self._overridable = {info.name: info for info in graph.original.overridable} if graph.original else {}
        for name in weights.names() if graph.original else ():
            if name.endswith(KEPT):
                weights.tensor(name, False)
        weights.seal(self._settings.memory_limit)
        self._loading_bytes = 0
        self._open_stream(thread_count(self._settings.threads))
        self._executor.budget.make_room(0, 0)

    def _open_stream(self, threads: int) -> None:
        _, memory_limit, cache_bytes, precision = self._settings
        self._executor = Executor(self._schedule.weights, threads, cache_bytes, memory_limit)
        self.precision = precision if precision == "float32" or has_float16(self._executor.stream.isa) else "float32"
        if self.precision == "float16":
            from .lowering.float16 import HalfBuilder

            self._executor.plans.builder_type = HalfBuilder
        self._feeder = Feeder(self.inputs, self._dropped)
        self._lock = RLock()
        self._running = False
        self._overridden: tuple[Model, dict[str, Array]] | None = None
        _models.add(self)

    def run(self, feed: Mapping[str, Any], *, out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Return the outputs by name, in the graph's order. They are new arrays, except for those given in `out`."""
        with self._lock:
            if self._running:
                raise InputError("the model was called from inside its own run: use a clone() there")
            if self._overridable and (results_by_name := self._run_overridden(feed, out)) is not None:
                return results_by_name
            executor = self._executor
            try:
                self._running = True
                arrays = self._feeder.arrays(feed)
                results = executor.run(self._schedule, arrays, None if out is None else targets(out, self._names))
                executor.stream.settle()
            except MemoryLimitError:
                raise
            except MemoryError as error:
                raise MemoryLimitError(f"out of memory. {error}".rstrip()) from error
            finally:
                self._running = False
        if self._entry is not None and self._schedule.weights.unsaved:
            self._entry.save(self._schedule.weights)
        return dict(zip(self._names, results))  # noqa: B905 (strict costs a twentieth of a small call)

    def _run_overridden(self, feed: Mapping[str, Any], out: Mapping[str, Array] | None) -> dict[str, Array] | None:
        """Run a feed that overrides initializers, on a second model. Its inputs are all that have been fed so far."""
        fed = {name for name in feed if name in self._overridable} if isinstance(feed, Mapping) else set()
        limit, weights = self._settings.memory_limit, self._schedule.weights
        if not fed:
            if limit is not None:
                self._overridden = None
            return None
        earlier = set(self._overridden[1] if self._overridden else ())
        if self._overridden is None or fed - earlier:
            from .passes.overrides import optimize_for_feeds

            assert self._original is not None
            self._overridden = None
            if limit is not None:
                self.trim()
                limit -= weights.nbytes
            with Budget(limit):
                graph, defaults = optimize_for_feeds(self._original, weights.arrays(), fed | earlier)
            self._overridden = Model(graph, self._settings._replace(memory_limit=limit)), defaults
        model, defaults = self._overridden
        return model.run({**defaults, **feed}, out=out)

    def stats(self) -> Stats:
        cache = self._executor.cache
        counts = cache.plan_hits, cache.plan_misses, cache.descriptor_hits, cache.descriptor_misses
        return Stats(*counts, cache.nbytes, self._executor.stream.arena_bytes)

    def clone(self) -> "Model":
        """Return a model with a stream and a cache of its own over the same weights. The two can run at once."""
        return self._clone(self._executor.stream.threads)

    def _clone(self, threads: int) -> "Model":
        twin = object.__new__(Model)
        twin.__dict__.update(self.__dict__, metadata=dict(self.metadata))
        twin._open_stream(threads)
        return twin

    def trim(self) -> None:
        """Give the arena and the cache back to the system. The next run builds what it needs."""
        with self._lock:
            if not self._running:
                self._executor.plans.clear()
                self._executor.stream.resize(0)
                self._overridden = None

    def __reduce__(self) -> tuple[Any, ...]:
        constants = self._schedule.weights.arrays()
        graph = Graph(self._nodes, [*self.inputs], [*self.outputs], constants, self.metadata, self._dropped)
        graph.original = self._original
        return _restore, (Stamp(), graph, self._settings)

    def __repr__(self) -> str:
        return f"<weebill model {[info.name for info in self.inputs]} -> {self._names}>"

    def _profile(self, feed: Mapping[str, Any], planning: bool = False) -> list[StepTime]:
        """Run once, and return the time of each step; with `planning`, also of each plan that had to be made."""
        steps: list[StepTime] = []
        with self._lock:
            self._executor.profile = steps
            try:
                self.run(feed)
            finally:
                self._executor.profile = None
        return [step for step in steps if planning or step.kernel != PLANNING]

    def _output_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Those that planning tells for these input shapes: all, or those made before a shape depends on data."""
        arrays: list[Array] = [np.broadcast_to(np.zeros((), info.dtype), shapes[info.name]) for info in self.inputs]
        start = self._schedule.start
        if any(start.by_value):
            return {}
        with self._lock:
            plan = self._executor.plan(self._schedule, start, arrays)
        # A segment gives the input of a node that is only presented, under that input's name.
        names = [x if isinstance(x, str) else name for name, x in zip(self._names, self._schedule.results, strict=True)]
        fresh = [shape for shape, _ in plan.fresh]
        if plan.handover is None:
            return dict(zip(names, fresh, strict=True))
        following, carried, *_ = plan.handover
        slots = [x.shape for x in arrays] + fresh + [x.shape for x in plan.constants]
        return {name: slots[slot] for name, slot in zip(following.names if following else names, carried, strict=False)}


_models: "WeakSet[Model]" = WeakSet()


def _after_fork() -> None:
    """A thread that was inside a run is gone, and has left its model's lock taken and its stream in use."""
    for model in list(_models):
        if model._lock.acquire(blocking=False):
            model._lock.release()
        else:
            model._open_stream(model._executor.stream.threads)


os.register_at_fork(after_in_child=_after_fork)


def _restore(version: int | Stamp, graph: Graph, settings: Settings) -> Model:
    graph.constants = {name: np.require(array, requirements=["C", "A"]) for name, array in graph.constants.items()}
    if version == 1:
        from .pickles.version1 import migrate

        graph = migrate(graph)
    return Model(graph, settings)


def _unpickle(graph: Graph, settings: Settings) -> Model:
    """What the pickles of version 1 call."""
    return _restore(1, graph, settings)
