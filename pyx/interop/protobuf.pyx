# cython: boundscheck=True, wraparound=True
"""The decoder of the protobuf wire format, driven by the tables of onnx/protobuf.py. A message is a dict."""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from array import array
from sys import intern

import numpy as np

from weebill import limits
from weebill.errors import ModelError, UnsupportedError


# What a field holds. BYTES decodes to a bytes-like object, and NUMBERS to a list of such pieces in packed form.
cpdef enum:
    INT, FLOAT, TEXT, BYTES, MESSAGE, NUMBERS, PACKED, SKIP

# The wire types.
cpdef enum:
    VARINT = 0
    FIXED64 = 1
    SIZED = 2
    FIXED32 = 5

cdef enum:
    WINDOW = 1 << 16
    FIELD_BYTES = 300  # of Python objects, from here to the first plan
    HEADER = 32  # more than a tag and a number can take

cpdef enum:
    LONG_LIST = 1024  # entries of an attribute, beyond which numbers go into an array, and equal strings are shared

cdef dict COMPACT = {"floats": "f", "ints": "q", "strings": ""}
cdef tuple UNKNOWN = ("", SKIP, False, None)


@cython.final
cdef class ReadBuffer:
    """Some bytes of the source, from `base` on, and the place in them. Reading past them is an IndexError."""

    cdef bytes data
    cdef const uint8_t* first
    cdef int64_t base, held, at

    def __init__(self, bytes data, int64_t base):
        self.data, self.first, self.held, self.base = data, data, len(data), base

    cdef inline uint8_t byte(self) except? 255:
        if not 0 <= self.at < self.held:
            raise IndexError
        self.at += 1
        return self.first[self.at - 1]

    cdef int64_t varint(self) except? -1:
        cdef uint64_t value = 0, byte
        cdef int shift
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return <int64_t>value
        raise ModelError("a number is longer than ten bytes")

    cdef object float32(self):
        cdef uint32_t bits = 0
        cdef float value
        cdef int shift
        for shift in range(0, 32, 8):
            bits |= <uint32_t>self.byte() << shift
        memcpy(&value, &bits, 4)
        return value


