"""The file of an entry: arrays on cache lines, then a restricted pickle of the rest, then a trailer.

Besides plain data, the pickle can name only graphs, nodes, arrays, types and this package's named tuples. So reading an
entry runs no code of the entry's choosing.
"""

import io
import mmap
import pickle
from array import array as compact_list
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from ..dtypes import container, container_type, read_type, type_code
from ..graph import Array, DType, Graph, Node, Shape
from ..records import NamedTuple
from ..steps.weights import ALIGNMENT

OFFSET_BYTES, DIGEST_BYTES = 8, 32
"""The trailer: where the pickle starts, and the SHA-256 of all before the digest."""
_TUPLE_MODULES = (
    "weebill.graph",
    "weebill.dtypes",
    "weebill.steps.",
    "weebill.lowering.",
    "weebill.ops.",
    "weebill.passes.",
)


class Contents(pickle.Pickler):
    """A value that is ready to be written. Raises TypeError for one that an entry cannot hold."""

    def __init__(self, value: Any) -> None:
        self._arrays: list[Array] = []
        self._end = 0
        self._stream = io.BytesIO()
        super().__init__(self._stream, 5)
        self.dump(value)
        self.nbytes = self._end + self._stream.tell() + OFFSET_BYTES + DIGEST_BYTES

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Node:
            return Node, (value.op, value.inputs, value.outputs, value.attrs, value.name)
        if type(value) is compact_list:
            return list, (value.tolist(),)
        if isinstance(value, np.dtype):
            return (container_type, parts) if (parts := container(value)) else (read_type, (type_code(value),))
        if isinstance(value, np.generic):
            return _scalar, (np.asarray(value),)
        if type(value) is np.ndarray and value.dtype.hasobject:
            return _strings, (value.reshape(-1).tolist(), value.shape, value.dtype)
        if type(value) is np.ndarray:
            offset = self._end
            self._arrays.append(value)
            self._end += value.nbytes + -value.nbytes % ALIGNMENT
            return _Reader.array, (value.shape, value.dtype, offset)
        if value is not _Reader.array:
            named = value if callable(value) else type(value)
            _find(named.__module__, named.__qualname__)
        return NotImplemented

    def write(self, file: BinaryIO) -> bytes:
        """Write the entry, and return its digest."""
        from hashlib import sha256

        digest = sha256()

        def put(data: Any) -> None:
            digest.update(data)
            file.write(data)

        for array in self._arrays:
            put(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            put(bytes(-array.nbytes % ALIGNMENT))
        put(self._stream.getvalue() + self._end.to_bytes(OFFSET_BYTES, "little"))
        file.write(digest.digest())
        return digest.digest()


class SealedGraph(NamedTuple):
    """A graph that few loads need. It stays in the entry's pages until a copy is asked for."""

    contents: Array

    @classmethod
    def of(cls, graph: Graph) -> "SealedGraph":
        file = io.BytesIO()
        Contents(graph).write(file)
        return cls(np.frombuffer(file.getvalue(), np.uint8))

    def copy(self) -> Graph:
        graph: Graph = read_contents(self.contents.data)
        return graph


class _Reader(pickle.Unpickler):
    def __init__(self, memory: mmap.mmap | memoryview) -> None:
        end = len(memory) - OFFSET_BYTES - DIGEST_BYTES
        super().__init__(io.BytesIO(memory[int.from_bytes(memory[end : end + OFFSET_BYTES], "little") : end]))
        self._memory = memory

    def find_class(self, module: str, name: str) -> Any:
        return self.array if (module, name) == (__name__, _Reader.array.__qualname__) else _find(module, name)

    def array(self, shape: Shape, dtype: DType, offset: int) -> Array:
        if np.dtype(dtype).hasobject:
            raise TypeError("an entry cannot hold the addresses of objects")
        return np.ndarray(shape, dtype, self._memory, offset)


def read_contents(memory: mmap.mmap | memoryview) -> Any:
    """Return the value that was written. Its arrays are read-only views of `memory`."""
    reader = _Reader(memory)
    try:
        return reader.load()
    finally:
        reader.memo.clear()  # It holds a method of the reader, and that cycle would keep the file mapped.


def _scalar(array: Array) -> Any:
    return array[()]


def _strings(texts: list[str], shape: Shape, dtype: DType) -> Array:
    return np.array(texts, dtype).reshape(shape)


_MAKERS = {
    (maker.__module__, maker.__qualname__): maker
    for maker in (Graph, Node, SealedGraph, list, container_type, read_type, _scalar, _strings)
}


def _find(module: str, name: str) -> Any:
    if (module, name) in _MAKERS:
        return _MAKERS[module, name]
    found = vars(import_module(module)).get(name) if module.startswith(_TUPLE_MODULES) else None
    if not isinstance(found, type) or not issubclass(found, tuple) or found.__module__ != module:
        raise TypeError(f"an entry cannot hold {module}.{name}")
    return found
