"""The file of an entry: arrays on cache lines, then JSON that describes the rest, then a trailer.

Besides plain data, the JSON can name only graphs, nodes, types, and the named tuples of this package, which are filled
without running any of their code.
"""

import json
import mmap
from functools import cache
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from ..dtypes import container, container_type, read_type, type_code
from ..graph import Array, Graph, Node
from ..steps.weights import ALIGNMENT

OFFSET_BYTES, DIGEST_BYTES = 8, 32
"""The trailer: where the JSON starts, and the SHA-256 of all before the digest."""
_HOMES = ("weebill.graph", "weebill.steps.", "weebill.lowering.", "weebill.ops.", "weebill.passes.")


class Encoded:
    """Raises TypeError for a value that the file cannot hold."""

    def __init__(self, value: Any) -> None:
        self._arrays: dict[int, tuple[Array, int]] = {}
        self._end = 0
        self._text = json.dumps(self._encode(value), separators=(",", ":")).encode()
        self.nbytes = self._end + len(self._text) + OFFSET_BYTES + DIGEST_BYTES

    def _encode(self, value: Any) -> Any:
        kind, encode = type(value), self._encode
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list or hasattr(value, "typecode"):  # a tabular model's long lists are of the `array` module
            return [encode(item) for item in value]
        if kind is tuple:
            return {"tuple": encode([*value])}
        if kind is dict:
            return {"dict": [encode([*value]), encode([*value.values()])]}
        if kind is Node:
            return {"node": [value.op, value.inputs, value.outputs, encode(value.attrs or None), value.name]}
        if kind is Graph:
            return {"graph": encode(vars(value))}
        if isinstance(value, np.dtype):
            return {"container": encode([*parts])} if (parts := container(value)) else {"dtype": type_code(value)}
        if isinstance(value, np.generic):
            return {"scalar": encode(np.asarray(value))}
        if kind is np.ndarray and value.dtype.hasobject:
            return {"strings": [encode(value.reshape(-1).tolist()), value.shape, encode(value.dtype)]}
        if kind is np.ndarray:
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, self._end
                self._end += value.nbytes + -value.nbytes % ALIGNMENT
            return {"array": [value.shape, encode(value.dtype), self._arrays[id(value)][1]]}
        if isinstance(value, tuple) and kind.__module__.startswith(_HOMES):
            return {"named": [kind.__module__, kind.__name__, encode([*value])]}
        raise TypeError(f"an entry cannot hold {kind.__name__}")

    def write(self, file: BinaryIO) -> bytes:
        """Return the digest."""
        from hashlib import sha256

        digest = sha256()

        def put(data: Any) -> None:
            digest.update(data)
            file.write(data)

        for array, _ in self._arrays.values():
            put(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            put(bytes(-array.nbytes % ALIGNMENT))
        put(self._text + self._end.to_bytes(OFFSET_BYTES, "little"))
        file.write(digest.digest())
        return digest.digest()


def decode(memory: mmap.mmap) -> Any:
    """What was encoded. Its arrays are read-only views of `memory`."""
    end = len(memory) - OFFSET_BYTES - DIGEST_BYTES
    arrays: dict[int, Array] = {}

    def array(shape: list[int], dtype: Any, offset: int) -> Array:
        """One array that stood in several places is one again. An empty one shares its offset with the next."""
        made: Array = np.ndarray(shape, dtype, memory, offset)
        return arrays.setdefault(offset, made) if made.size else made

    makers: dict[str, Any] = {
        "tuple": tuple,
        "dict": lambda parts: dict(zip(*parts, strict=True)),
        "node": lambda parts: Node(*parts),
        "graph": _graph,
        "container": lambda parts: container_type(*parts),
        "dtype": read_type,
        "scalar": lambda value: value[()],
        "strings": lambda parts: np.array(parts[0], parts[2]).reshape(parts[1]),
        "array": lambda parts: array(*parts),
        "named": lambda parts: tuple.__new__(_named_type(*parts[:2]), parts[2]),
    }

    def make(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        return makers[tag](content)

    return json.loads(memory[int.from_bytes(memory[end : end + OFFSET_BYTES], "little") : end], object_hook=make)


def _graph(fields: dict[str, Any]) -> Graph:
    graph = Graph([], [], [])
    vars(graph).update(fields)
    return graph


@cache
def _named_type(module: str, name: str) -> Any:
    if not module.startswith(_HOMES):
        raise TypeError(f"an entry cannot hold {module}.{name}")
    return getattr(import_module(module), name)