@cython.final
cdef class Decoder:
    """Reads messages through a small window, and large fields straight into memory of their own.

    `read(offset, size)` returns exactly that part of the source, as a new array of bytes.
    `require` is that of system/memory.py. `read_data`, if given, takes the place of `read` for large BYTES fields.
    """

    cdef object read, read_data, require
    cdef int64_t fields, checked_fields, most_fields, most_depth, entries, list_share

    def __init__(self, read, require, read_data=None):
        self.read_data = read_data or read
        self.read, self.require, self.most_fields = read, require, limits.FIELDS
        self.list_share = limits.LIST_SHARE
        self.most_depth = 3 * limits.NESTING + 8  # a subgraph is a graph in an attribute in a node

    cpdef dict message(self, schema, int64_t start, int64_t end, int depth=0, dict earlier=None):
        """A message that comes twice in one field is merged into the `earlier` one."""
        cdef dict message = {} if earlier is None else earlier
        cdef ReadBuffer window
        cdef int64_t stop
        while start < end:
            window = ReadBuffer(self.read(start, min(end - start, <int64_t>WINDOW)).tobytes(), start)
            try:
                stop = window.held if start + window.held == end else window.held - HEADER
                self.decode(schema.by_tag, message, window, stop, end - start, depth)
            except IndexError:
                raise ModelError(f"it stops in the middle of a field, before byte {end:,}") from None
            start += window.at
            self.check(message)
        return message

    cdef int check(self, dict message) except -1:
        """Stop early at a graph that would be refused later, or that the system has no room for."""
        if len(message.get("node", ())) > limits.NODES:
            raise UnsupportedError(f"the model has more than {limits.NODES:,} nodes")
        self.require(FIELD_BYTES * self.fields, "the graph", FIELD_BYTES * (self.fields - self.checked_fields))
        self.checked_fields = self.fields
        return 0

    cdef int decode(self, dict fields, dict message, ReadBuffer window, int64_t stop, int64_t end, int depth) except -1:
        """Add the fields that start before `stop` to a message that ends at `end`."""
        cdef int64_t tag, first
        cdef int kind, wire
        if depth > self.most_depth:
            raise UnsupportedError(f"subgraphs are nested more than {limits.NESTING} deep")
        while window.at < stop:
            self.count(1)
            value = None
            tag = window.varint()
            name, kind, repeated, inner = <tuple>fields.get(tag, UNKNOWN)
            wire, first = tag & 7, window.at
            if wire == SIZED:
                earlier = message.get(name) if kind == MESSAGE and not repeated else None
                value = self.sized(kind, inner, window, end, depth, earlier)
            elif wire == VARINT and tag:
                value = window.varint()
            elif wire == FIXED32 and kind == FLOAT:
                value = window.float32()
            elif wire == FIXED32 or wire == FIXED64:
                window.at += 4 if wire == FIXED32 else 8
            else:
                raise ModelError(f"byte {window.base + first - 1:,} does not start a protobuf field")
            if kind == NUMBERS and wire != SIZED:
                value = window.data[first:window.at]
            if kind == SKIP:
                continue
            if not repeated:
                message[name] = value
            elif kind == PACKED:
                message.setdefault(name, []).extend(value)
            else:
                self.append(message, name, value)
        if window.at > end:
            raise IndexError
        return 0

    cdef int append(self, dict message, str name, value) except -1:
        values = message.setdefault(name, [])
        if len(values) < LONG_LIST or name not in COMPACT:
            values.append(value)
            return 0
        if type(value) is str:
            value = intern(value)
        elif type(values) is list:
            values = message[name] = array(COMPACT[name], values)
        values.append(value)
        self.entries += 1
        self.fields -= self.entries % self.list_share != 0
        return 0

    cdef object sized(self, int kind, inner, ReadBuffer window, int64_t end, int depth, dict earlier):
        """The value of a field that starts with its size."""
        cdef int64_t size = window.varint(), first = window.at, start = window.base + first
        if size < 0 or size > end - first:
            raise ModelError(f"a field at byte {start:,} has {size:,} bytes, but {end - first:,} follow")
        cdef int64_t stop = first + size
        cdef bint held = stop <= window.held
        value = None
        if kind == MESSAGE and held:
            value = {} if earlier is None else earlier
            self.decode(inner.by_tag, value, window, stop, stop, depth + 1)
        elif kind == MESSAGE:
            value = self.message(inner, start, start + size, depth + 1, earlier)
        elif kind == TEXT and held:
            value = PyUnicode_DecodeUTF8(<const char*>window.first + first, size, "backslashreplace")
        elif kind != SKIP:
            if kind == PACKED:
                self.count(size)
            read = self.read_data if kind == BYTES else self.read
            value = window.data[first:stop] if held else read(start, size)
            if kind == TEXT:
                value = str(value, "utf-8", "backslashreplace")
            elif kind == PACKED:
                value = unpack(ReadBuffer(bytes(value), 0), inner == FLOAT)
        window.at = stop
        return value

    cdef inline int count(self, int64_t fields) except -1:
        self.fields += fields
        if self.fields > self.most_fields:
            raise UnsupportedError(f"the model has more than {limits.FIELDS:,} fields")
        return 0


cdef list unpack(ReadBuffer window, bint floats):
    cdef list numbers = []
    while window.at < window.held:
        numbers.append(window.float32() if floats else <object>window.varint())
    return numbers


def varints(const uint8_t[::1] packed, int itemsize):
    """The bytes of a run of varints, as little-endian integers of `itemsize` bytes."""
    cdef ReadBuffer window = ReadBuffer(b"", 0)
    cdef Py_ssize_t count = 0, index, place
    cdef uint64_t value
    window.held = packed.shape[0]
    for index in range(window.held):
        count += packed[index] < 128
    if window.held:
        window.first = &packed[0]
        if packed[window.held - 1] >= 128:
            raise ModelError("a packed number is cut short")
    numbers = np.empty(count * itemsize, np.uint8)
    cdef uint8_t[::1] out = numbers
    for index in range(count):
        value = window.varint()
        for place in range(itemsize):
            out[index * itemsize + place] = <uint8_t>(value >> 8 * place)
    return numbers
