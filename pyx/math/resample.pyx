"""Resampling along one axis, from tables: every mode of Resize, one axis after another."""

cimport cython
from libc.stdint cimport int64_t

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, longs


cdef extern from "resample.h" nogil:
    struct ResampleTiles "resample_tiles":
        void (*blend)(
            float* y, const float* x, const int64_t* indices, const float* weights, Py_ssize_t taps,
            float offset, Py_ssize_t count,
        ) noexcept nogil

cdef enum:
    TASK_FLOATS = 8192


@cython.final
cdef class Resample(Kernel):
    """y[o, j, i] = offsets[j] + the sum over t of weights[j, t] * x[o, indices[j, t], i].

    Operands: y, x, indices, weights, offsets, all dense. The indices are within x. A tap of weight 0 is left out.
    """

    cdef const ResampleTiles* tiles
    cdef Py_ssize_t lines, length, size, inner, taps, task_lines

    def __init__(
        self, Isa isa, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t size, Py_ssize_t inner, Py_ssize_t taps
    ):
        self.tiles = <const ResampleTiles*>isa.tiles("resample")
        self.lines, self.length, self.size, self.inner, self.taps = outer * size, length, size, inner, taps
        self.task_lines = ceil_div(TASK_FLOATS, inner)
        self.tasks = ceil_div(self.lines, self.task_lines)
        self.name = "resample"
        self.flops = 2.0 * self.lines * inner * taps
        self.cost = self.lines * taps * (1 + 0.1 * inner)
        self.exact = taps == 1

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1])
        cdef int64_t[::1] indices = longs(call.operands[2])
        cdef float[::1] weights = floats(call.operands[3]), offsets = floats(call.operands[4])
        cdef Py_ssize_t line, tap, first = index * self.task_lines
        cdef Py_ssize_t j = first % self.size, plane = first // self.size * self.length * self.inner
        cdef float total
        for line in range(first, min(first + self.task_lines, self.lines)):
            if self.inner == 1:
                total = offsets[j]
                for tap in range(j * self.taps, (j + 1) * self.taps):
                    if weights[tap] != 0:
                        total += weights[tap] * x[plane + indices[tap]]
                y[line] = total
            else:
                self.tiles.blend(
                    &y[line * self.inner],
                    &x[plane],
                    &indices[j * self.taps],
                    &weights[j * self.taps],
                    self.taps,
                    offsets[j],
                    self.inner,
                )
            j += 1
            if j == self.size:
                j, plane = 0, plane + self.length * self.inner
        return 0
