"""A loaded model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .engine.core import Engine, SavedEntry
from .engine.core import Settings as Settings  # old pickles find it here
from .graph import Array, Graph, ValueInfo
from .pickles import Stamp
from .records import NamedTuple
from .steps.weights import WeightStore

if TYPE_CHECKING:
    from .engine.state import State


class Stats(NamedTuple):
    """Counts since the model was loaded, and the memory that it holds now besides its weights."""

    plan_hits: int
    plan_misses: int
    descriptor_hits: int
    descriptor_misses: int
    cache_bytes: int
    arena_bytes: int


class Model:
    """What `weebill.load` returns. Calls from several threads are safe, and take turns."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    metadata: dict[str, str]
    precision: str
    """This is the precision in which the model computes on this CPU."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings | None = None,
        weights: WeightStore | None = None,
        entry: SavedEntry | None = None,
    ) -> None:
        """Take over a normalized graph, whose constants may be in `weights`. This is not public: use `load`."""
        self._adopt(Engine(graph, settings or Settings(), weights, entry), graph.metadata)

    def _adopt(self, engine: Engine, metadata: Mapping[str, str]) -> None:
        self._engine, self._settings = engine, engine.settings
        self.inputs, self.outputs, self.precision = engine.inputs, engine.outputs, engine.precision
        self.metadata = dict(metadata)

    def run(
        self, feed: Mapping[str, Any], *, out: Mapping[str, Array] | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Return the outputs by name, in the graph's order. They are new arrays, except for those given in `out`.

        A call that takes more than `timeout` seconds ends in `CancelledError`.
        """
        engine = self._engine
        results = engine.run(feed, out) if timeout is None else engine.run_within(timeout, feed, out)
        return dict(zip(engine.output_names, results))  # noqa: B905 (strict is slow for a small call)

    def state(self, pairs: Mapping[str, str] | None = None) -> "State":
        """Return a new state, which feeds some outputs back to inputs from run to run.

        `pairs` maps the names of those outputs to the names of their inputs. By default, the usual names tell them.
        """
        from .engine.pairs import checked_pairs, find_pairs
        from .engine.state import State

        infos = self.inputs, self.outputs
        return State(self._engine, find_pairs(*infos) if pairs is None else checked_pairs(pairs, *infos))

    def cancel(self) -> None:
        """End the calls of `run` that have begun in other threads, in `CancelledError`. Later calls run as usual."""
        self._engine.cancel()

    def stats(self) -> Stats:
        """Return the counts of the cache, and the memory that the model holds besides its weights."""
        cache = self._engine.executor.cache
        counts = cache.plan_hits, cache.plan_misses, cache.descriptor_hits, cache.descriptor_misses
        return Stats(*counts, cache.nbytes, self._engine.executor.stream.arena_bytes)

    def clone(self) -> "Model":
        """Return a model with a stream and a cache of its own over the same weights. The two can run at once."""
        other = object.__new__(Model)
        other._adopt(self._engine.clone(), self.metadata)
        return other

    def trim(self) -> None:
        """Give the arena and the cache back to the system. The next run builds what it needs."""
        self._engine.trim()

    def __reduce__(self) -> tuple[Any, ...]:
        from .pickles import version3

        stored = version3.write(self._engine.unfused_graph(self.metadata))
        return _restore, (Stamp(), stored, self._engine.settings._asdict())

    def __repr__(self) -> str:
        return f"<weebill model {[info.name for info in self.inputs]} -> {self._engine.output_names}>"


def engine_of(model: Model) -> Engine:
    """Return what stands behind a model. The rest of the package reaches into one only through this."""
    return model._engine


def _restore(version: int | Stamp, stored: Any, settings: Any) -> Model:
    """Restore a model from a pickle of format 2 or later, which calls this function."""
    from .pickles.restoring import restore

    graph, settings = restore(version, stored, settings)
    return Model(graph, Settings(**settings))


def _unpickle(graph: Graph, settings: Settings) -> Model:
    """Restore a model from a pickle of format 1, which calls this function."""
    return _restore(1, graph, settings)
