"""Tensors that live from one run to the next."""

import mmap
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import prod
from typing import Any, Self

import numpy as np

from .._kernels.stream import Cancellation
from ..errors import InputError, MemoryLimitError, pass_on
from ..graph import Array, DType, Shape
from ..passes.in_place import InPlaceCache
from ..passes.rewrite import Rewriter
from .core import Engine
from .feed import Feeder, check_shape, quoted
from .pairs import first_shape, is_free
from .variants import extent, variant_of

GROWTH = 0.5
"""A full cache moves to a storage with room for this share of its length more. Unused pages take no memory."""
USUAL_ROOM, LEAST_ROOM = 256, 16
"""A cache's storage gets room for at least so many more rows: usually, and where memory is short."""


class State:
    """What `Model.state` returns: the tensors that each run hands to the next.

    Most are simply the arrays that the last run made. A cache that the model only adds to lies in a storage with room
    to grow, and a run writes just its new rows. In both cases a run takes effect at its end, in one assignment. Only a
    cache whose old rows are written to can be damaged by a run that fails, and the kernel notes that in a flag.
    """

    pairs: dict[str, str]
    """The input that each of these outputs is fed back to."""
    _charged = 0

    def __init__(
        self,
        engine: Engine,
        pairs: dict[str, str],
        halves: bool = False,
        rewrite: Callable[[Rewriter], None] | None = None,
    ) -> None:
        """This is not public: use `Model.state`. The other arguments are those of `variant_of`."""
        self._engine, self.pairs = engine, pairs
        self._budget = engine.executor.budget
        self._variant = variant_of(engine, pairs, halves, rewrite)
        self._numbers = {name: number for number, name in enumerate(pairs.values())}
        infos = {info.name: info for info in engine.inputs}
        self._infos = [infos[name] for name in pairs.values()]
        self._positions = [engine.output_positions[name] for name in pairs]
        self._returned = [(name, position) for name, position in engine.output_positions.items() if name not in pairs]
        self._fed = [info for info in engine.inputs if info.name not in self._numbers]
        self._feeder = Feeder(self._fed, engine.dropped)
        order = {info.name: position for position, info in enumerate(self._fed + self._infos)}
        self._order = [order[info.name] for info in engine.inputs]
        self._caches = {self._numbers[cache.name]: cache for cache in self._variant.caches}
        self._more_inputs: list[Array] = []
        """These are the inputs that the `rewrite` has added."""
        self._clear()

    def _clear(self) -> None:
        self._arrays: list[Any] = [None] * len(self._infos)
        """For each input its array, or the extent of a cache that is in its storage."""
        self._storage: dict[int, Array] = {}
        self._appended = 1
        """How many rows the next run is expected to add to a cache."""
        self._room = -1
        """How many more rows fit the storage of every cache at the least, or -1 if that has to be looked at."""
        self._overwritten = np.zeros(1, np.int32)
        self._unset = set(range(len(self._infos)))
        """The inputs that have had no value yet. A run gives them zeros, whose shape may depend on its feed."""
        self._charge()

    def run(self, feed: Mapping[str, Any], *, timeout: float | None = None) -> dict[str, Array]:
        """Run the model on `feed` and the state, update the state, and return the other outputs by name."""
        engine = self._engine
        cancellation = engine.cancellation if timeout is None else engine.cancellation_within(timeout)
        return engine.in_turn(cancellation, self._run, feed, cancellation)

    def _run(self, feed: Mapping[str, Any], cancellation: Cancellation) -> dict[str, Array]:
        results = self._engine.run(feed, None, cancellation, (), (self._variant.schedule, self._inputs))
        self._update([results[position] for position in self._positions])
        return {name: results[position] for name, position in self._returned}

    def __getitem__(self, name: str) -> Array:
        """Return a copy of what the next run will get as this input."""
        number = self._number(name)
        with self._engine.lock:
            self._check_intact()
            if number in self._unset:
                return self._first_value(number, [])
            return np.array(self._value(number), self._infos[number].dtype)

    def __setitem__(self, name: str, value: Any) -> None:
        """Give the next run a copy of `value` as this input."""
        number = self._number(name)
        (array,) = Feeder([self._infos[number]]).arrays({name: value})
        with self._engine.lock:
            self._check_idle()
            self._engine.executor.budget.reserve(array.nbytes, "a state")
            self._arrays[number] = array.copy()
            self._storage.pop(number, None)
            self._unset.discard(number)
            self._charge()

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Any:
        """Yield the names of the inputs that it holds."""
        return iter(self._numbers)

    def reset(self) -> None:
        """Go back to the start: zeros, or nothing where a size is free."""
        with self._engine.lock:
            self._check_idle()
            self._clear()

    def copy(self) -> Self:
        """Return a state of the same model that goes on from here by itself."""
        with self._engine.lock:
            self._check_intact()
            other = self._blank()
            other._unset = set(self._unset)
            values = {number: self._value(number) for number in self._numbers.values() if number not in self._unset}
            self._engine.executor.budget.reserve(sum([value.nbytes for value in values.values()]), "a state")
            for number, value in values.items():
                other._arrays[number] = value.copy()
            other._charge()
        return other

    def _blank(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _charged=0)
        other._clear()
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> Any:
        raise TypeError("a state cannot be pickled: save {name: state[name] for name in state}")

    def __repr__(self) -> str:
        return f"<weebill state of {quoted([*self._numbers])}>"

    def __del__(self) -> None:
        if self._charged:
            self._budget.states.add(-self._charged)

    def _number(self, name: str) -> int:
        if not isinstance(name, str) or name not in self._numbers:
            raise InputError(f"the state holds no input {quoted([name])}; it holds {quoted([*self._numbers])}")
        return self._numbers[name]

    def _check_intact(self) -> None:
        if self._overwritten[0]:
            raise InputError("a run that failed or was cancelled has changed part of this state: it must be reset()")

    def _check_idle(self) -> None:
        if self._engine.running:
            raise InputError("a state cannot be changed from inside a run of its model")

    def _first_value(self, number: int, fed: list[Array]) -> Array:
        info, shapes = self._infos[number], [x.shape for x in fed] or [None] * len(self._fed)
        axis = self._variant.appended_axes.get(info.name)
        return np.zeros(first_shape(info, axis, list(zip(self._fed, shapes, strict=True))), info.dtype)

    def _is_extent(self, number: int, array: Array) -> bool:
        return number in self._storage and array.ndim > self._storage[number].ndim

    def _value(self, number: int) -> Array:
        """Return an input's array, or the filled part of its storage."""
        array: Array = self._arrays[number]
        if self._is_extent(number, array):
            return self._storage[number][tuple(map(slice, array.shape[:-1]))]
        return array

    def _inputs(self, feed: Mapping[str, Any]) -> list[Array]:
        """Return the inputs of the variant's schedule."""
        try:
            fed = self._feeder.arrays(feed)
        except InputError:
            if isinstance(feed, Mapping) and (held := [name for name in feed if name in self._numbers]):
                advice = "set it as state[name], or give other pairs"
                raise InputError(f"the feed has {quoted(held)}, which the state holds: {advice}") from None
            if isinstance(feed, Mapping) and (fixed := [name for name in feed if name in self._engine.overridable]):
                advice = "use model.run, or remove it from the model"
                raise InputError(f"a state cannot override the initializer of {quoted(fixed)}: {advice}") from None
            raise
        if self._unset:
            with self._engine.executor.budget:
                for number in self._unset:
                    self._arrays[number] = self._first_value(number, fed)
                    self._storage.pop(number, None)
            self._charge()
        storage = []
        if self._caches:
            self._check_intact()
            if self._room < self._appended:
                self._room = min([*map(self._make_room, self._caches)])
            storage = [*map(self._storage.__getitem__, self._caches), self._overwritten]
        given = fed + self._arrays
        return [given[position] for position in self._order] + self._more_inputs + storage

    def _make_room(self, number: int) -> int:
        """Move a cache to a longer storage if the next run may need that. Return how many more rows fit."""
        array, cache, info = self._arrays[number], self._caches[number], self._infos[number]
        in_storage, length = self._is_extent(number, array), array.shape[cache.axis]
        if in_storage and (room := self._storage[number].shape[cache.axis] - length) >= self._appended:
            return int(room)
        assert info.shape is not None and info.dtype is not None
        value = self._value(number)
        storage = self._longer_copy(value, cache) if is_free(info.shape[cache.axis]) and value.size else None
        if storage is None:  # A run that finds no room copies the cache, as it would without a state.
            storage = self._storage[number] if in_storage else value.astype(cache.dtype, copy=False)
        self._storage[number], self._arrays[number] = storage, extent(value.shape, info.dtype)
        self._charge()
        return int(storage.shape[cache.axis] - length)

    def _longer_copy(self, value: Array, cache: InPlaceCache) -> Array | None:
        """Return a storage that begins with `value`. It has less room where memory is short, and may be None."""
        shape, length = list(value.shape), value.shape[cache.axis]
        room = max(int(GROWTH * length), USUAL_ROOM)
        # All the caches grow together, and the first must not take what the last, or the run itself, will need.
        row_bytes = len(self._caches) * value.size // length * cache.dtype.itemsize
        is_short = not self._budget.fits(2 * (room + self._appended) * row_bytes)
        shape[cache.axis] = length + max(LEAST_ROOM if is_short else room, self._appended)
        with suppress(MemoryLimitError):
            storage = self._allocate(tuple(shape), cache.dtype)
            storage[tuple(map(slice, value.shape))] = value
            return storage
        return None

    def _allocate(self, shape: Shape, dtype: DType) -> Array:
        """Return zeros in a mapping of their own, so that a page takes memory only once it is written to."""
        nbytes = prod(shape) * dtype.itemsize
        self._engine.executor.budget.reserve(nbytes, "a state")
        try:
            return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY))
        except OSError as error:
            pass_on(error)
            raise MemoryLimitError(f"out of memory for a state of {nbytes} bytes: {error}") from error

    def _update(self, results: list[Array]) -> None:
        """Take what a run has made for each input."""
        resized, appended = False, 0
        for number, (old, new) in enumerate(zip(self._arrays, results, strict=True)):
            if new.shape == old.shape and new.dtype == old.dtype:
                continue
            if cache := self._caches.get(number):
                if new.ndim == old.ndim:  # Both are extents.
                    appended = max(appended, new.shape[cache.axis] - old.shape[cache.axis])
                    continue
                appended = max(appended, 1)
            resized = True
            results[number] = self._checked(number, old, new)
        self._room = -1 if resized else self._room - appended
        self._arrays, self._unset = results, set()
        if self._caches:
            self._appended, self._overwritten[0] = min(appended, USUAL_ROOM), 0
            if resized:
                self._storage = {n: x for n, x in self._storage.items() if self._is_extent(n, results[n])}
        if resized:
            self._charge()

    def _checked(self, number: int, old: Array, new: Array) -> Array:
        info, output = self._infos[number], self._engine.output_names[self._positions[number]]
        # After its first call, a merged decoder of Optimum's gives the encoder's keys and values as an empty batch.
        if output.startswith("present") and new.ndim == 4 and not len(new):
            return old
        try:
            check_shape(info, new.shape)
            if new.dtype != info.dtype and number not in self._caches:
                raise InputError(f"input {quoted([info.name])} must be {info.dtype}, but it is {new.dtype}")
        except InputError as error:
            raise InputError(f"output {quoted([output])} cannot be fed back: {error}") from None
        return new

    def _charge(self) -> None:
        """Count the state towards the model's `memory_limit`, after any change but rows that were added in place."""
        self._room = -1
        self._budget.states.add(-self._charged)
        self._budget = self._engine.executor.budget
        self._charged = sum([x.nbytes for x in (*self._arrays, *self._storage.values()) if x is not None])
        self._budget.states.add(self._charged)
