"""Large float matrices that stay in their file, so that they can be quantized or narrowed a few rows at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Array, DType, Shape
from ..records import NamedTuple

LEAST_BYTES = 1 << 16
"""A smaller matrix is read at once."""
LEAST_TABLE_BYTES = 1 << 24
"""From this size on, a float32 matrix that a Gather reads is worth a look before it is read: see passes/tables.py."""


class Span(NamedTuple):
    """Some bytes of a file. `read` takes an offset in the file and a size."""

    read: Callable[[int, int], Array]
    offset: int
    nbytes: int

    def whole(self) -> Array:
        return self.read(self.offset, self.nbytes)


class UnreadMatrix:
    """Stands in for an array. Its shape, its type and its transpose cost nothing, and a tile reads only its own rows.

    Any other use reads the whole matrix, each time anew, so it gives what the array would give.
    """

    ndim = 2

    def __init__(self, span: Span, stored: DType, shape: Shape, dtype: DType, is_transposed: bool = False) -> None:
        self._span, self._stored, self._stored_shape, self._is_transposed = span, stored, shape, is_transposed
        self.dtype, self.itemsize, self.size = dtype, dtype.itemsize, shape[0] * shape[1]
        self.nbytes = self.size * self.itemsize
        self.shape, self.strides = shape, (shape[1] * self.itemsize, self.itemsize)
        if is_transposed:
            self.shape, self.strides = self.shape[::-1], self.strides[::-1]

    @property
    def T(self) -> "UnreadMatrix":
        return UnreadMatrix(self._span, self._stored, self._stored_shape, self.dtype, not self._is_transposed)

    def astype(self, dtype: Any, **options: Any) -> Any:
        if dtype != np.float32 or options:
            return np.asarray(self).astype(dtype, **options)
        return UnreadMatrix(self._span, self._stored, self._stored_shape, np.dtype(dtype), self._is_transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if not (isinstance(key, tuple) and len(key) == 2 and all(isinstance(x, slice) and not x.step for x in key)):
            return np.asarray(self)[key]
        rows, columns = key[::-1] if self._is_transposed else key
        height, width = self._stored_shape
        (first, last, _), row_bytes = rows.indices(height), width * self._stored.itemsize
        data = self._span.read(self._span.offset + first * row_bytes, max(0, last - first) * row_bytes)
        tile = data.view(self._stored.newbyteorder("<")).reshape(-1, width)[:, columns].astype(self.dtype, copy=False)
        return tile.T if self._is_transposed else tile

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:, :], dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy must not be given the address of an array that is gone a moment later.
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
