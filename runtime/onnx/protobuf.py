"""The protobuf wire format, driven by tables of fields. A message is a dict."""

import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import limits
from ..errors import ModelError, UnsupportedError
from ..graph import Array

Message: TypeAlias = dict[str, Any]

# What a field holds. BYTES decodes to a bytes-like object, and NUMBERS to a list of such pieces in packed form.
INT, FLOAT, TEXT, BYTES, MESSAGE, NUMBERS, _PACKED, _SKIP = range(8)
VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5

_WINDOW = 1 << 16
_HEADER = 32  # more than a tag and a number can take
_UNKNOWN = ("", _SKIP, False, None)
_DEPTH = 3 * limits.NESTING + 8  # a subgraph is a graph in an attribute in a node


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
            self.by_tag[number << 3 | SIZED] = (name, NUMBERS if kind == NUMBERS else _PACKED, True, kind)


class Decoder:
    """Reads messages through a small window, and large fields straight into memory of their own.

    `read(offset, size)` returns exactly that part of the source, as a new array of bytes.
    """

    def __init__(self, read: Callable[[int, int], Array]) -> None:
        self._read = read
        self._fields = 0

    def message(self, schema: Schema, start: int, end: int, depth: int = 0) -> Message:
        message: Message = {}
        while start < end:
            data = self._read(start, min(end - start, _WINDOW)).tobytes()
            stop = len(data) if start + len(data) == end else len(data) - _HEADER
            try:
                start += self._decode(schema, message, data, 0, stop, end - start, start, depth)
            except (IndexError, struct.error):
                raise ModelError(f"it stops in the middle of a field, before byte {end:,}") from None
        return message

    def _decode(
        self, schema: Schema, message: Message, data: bytes, at: int, stop: int, end: int, base: int, depth: int
    ) -> int:
        """Add the fields that start before `stop` to a message that ends at `end`; `data` starts at byte `base`."""
        if depth > _DEPTH:
            raise UnsupportedError(f"subgraphs are nested more than {limits.NESTING} deep")
        fields, held, count = schema.by_tag, len(data), 0
        value: Any
        while at < stop:
            count += 1
            tag = data[at]
            at += 1
            if tag > 127:
                tag, at = _varint(data, at - 1)
            name, kind, repeated, inner = fields.get(tag, _UNKNOWN)
            wire, first = tag & 7, at
            if wire == SIZED:
                size = data[at]
                first += 1
                if size > 127:
                    size, first = _varint(data, at)
                at = first + size
                if at > end or size < 0:
                    raise ModelError(f"a field at byte {base + first:,} has {size:,} bytes, but {end - first:,} follow")
                if kind == MESSAGE:
                    if at <= held:
                        value = {}
                        self._decode(inner, value, data, first, at, at, base, depth + 1)
                    else:
                        value = self.message(inner, base + first, base + at, depth + 1)
                elif kind == _SKIP:
                    continue
                else:
                    value = data[first:at] if at <= held else self._read(base + first, size)
                    if kind == TEXT:
                        value = str(value, "utf-8", "backslashreplace")
                    elif kind == _PACKED:
                        self._count(size)
                        numbers = varints(value) if inner == INT else np.frombuffer(value, "<f4", size // 4)
                        message.setdefault(name, []).extend(numbers.tolist())
                        continue
            elif wire == VARINT and tag:
                value = data[at]
                at += 1
                if value > 127:
                    value, at = _varint(data, first)
                if kind == NUMBERS:
                    value = data[first:at]
            elif wire in (FIXED32, FIXED64):
                at += 4 if wire == FIXED32 else 8
                value = struct.unpack_from("<f", data, first)[0] if kind == FLOAT else data[first:at]
            else:
                raise ModelError(f"byte {base + at - 1:,} does not start a protobuf field")
            if not repeated:
                if name:
                    message[name] = value
            elif name in message:
                message[name].append(value)
            else:
                message[name] = [value]
        if at > end:
            raise IndexError
        self._count(count)
        return at

    def _count(self, fields: int) -> None:
        self._fields += fields
        if self._fields > limits.FIELDS:
            raise UnsupportedError(f"the model has more than {limits.FIELDS:,} fields")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return (value + (1 << 63)) % (1 << 64) - (1 << 63), at
    raise ModelError("a number is longer than ten bytes")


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
