"""Gathers rows by index, as an embedding layer does.

A task fills a block of the result's rows, so the stream's threads never write to the same one (stream/threads.pxi).
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from weebill._kernels.gemm cimport GemmCall, GemmMicrokernels, describe_weights, microkernels_of, point_at_panel, skip
from weebill._kernels.stream cimport Call, Isa, Kernel, Operand, ceil_div, ints, longs
from weebill._kernels.views cimport float_rows, octet_cube, octet_rows

from weebill import costs
from weebill.errors import InputError


cdef enum:
    TASK_BYTES = 32768


cdef class Lookup(Kernel):
    """Its third operand has indices into an axis of `size`, of 64 bits if they are `wide`."""

    cdef Py_ssize_t size, rows, block
    cdef bint wide

    def __init__(self, Py_ssize_t size, Py_ssize_t rows, Py_ssize_t row_bytes, bint wide):
        self.size, self.rows, self.wide = size, rows, wide
        self.block = ceil_div(TASK_BYTES, row_bytes)
        self.name = "gather"
        self.tasks = ceil_div(rows, self.block)
        self.cost = rows * (costs.INDEX + costs.SCATTERED_BYTE * row_bytes)

    @cython.final
    cdef inline Py_ssize_t index_at(self, Operand indices, Py_ssize_t position) noexcept nogil:
        """Counted from the start; or -1 if it is out of range."""
        cdef int64_t wanted = longs(indices)[position] if self.wide else ints(indices)[position]
        if not -self.size <= wanted < self.size:
            return -1
        return wanted + self.size if wanted < 0 else wanted

    def error(self, code):
        return InputError(f"the index at position {code - 1} is out of range for an axis of size {self.size}")


@cython.final
cdef class GatherRows(Lookup):
    """Operands, all dense: y [outer, count, row], x [outer, size, row], and `count` indices. A row is in bytes."""

    cdef Py_ssize_t outer, count, row

    def __init__(self, Isa isa, Py_ssize_t outer, Py_ssize_t size, Py_ssize_t count, Py_ssize_t row, bint wide):
        Lookup.__init__(self, size, outer * count, row, wide)
        self.outer, self.count, self.row = outer, count, row

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t target, wanted, row = self.row, first = index * self.block
        cdef uint8_t[:, ::1] y = octet_rows(call.operands[0], self.rows, row, row)
        cdef const uint8_t[:, :, ::1] x = octet_cube(call.operands[1], self.outer, self.size, row)
        cdef Py_ssize_t table = first // self.count, position = first % self.count
        for target in range(first, min(first + self.block, self.rows)):
            wanted = self.index_at(call.operands[2], position)
            if wanted < 0:
                return 1 + position
            if row == 4:
                memcpy(&y[target, 0], &x[table, wanted, 0], 4)
            else:
                memcpy(&y[target, 0], &x[table, wanted, 0], row)
            position += 1
            if position == self.count:
                table, position = table + 1, 0
        return 0


@cython.final
cdef class GatherPacked(Lookup):
    """Looks up rows of a table of float16 or of quantized values, and gives them as float32.

    Operands, all dense: floats [count, depth], `count` indices, and a `Matrix`'s four. The table's rows are the
    columns of that matrix, which is prepacked for the "weight_only" GEMM. Panels of width 1 are plain rows.
    """

    cdef const GemmMicrokernels* gemm
    cdef GemmCall form
    cdef int flip

    def __init__(self, Isa isa, Py_ssize_t count, table, bint is_signed, bint wide):
        Lookup.__init__(self, table.columns, count, table.depth * sizeof(float), wide)
        self.gemm = microkernels_of(isa.gemm("weight_only"))
        describe_weights(&self.form, table)
        self.name, self.flip = "packed gather", 0x80 if is_signed else 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef GemmCall g = self.form
        cdef float[:, ::1] y = float_rows(call.operands[0], self.rows, g.depth, g.depth)
        cdef Py_ssize_t position, wanted, within
        for position in range(index * self.block, min((index + 1) * self.block, self.rows)):
            wanted = self.index_at(call.operands[1], position)
            if wanted < 0:
                return 1 + position
            within = wanted % g.b_stride
            point_at_panel(&g, call.operands + 2, 0, wanted - within)
            g.b = skip(g.b, within, 2 if g.b_bits == 16 else 4)
            g.b_scales = g.b_scales + within if g.b_scales else NULL
            g.b_zeros = skip(g.b_zeros, within, g.b_zero_bytes)
            self.gemm.unpack_column(&g, self.flip, &y[position, 0])
        return 0
