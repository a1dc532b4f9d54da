"""Turns tensor messages into arrays."""

import sys
from math import prod
from typing import Any, cast

import numpy as np

from .. import limits
from .._kernels.protobuf import varints
from ..dtypes import STRING, is_4bit, read_type
from ..errors import MemoryLimitError, ModelError, UnsupportedError, WeebillError, blame, printable, show_shape
from ..graph import SMALL_ARRAY_BYTES, Array, DType, Shape
from .pairs import left_bit_packed, unpack
from .protobuf import Message
from .source import ExternalData, Source
from .unread import LEAST_BYTES, Span, UnreadMatrix

_EXTERNAL = 1


class TensorReader:
    """Makes arrays that are contiguous, aligned and independent of the source."""

    def __init__(self, source: Source, memory_limit: int | None) -> None:
        self.external = ExternalData(source, memory_limit)
        self._small: dict[tuple[Any, ...], Array] = {}
        self._memory_limit = memory_limit
        self._bytes = self._sparse_bytes = 0

    def reserve(self, size: int) -> None:
        """Count bytes that are about to be allocated."""
        self._bytes += size
        if self._memory_limit is not None and self._bytes > self._memory_limit:
            raise MemoryLimitError(f"it needs {self._bytes} bytes or more, but memory_limit is {self._memory_limit}")

    def dense(self, message: Message, bit_packed: bool = False, unread: bool = False) -> Array:
        """Read a tensor. Equal small tensors become one array: exporters write a Constant for every axis and index."""
        data = message.get("raw_data")
        if type(data) is not bytes or len(data) > SMALL_ARRAY_BYTES or "data_location" in message:
            return self._dense(message, bit_packed, unread)
        key = (data, message.get("data_type"), *message.get("dims", ()))
        if key not in self._small:
            self._small[key] = self._dense(message, False, False)
        return self._small[key]

    def _dense(self, message: Message, bit_packed: bool, unread: bool) -> Array:
        try:
            dtype = read_type(message.get("data_type", 0))
            if dtype.kind == "V":
                return np.empty(0, dtype)
            shape = _shape(message)
            if dtype.hasobject:
                return _strings(message.pop("string_data", []), shape)
            if is_4bit(dtype):
                pairs = self._elements(message, np.dtype(np.uint8), ((prod(shape) + 1) // 2,))
                return left_bit_packed(pairs, dtype, shape) if bit_packed else unpack(pairs, dtype, shape)
            is_matrix = len(shape) == 2 and dtype.char in "ef" and prod(shape) * dtype.itemsize >= LEAST_BYTES
            return self._elements(message, dtype, shape, unread and is_matrix)
        except WeebillError as error:
            raise blame(f'tensor "{printable(message.get("name", ""))}"', error) from None

    def _elements(self, message: Message, dtype: DType, shape: Shape, unread: bool = False) -> Array:
        size = prod(shape) * dtype.itemsize
        data: Any
        if message.get("data_location") == _EXTERNAL:
            self.reserve(0 if unread else size)
            entries = {entry.get("key"): entry.get("value", "") for entry in message.get("external_data", ())}
            data = self.external.read(entries, size, unread)
        elif "raw_data" in message:
            data = message.pop("raw_data")
        elif dtype.char in "fd":
            data = _join(message.pop("float_data" if dtype.char == "f" else "double_data", []))
        else:
            wide = "uint64_data" if dtype.kind == "u" else "int64_data"
            field = wide if dtype.itemsize == 8 or dtype == np.uint32 else "int32_data"
            data = varints(_join(message.pop(field, [])), dtype.itemsize)
        found = data.nbytes if isinstance(data, Span) else len(data)
        if found != size:
            raise ModelError(f"{dtype} of shape {show_shape(shape)} needs {size:,} bytes, but it has {found:,}")
        if isinstance(data, Span):
            if unread:
                return cast(Array, UnreadMatrix(data, dtype, shape, dtype))
            data = data.whole()
        array: Array = np.ndarray(shape, dtype, data)
        if dtype.kind == "b":
            return np.asarray(array.view(np.uint8) != 0)
        if sys.byteorder == "big":
            return array.byteswap()
        return array.copy() if isinstance(data, bytes) else array

    def sparse(self, message: Message) -> Array:
        values, indices = self.dense(message.get("values", {})), self.dense(message.get("indices", {}))
        if values.dtype.kind == "V":
            return values
        shape = _shape(message)
        size = prod(shape)
        self._sparse_bytes += size * values.itemsize
        if self._sparse_bytes > limits.SPARSE_BYTES:
            raise UnsupportedError(f"sparse tensors expand to more than {limits.SPARSE_BYTES:,} bytes")
        self.reserve(size * values.itemsize)
        array = np.full(shape, "", STRING) if values.dtype.hasobject else np.zeros(shape, values.dtype)
        if values.size:
            flat = indices.ndim == 1
            fits = indices.dtype.kind == "i" and indices.shape == (values.size, *(() if flat else (len(shape),)))
            if not fits or (indices < 0).any() or (indices >= (size if flat else shape)).any():
                raise ModelError(f"a sparse tensor's indices do not fit its values and its shape {show_shape(shape)}")
            places = indices if flat else indices @ (np.array(array.strides, np.int64) // array.itemsize)
            array.reshape(-1)[places] = values.reshape(-1)
        return array


def _shape(message: Message) -> Shape:
    shape = tuple(message.get("dims", ()))
    if shape:
        if len(shape) > limits.RANK:
            raise UnsupportedError(f"it has {len(shape):,} dimensions, and the limit is {limits.RANK}")
        if min(shape) < 0 or prod(filter(None, shape)) > (sys.maxsize // 8 if 0 in shape else 1 << 60):
            raise ModelError(f"shape {show_shape(shape)} is impossible")
    return shape


def _strings(texts: list[str], shape: Shape) -> Array:
    if len(texts) != prod(shape):
        raise ModelError(f"shape {show_shape(shape)} needs {prod(shape):,} strings, but it has {len(texts):,}")
    return np.array(texts, STRING).reshape(shape)


def _join(pieces: list[Any]) -> Any:
    return pieces[0] if len(pieces) == 1 else b"".join(pieces)
