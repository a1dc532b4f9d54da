"""A model's weights, packed once per layout and shared by all its plans and clones."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol
from weakref import ref

import numpy as np

from ..graph import Array, DType, Shape
from ..system.huge_pages import Slabs
from .tensor import Tensor, known

ALIGNMENT = 64


class Layout(Protocol):
    """How a kernel wants its weights. Layouts that pack alike are equal and hash alike.

    One that loses nothing also has `unpack(packed, shape)`, which returns the source.
    """

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        """The type and shape of the packed form of weights of this shape."""

    def pack(self, source: Array, packed: Array) -> None:
        """Fill all of `packed`."""


class WeightStore:
    """Owns every constant of a model, with all that is derived or packed from one, and counts their bytes."""

    def __init__(self, arrays: dict[str, Array] | None = None) -> None:
        self.nbytes = 0
        self.slabs = Slabs()
        self.derived: dict[Hashable, Tensor] = {}
        self._arrays = arrays or {}
        self._plain: dict[str, Tensor] = {}
        self._packed: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def tensor(self, name: str, packed: bool) -> Tensor:
        """A constant with a `value`; or, for a reader that takes it `packed`, with `weights`, whose source can go."""
        tensors, array = self._packed if packed else self._plain, self._arrays[name]
        if name not in tensors:
            tensors[name] = Weights(self, array).tensor(array.dtype) if packed else known(array, shared=True)
            self.nbytes += array.nbytes
        return tensors[name]

    def seal(self, memory_limit: int | None) -> None:
        """All schedules are made: let go of the arrays."""
        self._arrays = {}
        self.slabs = Slabs(self.nbytes, memory_limit)

    def arrays(self) -> dict[str, Array]:
        """The constants as the graph had them."""
        unpacked = {name: tensor.weights.source() for name, tensor in self._packed.items() if tensor.weights}
        return unpacked | {name: tensor.data for name, tensor in self._plain.items()}


class Weights:
    """One constant and its packings. Its source is dropped as soon as a packing exists that can give it back."""

    __slots__ = ("_packed", "_source", "_store", "shape")

    expanded: "Callable[[Any], Tensor] | None" = None
    """For a convolution's that are held in fewer bits: given a builder, it adds the step that makes their panels."""

    def __init__(self, store: WeightStore, source: "Array | Callable[[], Array]", shape: Shape = ()) -> None:
        """`source` is the array, or a function that makes an array of this `shape` whenever it is needed."""
        self._store = ref(store)  # tensors are not collected, so a cycle through one would never be freed
        self._source: Array | Callable[[], Array] | None = source
        self.shape: Shape = shape if callable(source) else source.shape
        self._packed: dict[tuple[type, Layout], Array] = {}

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

    def derived(self, key: Hashable, dtype: DType, function: Callable[[Array], Array]) -> Tensor:
        """Weights of the same shape that `function` makes from these. Only their packings are kept."""
        weights = Weights(self.store, lambda: function(self.source()), self.shape)
        return self.store.derived.setdefault((self, key), weights.tensor(dtype))

    def find(self, layout: Layout) -> "Array | None":
        return self._packed.get((type(layout), layout))

    def pack(self, layout: Layout) -> Array:
        """Add a packing. Clones may race here without a lock: both pack, and both get the one that was stored first."""
        packed = pack(self.source(), layout, self.store.slabs)
        first = self._packed.setdefault((type(layout), layout), packed)
        if first is packed:
            self.store.nbytes += packed.nbytes
        if hasattr(layout, "unpack") and isinstance(source := self._source, np.ndarray):
            self._source = None
            self.store.nbytes -= source.nbytes
        return first


def pack(source: Array, layout: Layout, slabs: Slabs | None = None) -> Array:
    packed = aligned_empty(*layout.packed_type(source.shape), slabs or Slabs())
    layout.pack(source, packed)
    return packed


def aligned_empty(dtype: DType, shape: Shape, slabs: Slabs) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    nbytes = dtype.itemsize
    for size in shape:
        nbytes *= size
    raw = slabs.empty(nbytes + ALIGNMENT)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % ALIGNMENT)
