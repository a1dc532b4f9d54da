"""A model's weights, prepacked once for each layout and shared by all its plans and clones."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import prod
from weakref import ref

import numpy as np

from .._kernels.meter import Tally
from ..graph import Array, DType, Shape
from ..records import NamedTuple, Protocol
from ..system.huge_pages import Slabs
from ..system.platform import trim_heap
from .tensor import Tensor, known

ALIGNMENT = 64
TRIMMED_BYTES = 16 << 20
"""The heap is trimmed each time that prepacking has freed so much."""


class Layout(Protocol):
    """How a kernel wants its weights. Layouts that pack alike are equal and hash alike.

    One that loses nothing also has `unpack(packed, shape)`, which returns the source.
    """

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        """Return the type and shape of the prepacked form of weights of this shape."""

    def pack(self, source: Array, packed: Array) -> None:
        """Fill all of `packed`."""


class Held(NamedTuple):
    """All that a store has of one constant. `packings` are by the name of the weights derived from it, "" for none."""

    dtype: DType
    shape: Shape
    source: Array | None
    packings: dict[str, list[tuple[Layout, Array]]]


class WeightStore:
    """Owns every constant of a model, with all that is derived or packed from one, and counts their bytes."""

    def __init__(self, constants: "Mapping[str, Array | Held] | None" = None) -> None:
        self.tally = Tally()
        self.slabs = Slabs()
        self.unsaved = False
        """A packing has been added since a cache folder last took what is `held`."""
        self.idle: dict[int, int] = {}
        """The bytes of restored packings, by their id. Like any other, one counts only once a plan needs it."""
        self._freed = 0
        self._constants = constants or {}
        self._plain: dict[str, Tensor] = {}
        self._packed: dict[str, Tensor] = {}

    @property
    def nbytes(self) -> int:
        return self.tally.value

    def __contains__(self, name: str) -> bool:
        return name in self._constants or name in self._plain or name in self._packed

    def names(self) -> list[str]:
        return [*self._constants] or [*self._plain | self._packed]

    def tensor(self, name: str, packed: bool) -> Tensor:
        """Return a constant with a `value`; or, for a reader that takes it `packed`, one with `weights`."""
        tensors = self._packed if packed else self._plain
        if name not in tensors:
            given = self._constants[name]
            source = given.source if isinstance(given, Held) else given
            nbytes = given.dtype.itemsize * prod(given.shape)
            if packed:
                weights = Weights(self, source, given.shape, nbytes)
                if isinstance(given, Held):
                    weights.restore(given.packings)
                tensors[name] = weights.tensor(given.dtype)
            else:
                assert source is not None
                tensors[name] = known(source, shared=True)
            self.tally.add(nbytes)
        return tensors[name]

    def seal(self, memory_limit: int | None) -> None:
        """Let go of the arrays. A later schedule can use only the tensors that have been made."""
        self._constants = {}
        self.slabs = Slabs(self.nbytes, memory_limit)

    def note_freed(self, nbytes: int) -> None:
        """Count a source that has been dropped. Small ones leave holes in the heap, which few packings can reuse."""
        self.tally.add(-nbytes)
        self._freed += nbytes
        if self._freed >= TRIMMED_BYTES:
            self._freed = 0
            trim_heap()

    def held(self) -> "dict[str, Array | Held]":
        """Return what another store needs in order to start where this one is."""
        held: dict[str, Array | Held] = {name: tensor.data for name, tensor in self._plain.items()}
        for name, tensor in self._packed.items():
            assert tensor.weights is not None
            own = tensor.weights.held(tensor.dtype)
            held[name] = own._replace(source=self._plain[name].data) if name in self._plain else own
        return held

    def arrays(self) -> dict[str, Array]:
        """Return the constants as the graph had them."""
        unpacked = {name: tensor.weights.source() for name, tensor in self._packed.items() if tensor.weights}
        return unpacked | {name: tensor.data for name, tensor in self._plain.items()}


class Weights:
    """One constant and its packings. Its source is dropped as soon as a packing exists that can give it back."""

    __slots__ = ("_derived", "_packed", "_source", "_source_bytes", "_store", "shape")

    def __init__(
        self, store: WeightStore, source: Array | Callable[[], Array] | None, shape: Shape, source_bytes: int = 0
    ) -> None:
        """`source` is the array, or a function that makes it whenever it is needed; None if a packing will give it."""
        self._store = ref(store)  # tensors are not collected, so a cycle through one would never be freed
        self._source: Array | Callable[[], Array] | None = source
        self._source_bytes = [source_bytes]  # of clones that race to drop the source, only one can pop this
        self.shape = shape
        self._packed: dict[tuple[type, Layout], Array] = {}
        self._derived: dict[str, dict[tuple[type, Layout], Array]] = {}

    @property
    def store(self) -> WeightStore:
        store = self._store()
        assert store is not None
        return store

    def tensor(self, dtype: DType) -> Tensor:
        tensor = Tensor(dtype, self.shape)
        tensor.weights = self
        return tensor

    def source(self) -> Array:
        source = self._source
        for (_, layout), packed in list(self._packed.items()):
            if source is None and hasattr(layout, "unpack"):
                source = layout.unpack(packed, self.shape)
        assert source is not None
        return source() if callable(source) else source

    def derived(self, name: str, dtype: DType, shape: Shape, make: Callable[[], Array]) -> Tensor:
        """Return weights that `make` computes from these. Only their packings are kept, here and under `name`."""
        derived = Weights(self.store, make, shape)
        derived._packed = self._derived.setdefault(name, {})
        return derived.tensor(dtype)

    def held(self, dtype: DType) -> Held:
        source = self._source  # first, since a clone may be packing it
        assert not callable(source)
        parts = {"": self._packed, **self._derived}
        packings = {name: [(key[1], array) for key, array in dict(part).items()] for name, part in parts.items()}
        return Held(dtype, self.shape, source, packings)

    def restore(self, packings: dict[str, list[tuple[Layout, Array]]]) -> None:
        """Take the packings that were `held`."""
        for name, part in packings.items():
            self._derived[name] = {(type(layout), layout): array for layout, array in part}
            self.store.idle.update({id(array): array.nbytes for _, array in part})
        self._packed = self._derived.pop("")

    def find(self, layout: Layout) -> Array | None:
        packed = self._packed.get((type(layout), layout))
        return None if id(packed) in self.store.idle else packed

    def pack(self, layout: Layout) -> Array:
        """Add a packing. Clones may race here without a lock: both pack, and both get the one that was stored first."""
        key, store = (type(layout), layout), self.store
        if key not in self._packed:
            made = pack(self.source(), layout, store.slabs)
            if self._packed.setdefault(key, made) is made:
                store.tally.add(made.nbytes)
                store.unsaved = True
        packed = self._packed[key]
        store.tally.add(store.idle.pop(id(packed), 0))
        if hasattr(layout, "unpack") and not callable(self._source):
            self._source = None
            with suppress(IndexError):
                store.note_freed(self._source_bytes.pop())
        return packed


def pack(source: Array, layout: Layout, slabs: Slabs | None = None) -> Array:
    packed = aligned_empty(*layout.packed_type(source.shape), slabs or Slabs())
    layout.pack(source, packed)
    return packed


def aligned_empty(dtype: DType, shape: Shape, slabs: Slabs) -> Array:
    """Return an array that starts on a cache line, so that no vector load straddles two."""
    raw = slabs.empty(dtype.itemsize * prod(shape) + ALIGNMENT)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % ALIGNMENT)
