"""Gathers rows by index, as an embedding layer does."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, ints, longs, octets

from weebill.errors import InputError


cdef enum:
    TASK_BYTES = 32768


@cython.final
cdef class GatherRows(Kernel):
    """Operands, all dense: y [outer, count, row], x [outer, size, row], and `count` indices. A row is in bytes."""

    cdef Py_ssize_t size, count, row, rows, block
    cdef bint wide

    def __init__(self, Isa isa, Py_ssize_t outer, Py_ssize_t size, Py_ssize_t count, Py_ssize_t row, bint wide):
        self.size, self.count, self.row, self.wide = size, count, row, wide
        self.rows = outer * count
        self.block = ceil_div(TASK_BYTES, row)
        self.name = "gather"
        self.tasks = ceil_div(self.rows, self.block)
        self.cost = self.rows * (2 + 0.1 * row)
        self.exact = True

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] y = octets(call.operands[0]), x = octets(call.operands[1])
        cdef Py_ssize_t target, row = self.row, first = index * self.block
        cdef Py_ssize_t base = first // self.count * self.size, position = first % self.count
        cdef int64_t wanted
        for target in range(first, min(first + self.block, self.rows)):
            wanted = longs(call.operands[2])[position] if self.wide else ints(call.operands[2])[position]
            if not -self.size <= wanted < self.size:
                return 1 + position
            if wanted < 0:
                wanted += self.size
            if row == 4:
                memcpy(&y[target * 4], &x[(base + wanted) * 4], 4)
            else:
                memcpy(&y[target * row], &x[(base + wanted) * row], row)
            position += 1
            if position == self.count:
                base, position = base + self.size, 0
        return 0

    def error(self, code):
        return InputError(f"the index at position {code - 1} is out of range for an axis of size {self.size}")
