"""The protobuf wire format, driven by tables of fields. A message is a dict. pyx/interop/protobuf.pyx decodes."""

from typing import Any, TypeAlias

import numpy as np

from .._kernels.protobuf import FIXED32, FLOAT, INT, LONG_LIST, MESSAGE, NUMBERS, PACKED, SIZED, TEXT, VARINT

Message: TypeAlias = dict[str, Any]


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


def encode(schema: Schema, message: Message) -> list[Any]:
    """Return the bytes-like pieces of a message, so that weights are copied only by the last join. None is left out."""
    pieces: list[Any] = []
    for name, (tag, kind, repeated, inner) in schema.by_name.items():
        if message.get(name) is None:
            continue
        if repeated and kind == INT and len(message[name]) > LONG_LIST:
            pieces.append(_encode_varints(_encode_varint(tag), message[name]))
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


def _encode_varints(tag: bytes, values: Any) -> bytes:
    """Encode each value as a field of its own, all at once: a forest has tens of millions."""
    numbers = np.asarray(values, np.int64).view(np.uint64)
    fields = np.empty((numbers.size, len(tag) + max(1, -(-int(numbers.max()).bit_length() // 7))), np.uint8)
    is_used = np.ones(fields.shape, bool)
    fields[:, : len(tag)] = list(tag)
    for column in range(len(tag), fields.shape[1]):
        rest = numbers >> np.uint64(7)
        fields[:, column] = numbers.astype(np.uint8) & 127 | (rest != 0) * np.uint8(128)
        is_used[:, column + 1 :] = rest[:, None] != 0
        numbers = rest
    return fields[is_used].tobytes()


def _encode_varint(value: int) -> bytes:
    value %= 1 << 64
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)
