"""A model's weights, packed once per layout and shared by all its plans and clones."""

from typing import Protocol

import numpy as np

from ..graph import Array, DType, Shape
from ..system.huge_pages import Slabs

ALIGNMENT = 64


class Layout(Protocol):
    """How a kernel wants its weights. Layouts that pack alike are equal and hash alike.

    One that loses nothing also has `unpack(packed, shape)`, which returns the source.
    """

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        """The type and shape of the packed form of weights of this shape."""

    def pack(self, source: Array, packed: Array) -> None:
        """Fill all of `packed`."""


class Tally:
    """The bytes of all the constants of a model, which change as they are packed; and where packings go."""

    nbytes = 0
    slabs = Slabs()


class Weights:
    """One constant. Its source is dropped as soon as a packing exists that can give it back."""

    __slots__ = ("_packed", "_source", "_tally", "shape")

    def __init__(self, source: Array, tally: Tally | None = None) -> None:
        self._tally = tally or Tally()
        self._tally.nbytes += source.nbytes
        self.shape: Shape = source.shape
        self._source: Array | None = source
        self._packed: dict[tuple[type, Layout], Array] = {}

    def source(self) -> Array:
        source = self._source
        for (_, layout), packed in list(self._packed.items()):
            if source is None and hasattr(layout, "unpack"):
                source = layout.unpack(packed, self.shape)
        assert source is not None
        return source

    def find(self, layout: Layout) -> "Array | None":
        return self._packed.get((type(layout), layout))

    def pack(self, layout: Layout) -> Array:
        """Add a packing. Clones may race here without a lock: both pack, and both get the one that was stored first."""
        packed = aligned_empty(*layout.packed_type(self.shape), self._tally.slabs)
        layout.pack(self.source(), packed)
        first = self._packed.setdefault((type(layout), layout), packed)
        if first is packed:
            self._tally.nbytes += packed.nbytes
        if hasattr(layout, "unpack") and self._source is not None:
            self._tally.nbytes -= self._source.nbytes
            self._source = None
        return first


def aligned_empty(dtype: DType, shape: Shape, slabs: Slabs) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    nbytes = dtype.itemsize
    for size in shape:
        nbytes *= size
    raw = slabs.empty(nbytes + ALIGNMENT)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % ALIGNMENT)
