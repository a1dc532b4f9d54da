"""What stands behind a `Model`. This is the one interface to it for the rest of the package: see `engine_of`."""

import sys
from _thread import RLock
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

import numpy as np

from .._kernels.elementwise import has_float16
from .._kernels.stream import Cancellation
from ..errors import InputError, MemoryLimitError
from ..graph import KEPT, Array, Graph, Shape
from ..records import NamedTuple, Protocol
from ..steps.budget import Budget
from ..steps.weights import WeightStore
from ..system import fork  # noqa: F401 (it registers its handlers)
from ..system.platform import at_fork
from ..system.threads import thread_count
from .executor import PLANNING, Executor, StepTime
from .feed import Feeder, targets
from .schedule import Schedule

T = TypeVar("T")

WAITING_SECONDS = 0.005
"""How long a call waits for its turn between two looks at its cancellation."""
Variant: TypeAlias = tuple[Schedule, Callable[[Mapping[str, Any]], list[Array]]]
"""Another schedule with the same outputs, and what makes its inputs from the feed."""


class Settings(NamedTuple):
    """The arguments of `load` that last as long as the model."""

    threads: int | None = None
    memory_limit: int | None = None
    cache_bytes: int | None = None
    precision: str = "float32"


class SavedEntry(Protocol):
    """A model's entry in a cache folder, which is written again when a plan has prepacked more weights."""

    problem: str | None

    def save(self, weights: WeightStore) -> None: ...


