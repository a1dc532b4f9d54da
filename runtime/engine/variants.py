"""Other schedules of a loaded model, over the same weights, in which its caches are updated in place."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from .._kernels.stream import Cancellation, address, overlapping
from ..errors import InputError, show_shape
from ..graph import Array, DType, Graph, Shape
from ..passes.in_place import InPlaceCache, appended_axes, update_in_place
from ..passes.rewrite import Rewriter
from ..records import NamedTuple
from .core import Engine
from .feed import quoted
from .schedule import Schedule


class Variant(NamedTuple):
    """A second schedule over a model's weights, which updates caches in place.

    Its inputs and outputs are the model's, with extents for its `caches`: see ops/attention/in_place.py.
    """

    schedule: Schedule
    caches: list[InPlaceCache]
    appended_axes: dict[str, int]
    """This maps each input that the model appends to, in place or not, to the axis along which it grows."""


def variant_of(
    engine: Engine, pairs: Mapping[str, str], halves: bool = False, rewrite: Callable[[Rewriter], None] | None = None
) -> Variant:
    """Return the variant for these pairs of output and input. It is made once, and clones share it.

    `rewrite` changes the graph first. It may add inputs, which then come before the storage.
    """
    key = (*pairs.items(), halves, rewrite)
    if key not in engine.variants:
        # These passes ask only whether a name is a constant's.
        constants = dict.fromkeys(engine.weights.names(), np.empty(0))
        graph = Rewriter(Graph(engine.nodes, [*engine.inputs], [*engine.outputs], constants).copy())
        axes = appended_axes(graph, pairs.values())
        if rewrite is not None:
            rewrite(graph)
        caches = update_in_place(graph, pairs, halves)
        schedule = Schedule(graph.finish(), engine.weights) if caches or rewrite else engine.schedule
        engine.variants.setdefault(key, Variant(schedule, caches, axes))
    variant: Variant = engine.variants[key]
    return variant


def extent(shape: Shape, dtype: DType) -> Array:
    """Return what tells a run that so much of a cache is filled."""
    return np.empty((*shape, 0), dtype)


def shared_buffers(engine: Engine, feed: Mapping[str, Any], out: Mapping[str, Array]) -> dict[str, str]:
    """Return the input of each output in `out` that has the very same memory, which nothing else overlaps."""
    arrays = [x if type(x) is np.ndarray else None for x in (*out.values(), *feed.values())]
    names, types = [*out, *feed], {info.name: info.dtype for info in engine.inputs}
    by_start: dict[int, list[int]] = {}
    for position in sorted(set(overlapping(arrays))):
        x = arrays[position]
        if x is None or not x.flags.carray:
            return {}
        by_start.setdefault(address(x), []).append(position)
    if engine.overridable or any(len(positions) != 2 for positions in by_start.values()):
        return {}
    pairs = {names[first]: names[second] for first, second in by_start.values() if first < len(out) <= second}
    buffers: list[Any] = [out[output] for output in pairs]
    alike = all(
        out[output].shape == feed[name].shape and out[output].dtype == feed[name].dtype == types.get(name)
        for output, name in pairs.items()
    )
    return pairs if alike and len(pairs) == len(by_start) and not overlapping(buffers) else {}


def run_in_place(
    pairs: Mapping[str, str],
    engine: Engine,
    feed: Mapping[str, Any],
    out: Mapping[str, Array],
    cancellation: Cancellation | None,
    optional: Collection[str],
) -> list[Array]:
    """Like `Engine.run`, for the pairs of `shared_buffers`. The caller's buffer is the storage of a full cache."""
    variant = variant_of(engine, pairs)
    names = {cache.name for cache in variant.caches}
    buffers = {output: out[output] for output, name in pairs.items() if name in names}

    def inputs(feed: Mapping[str, Any]) -> list[Array]:
        given = zip(engine.inputs, engine.feeder.arrays(feed), strict=True)
        arrays = [extent(x.shape, x.dtype) if info.name in names else x for info, x in given]
        return [*arrays, *buffers.values(), np.zeros(1, np.int32)] if buffers else arrays

    others = {name: array for name, array in out.items() if name not in buffers}
    results = engine.run(feed, others, cancellation, optional, (variant.schedule, inputs))
    for name, buffer in buffers.items():
        position = engine.output_positions[name]
        result, results[position] = results[position], buffer
        if result.shape == buffer.shape:
            buffer[...] = result
        elif result.shape != (*buffer.shape, 0):
            shapes = f"{show_shape(result.shape[: buffer.ndim])}, but its buffer has {show_shape(buffer.shape)}"
            raise InputError(f"output {quoted([name])} has shape {shapes}")
    return results
