"""Looks up rows of an embedding table that is held in fewer bits. Any other Gather is in indexed.pxi.

A task fills a block of the result's rows, so the stream's threads never write to the same one (stream/threads.pxi).
"""

cimport cython
from libc.stdint cimport int64_t

from weebill._kernels.gemm cimport (
    GemmCall, GemmMicrokernels, describe_weights, microkernels_of, point_at_panel, scale_bytes, skip
)
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, ints, longs
from weebill._kernels.views cimport float_rows

from weebill import costs
from weebill.errors import InputError


cdef enum:
    TASK_BYTES = 32768


@cython.final
cdef class GatherPacked(Kernel):
    """Looks up rows of a table of float16 or of quantized values, and gives them as float32.

    Operands, all dense: floats [count, depth], `count` indices, and a `Matrix`'s four. The table's rows are the
    columns of that matrix, which is prepacked for the "weight_only" GEMM. Panels of width 1 are plain rows.
    """

    cdef const GemmMicrokernels* gemm
    cdef GemmCall form
    cdef Py_ssize_t size, rows, block
    cdef int flip
    cdef bint wide  # the indices have 64 bits

    def __init__(self, Isa isa, Py_ssize_t count, table, bint is_signed, bint wide):
        cdef Py_ssize_t row_bytes = table.depth * sizeof(float)
        self.size, self.rows, self.wide = table.columns, count, wide
        self.block = ceil_div(TASK_BYTES, row_bytes)
        self.tasks, self.cost = ceil_div(count, self.block), count * (costs.INDEX + costs.SCATTERED_BYTE * row_bytes)
        self.gemm = microkernels_of(isa.gemm("weight_only"))
        describe_weights(&self.form, table)
        self.name, self.flip = "packed gather", 0x80 if is_signed else 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef GemmCall g = self.form
        cdef float[:, ::1] y = float_rows(call.operands[0], self.rows, g.depth, g.depth)
        cdef Py_ssize_t position, wanted, within
        cdef int64_t row
        for position in range(index * self.block, min((index + 1) * self.block, self.rows)):
            row = longs(call.operands[1])[position] if self.wide else ints(call.operands[1])[position]
            if not -self.size <= row < self.size:
                return 1 + position
            wanted = row + self.size if row < 0 else row
            within = wanted % g.b_stride
            point_at_panel(&g, call.operands + 2, 0, wanted - within)
            g.b = skip(g.b, within, 2 if g.b_bits == 16 else 4)
            g.b_scales = skip(g.b_scales, within, scale_bytes(&g)) if g.b_scales else NULL
            g.b_zeros = skip(g.b_zeros, within, g.b_zero_bytes)
            self.gemm.unpack_column(&g, self.flip, &y[position, 0])
        return 0

    def error(self, code):
        return InputError(f"the index at position {code - 1} is out of range for an axis of size {self.size}")
