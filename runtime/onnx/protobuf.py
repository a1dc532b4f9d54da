"""The protobuf wire format, driven by tables of fields. A message is a dict. pyx/interop/protobuf.pyx decodes."""

from typing import Any, TypeAlias

import numpy as np

from .._kernels.protobuf import FIXED32, FLOAT, INT, MESSAGE, NUMBERS, PACKED, SIZED, TEXT, VARINT
from ..errors import ModelError
from ..graph import Array

Message: TypeAlias = dict[str, Any]

_WINDOW = 1 << 16


class Schema:
    """The fields of one kind of message."""

    def __init__(self, *fields: tuple[Any, ...]) -> None:
        self.by_tag: dict[int, tuple[str, int, bool, Any]] = {}
        self.by_name: dict[str, tuple[int, int, bool, Any]] = {}
        for field in fields:
            self.add(*field)

    def add(self, number: int, name: str, kind: "int | Schema", wire: int = SIZED) -> None:
        """Add a field. A name that ends in [] repeats. `wire` is the type of one element of NUMBERS."""
        inner, kind = (kind, MESSAGE) if isinstance(kind, Schema) else (None, kind)
        repeated, name = name.endswith("[]"), name.removesuffix("[]")
        wire = {INT: VARINT, FLOAT: FIXED32}.get(kind, wire)
        self.by_name[name] = (number << 3 | (SIZED if kind == NUMBERS else wire), kind, repeated, inner)
        self.by_tag[number << 3 | wire] = (name, kind, repeated, inner)
        if kind in (INT, FLOAT, NUMBERS) and repeated:
            self.by_tag[number << 3 | SIZED] = (name, NUMBERS if kind == NUMBERS else PACKED, True, kind)


def varints(packed: Any, dtype: Any = np.int64) -> Array:
    """Decode a run of varints, a window at a time, so that the temporaries stay small."""
    data = np.frombuffer(packed, np.uint8)
    pieces = [np.empty(0, dtype)]
    while data.size:
        ends = np.flatnonzero(data[:_WINDOW] < 128)
        lengths = np.diff(ends, prepend=-1)
        if not ends.size or lengths.max() > 10:
            raise ModelError("a packed number is cut short, or longer than ten bytes")
        values = data[ends].astype(np.int64)
        for back in range(1, int(lengths.max())):
            longer = np.flatnonzero(lengths > back)
            values[longer] = values[longer] << 7 | data[ends[longer] - back] & 127
        pieces.append(values.astype(dtype))
        data = data[ends[-1] + 1 :]
    return np.concatenate(pieces)


def encode(schema: Schema, message: Message) -> list[Any]:
    """Return the bytes-like pieces of a message, so that weights are copied only by the last join. None is left out."""
    pieces: list[Any] = []
    for name, (tag, kind, repeated, inner) in schema.by_name.items():
        if message.get(name) is None:
            continue
        for value in message[name] if repeated else [message[name]]:
            pieces.append(_encode_varint(tag))
            if kind == INT:
                pieces.append(_encode_varint(int(value)))
            elif kind == FLOAT:
                pieces.append(np.array(value, "<f4").tobytes())
            else:
                body = encode(inner, value) if kind == MESSAGE else [value.encode() if kind == TEXT else value]
                pieces.append(_encode_varint(sum(map(len, body))))
                pieces += body
    return pieces


def _encode_varint(value: int) -> bytes:
    value %= 1 << 64
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)
