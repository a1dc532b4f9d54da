# What every call does with its NumPy arrays. In Python, this would take longer than a small model's kernels.

from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdlib cimport qsort

from weebill._kernels.ndarray cimport ALIGNED, C_CONTIGUOUS, WRITEABLE, Array, Descr, fields

import numpy

cdef object ndarray = numpy.ndarray

cdef struct Span:
    size_t start, stop
    Py_ssize_t position


cpdef Py_ssize_t address(buffer) except? -1:
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_STRIDES)
    cdef Py_ssize_t start = <Py_ssize_t>view.buf
    PyBuffer_Release(&view)
    return start


cdef inline const Array* checked_fields(array) except NULL:
    if not fields(array):
        raise TypeError(f"expected an array, got {type(array).__name__}")
    return fields(array)


cdef Operand operand_of(value) except *:
    """Return the first element of an array or of bytes, and how far they reach upwards from there. None has neither."""
    if value is None:
        return Operand(NULL, 0)
    if type(value) is bytes:
        return Operand(PyBytes_AsString(value), len(value))
    cdef Span span = span_of(value)
    return Operand(fields(value).data, <char*>span.stop - fields(value).data)


cdef Span span_of(array) except *:
    cdef const Array* x = checked_fields(array)
    cdef Span span = Span(<size_t>x.data, <size_t>x.data + <size_t>array.itemsize, 0)
    cdef int axis
    for axis in range(x.ndim):
        if not x.shape[axis]:
            return Span(<size_t>x.data, <size_t>x.data, 0)
        span.start += min(0, x.strides[axis]) * (x.shape[axis] - 1)
        span.stop += max(0, x.strides[axis]) * (x.shape[axis] - 1)
    return span


def overlap(a, b):
    """Return whether the memory that one array spans meets another's. Either may also be bytes."""
    cdef Span first = span_of(numpy.frombuffer(a, "B") if type(a) is bytes else a)
    cdef Span second = span_of(numpy.frombuffer(b, "B") if type(b) is bytes else b)
    return max(first.start, second.start) < min(first.stop, second.stop)


cdef int by_start(const void* a, const void* b) noexcept nogil:
    return ((<Span*>a).start > (<Span*>b).start) - ((<Span*>a).start < (<Span*>b).start)


cpdef list overlapping(list arrays):
    """Return the positions of the arrays whose span meets that of another, maybe repeated. None is passed over."""
    cdef Py_ssize_t index, count = 0, furthest = 0
    cdef list found = []
    cdef Span* spans = <Span*>allocate(len(arrays), sizeof(Span))
    try:
        for index in range(len(arrays)):
            if arrays[index] is not None:
                spans[count] = span_of(arrays[index])
                spans[count].position = index
                count += spans[count].start < spans[count].stop
        qsort(spans, count, sizeof(Span), by_start)
        for index in range(1, count):
            if spans[index].start < spans[furthest].stop:
                found += (spans[furthest].position, spans[index].position)
            if spans[index].stop > spans[furthest].stop:
                furthest = index
    finally:
        wb_free(spans)
    return found


cdef bint is_plain(array, dtype, tuple shape) except -1:
    """Whether kernels can take an array as it lies. A size of -1 stands for any, and None for any shape."""
    cdef const Array* x = fields(array)
    cdef Py_ssize_t axis, size
    if not x or ~x.flags & (C_CONTIGUOUS | ALIGNED) or (<object>x.dtype is not dtype and <object>x.dtype != dtype):
        return False
    if shape is None:
        return True
    if x.ndim != len(shape):
        return False
    for axis in range(x.ndim):
        size = shape[axis]
        if size >= 0 and size != x.shape[axis]:
            return False
    return True


cdef class Signature:
    """The inputs of a model. A subclass gives `complete` and `convert`, for the feeds that need more than a look."""

    cdef list inputs

    def __init__(self, list inputs):
        """Each input is its name, its type (None if every value needs converting) and a shape as `is_plain` takes."""
        self.inputs = inputs

    def arrays(self, feed):
        """Return a dense, aligned array for each input."""
        cdef dict values = feed if type(feed) is dict and len(feed) == len(self.inputs) else self.complete(feed)
        cdef list arrays = []
        cdef tuple entry
        for entry in self.inputs:
            name, dtype, shape = entry
            value = values.get(name)
            if value is None and name not in values:
                values = self.complete(values)
            if dtype is None or type(value) is not ndarray or not is_plain(value, dtype, shape):
                value = self.convert(len(arrays), value)
            arrays.append(value)
        return arrays


def by_position(dict out, dict positions, Py_ssize_t count):
    """Return the arrays of `out` at their names' positions; or None, unless all have one and can be written to."""
    cdef list arrays = [None] * count
    for name, array in out.items():
        position = positions.get(name)
        if position is None or not fields(array) or not fields(array).flags & WRITEABLE:
            return None
        arrays[position] = array
    return arrays


def direct_targets(list kinds, list targets, list inputs):
    """Return the `targets` that kernels can write straight into, with None for the others, and those others' positions.

    `kinds` has the shape and the type of each result. A target that overlaps an input is not direct.
    """
    cdef list direct = targets + inputs, others = []
    cdef Py_ssize_t index
    for index in overlapping(direct):
        direct[index] = None
    del direct[len(targets):]
    for index in range(len(kinds)):
        shape, dtype = <tuple>kinds[index]
        if not is_plain(direct[index], dtype, shape):
            direct[index] = None
            others.append(index)
    return direct, others


def plan_key(str segment, tuple by_value, list arrays):
    """Return the key of a segment's plan: the arrays' types and shapes, then the bytes of those that count by value."""
    cdef Py_ssize_t index, count = 0
    cdef const Array* x
    cdef int axis
    for array in arrays:
        count += 1 + checked_fields(array).ndim
    cdef bytes sizes = PyBytes_FromStringAndSize(NULL, count * sizeof(Py_ssize_t))
    cdef Py_ssize_t* word = <Py_ssize_t*>PyBytes_AsString(sizes)
    cdef tuple key = (segment, sizes)
    for index in range(len(arrays)):
        x = fields(arrays[index])
        word[0] = (<Descr*>x.dtype).type_num << 8 | x.ndim
        for axis in range(x.ndim):
            word[1 + axis] = x.shape[axis]
        word += 1 + x.ndim
    for index in range(len(by_value)):
        if by_value[index] is True:
            key += (arrays[index].tobytes(),)
    return key