class Engine:
    """A schedule and its weights, which clones share, with an executor and a lock that are this one's own."""

    def __init__(
        self, graph: Graph, settings: Settings, weights: WeightStore | None = None, entry: SavedEntry | None = None
    ) -> None:
        """Take over a normalized graph, whose constants may be in `weights`."""
        self.inputs, self.outputs = tuple(graph.inputs), tuple(graph.outputs)
        self.output_names = [info.name for info in graph.outputs]
        self.output_positions = {name: position for position, name in enumerate(self.output_names)}
        self.nodes, self.dropped, self._original = graph.nodes, graph.dropped, graph.original
        self._unfused = graph.unfused
        self.overridable = {info.name: info for info in graph.original.overridable} if graph.original else {}
        """The initializers that a feed may hold too."""
        self.settings = settings
        self.entry = entry
        self.loading_bytes = 0
        """The least `memory_limit` under which the model would have loaded."""
        self.weights = weights = weights or WeightStore(graph.constants)
        self.schedule = Schedule(graph, weights)
        self.variants: dict[Any, Any] = {}
        """The schedules that update caches in place: see variants.py."""
        for name in weights.names() if graph.original else ():
            if name.endswith(KEPT):
                weights.tensor(name, False)
        weights.seal(settings.memory_limit)
        self._open_stream(thread_count(settings.threads))
        self.executor.budget.make_room(0, 0)

    def _open_stream(self, threads: int) -> None:
        _, memory_limit, cache_bytes, precision = self.settings
        self.executor = Executor(self.weights, threads, cache_bytes, memory_limit)
        self.precision = precision if precision != "float16" or has_float16(self.executor.stream.isa) else "float32"
        self.feeder = Feeder(self.inputs, self.dropped)
        self.lock = RLock()
        """Only the thread that holds this lock may use the executor."""
        self.cancellation = Cancellation()
        self._overridden: tuple[Engine, dict[str, Array]] | None = None
        _engines.add(self)

    def run(
        self,
        feed: Mapping[str, Any],
        out: Mapping[str, Array] | None = None,
        cancellation: Cancellation | None = None,
        optional: Collection[str] = (),
        variant: Variant | None = None,
    ) -> list[Array]:
        """Return the outputs in the order of `output_names`.

        The arrays in `out` whose names are `optional` are used only if they fit. `cancellation` is by default the
        engine's own.
        """
        cancellation = cancellation or self.cancellation
        with self.lock:
            try:
                executor = self.executor
                if executor.warm_call is not None and variant is None and executor.profile is None:
                    results = executor.warm_call.run(feed, out, cancellation)
                    if results is not None:
                        return results
                results = self._run_checked(feed, out, cancellation, optional, variant)
            except MemoryLimitError:
                raise
            except MemoryError as error:
                raise MemoryLimitError(f"out of memory. {error}".rstrip()) from error
        if self.entry is not None and self.weights.unsaved:
            self.entry.save(self.weights)
        return results

    def _run_checked(
        self,
        feed: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        cancellation: Cancellation,
        optional: Collection[str],
        variant: Variant | None,
    ) -> list[Array]:
        """Run any call: check and convert its arrays, and find or make its plans."""
        executor, names = self.executor, self.output_names
        if executor.stream.running:
            raise InputError("the model was called from inside its own run: use a clone() there")
        if self.overridable and variant is None:
            results = self._run_overridden(feed, out, cancellation, optional)
            if results is not None:
                return results
        schedule, inputs = variant or (self.schedule, self.feeder.arrays)
        try:
            executor.stream.begin(cancellation)
            arrays = inputs(feed)
            given = None if out is None else (targets(out, self.output_positions, len(names)), names, optional)
            return executor.run(schedule, arrays, given, None if variant else names)
        finally:
            executor.stream.settle()
            executor.budget.settle()

    @property
    def running(self) -> bool:
        return self.executor.stream.running

    def run_within(self, timeout: float, feed: Mapping[str, Any], out: Mapping[str, Array] | None) -> list[Array]:
        """Like `run`, but cancelled after `timeout` seconds, of which the wait for another thread's run is a part."""
        cancellation = self.cancellation_within(timeout)
        return self.in_turn(cancellation, self.run, feed, out, cancellation)

    def cancellation_within(self, timeout: float) -> Cancellation:
        """Return what ends a call that starts now, on `cancel` or after `timeout` seconds."""
        if isinstance(timeout, bool) or not isinstance(timeout, Real) or not timeout >= 0:
            raise InputError(f"timeout must be a number of seconds, 0 or more, but is {timeout!r:.40}")
        return self.cancellation.within(min(timeout, sys.float_info.max))

    def in_turn(self, cancellation: Cancellation, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function with the lock, unless the wait for that is cancelled.

        Python may run a signal handler after any call. So the lock is taken inside the `try`, and its release is the
        first call after it: otherwise Ctrl-C could leave it taken, and other threads would wait for ever.
        """
        try:
            while not self.lock.acquire(True, WAITING_SECONDS):
                cancellation.check()
            return function(*arguments)
        finally:
            try:  # noqa: SIM105
                self.lock.release()
            except RuntimeError:  # It was not taken.
                pass

    def cancel(self) -> None:
        """End the calls that have begun, whether they are running or waiting. Later ones get a new cancellation."""
        begun, self.cancellation = self.cancellation, Cancellation()
        begun.requested = True

    def _run_overridden(
        self,
        feed: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        cancellation: Cancellation,
        optional: Collection[str],
    ) -> list[Array] | None:
        """Run a feed that overrides initializers, on a second engine. Its inputs are all that have been fed so far."""
        fed = {name for name in feed if name in self.overridable} if isinstance(feed, Mapping) else set()
        limit = self.settings.memory_limit
        if not fed:
            if limit is not None:
                self._overridden = None
            return None
        earlier = set(self._overridden[1] if self._overridden else ())
        if self._overridden is None or fed - earlier:
            from ..passes.overrides import optimize_for_feeds

            assert self._original is not None
            self._overridden = None
            if limit is not None:
                self.trim()
                limit -= self.weights.nbytes
            with Budget(limit):
                graph, defaults = optimize_for_feeds(self._original, self.weights.arrays(), fed | earlier)
            self._overridden = Engine(graph, self.settings._replace(memory_limit=limit)), defaults
        engine, defaults = self._overridden
        return engine.run({**defaults, **feed}, out, cancellation, optional)

    def clone(self, threads: int | None = None) -> "Engine":
        """Return an engine over the same weights that can run beside this one, by default on as many threads."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._open_stream(threads or self.executor.stream.threads)
        return other

    def trim(self) -> None:
        """Give the arena and the cache back to the system."""
        with self.lock:
            if not self.running:
                self.executor.trim()
                self._overridden = None

    def unfused_graph(self, metadata: dict[str, str]) -> Graph:
        """Return a copy of the graph as it was before fusion, with its weights in ONNX's layouts."""
        constants = self.weights.arrays()
        if self._original is not None:
            from ..passes.overrides import restore_original

            return restore_original(self._original, constants)
        graph = (self._unfused or Graph(self.nodes, [*self.inputs], [*self.outputs])).copy()
        graph.constants |= {name: constants[name] for name in graph.captured()}
        graph.metadata, graph.dropped = metadata, self.dropped
        return graph

    def profile(self, feed: Mapping[str, Any], planning: bool = False) -> list[StepTime]:
        """Run once, and return the time of each step; with `planning`, also of each plan that had to be made."""
        steps: list[StepTime] = []
        with self.lock:
            self.executor.profile = steps
            try:
                self.run(feed)
            finally:
                self.executor.profile = None
        return [step for step in steps if planning or step.kernel != PLANNING]

    def output_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Return the output shapes that follow from these input shapes, up to the first that depends on data."""
        arrays: list[Array] = [np.broadcast_to(np.zeros((), info.dtype), shapes[info.name]) for info in self.inputs]
        start = self.schedule.start
        if any(start.by_value):
            return {}
        with self.lock:
            plan = self.executor.plan(self.schedule, start, arrays)
        # A segment gives the input of a node that is only presented, under that input's name.
        pairs = zip(self.output_names, self.schedule.results, strict=True)
        names = [source if isinstance(source, str) else name for name, source in pairs]
        fresh = [shape for shape, _ in plan.fresh]
        if plan.handover is None:
            return dict(zip(names, fresh, strict=True))
        following, carried, *_ = plan.handover
        slots = [x.shape for x in arrays] + fresh + [x.shape for x in plan.constants]
        return {name: slots[slot] for name, slot in zip(following.names if following else names, carried, strict=False)}


_engines: "WeakSet[Engine]" = WeakSet()


def _after_fork() -> None:
    """A thread that was inside a run is gone, and has left its engine's lock taken and its stream in use."""
    for engine in list(_engines):
        if engine.lock.acquire(blocking=False):
            engine.lock.release()
        else:
            engine._open_stream(engine.executor.stream.threads)


at_fork(after_in_child=_after_fork)
