"""Resampling: along one axis from tables, which serves every mode of Resize, and at the points of a grid."""

cimport cython
from libc.math cimport fabsf, fmodf, rintf
from libc.stdint cimport int64_t

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, longs

from weebill import costs


cdef extern from "resample.h" nogil:
    struct ResampleMicrokernels "resample_microkernels":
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

    cdef const ResampleMicrokernels* microkernels
    cdef Py_ssize_t lines, length, size, inner, taps, task_lines

    def __init__(
        self, Isa isa, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t size, Py_ssize_t inner, Py_ssize_t taps
    ):
        self.microkernels = <const ResampleMicrokernels*>isa.microkernels("resample")
        self.lines, self.length, self.size, self.inner, self.taps = outer * size, length, size, inner, taps
        self.task_lines = ceil_div(TASK_FLOATS, inner)
        self.tasks = ceil_div(self.lines, self.task_lines)
        self.name = "resample"
        self.flops = 2.0 * self.lines * inner * taps
        self.cost = self.lines * taps * (2 * costs.SCALAR + costs.SCAN * inner)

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
                self.microkernels.blend(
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


cpdef enum:
    ZEROS, BORDER, REFLECTION


@cython.final
cdef class GridSample(Kernel):
    """Operands, all dense: y [image, point, channel], x [image, row, column, channel], and a grid [image, point, 2]."""

    cdef const ResampleMicrokernels* microkernels
    cdef Py_ssize_t images, points, height, width, channels, block
    cdef int padding
    cdef bint nearest, aligned

    def __init__(self, Isa isa, tuple shape, Py_ssize_t points, bint nearest, int padding, bint aligned):
        self.microkernels = <const ResampleMicrokernels*>isa.microkernels("resample")
        self.images, self.channels, self.height, self.width = shape
        self.points, self.nearest, self.padding, self.aligned = points, nearest, padding, aligned
        self.block = ceil_div(TASK_FLOATS, self.channels + 32)
        self.tasks = ceil_div(self.images * points, self.block)
        self.name = "grid sample"
        self.flops = 8.0 * self.images * points * self.channels
        self.cost = self.images * points * (2 * costs.ROW + 3 * costs.SCAN * self.channels)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1]), grid = floats(call.operands[2])
        cdef Py_ssize_t point, tap, row, column, first = index * self.block, image = first // self.points
        cdef float[2] down, across
        cdef float[4] weights
        cdef int64_t[4] pixels
        for point in range(first, min(first + self.block, self.images * self.points)):
            image += point == (image + 1) * self.points
            column = self.locate(grid[2 * point], self.width, across)
            row = self.locate(grid[2 * point + 1], self.height, down)
            for tap in range(4):
                pixels[tap] = (image * <int64_t>self.height + row + (tap >> 1)) * self.width + column + (tap & 1)
                weights[tap] = down[tap >> 1] * across[tap & 1]
            self.microkernels.blend(&y[point * self.channels], &x[0], pixels, weights, 4, 0, self.channels)
        return 0

    cdef inline Py_ssize_t locate(self, float at, Py_ssize_t size, float* weights) noexcept nogil:
        """Along one axis, the first of two pixels and their weights. One outside the image has weight 0."""
        cdef float one = 1, half = 0.5, far = 1 << 30, last = size - 1
        cdef float low = 0 if self.aligned else -half, span = last if self.aligned else size
        at = (at + one) * half * span if self.aligned else ((at + one) * span - one) * half
        at = min(at, far) if at > -far else -far
        if self.padding == REFLECTION and span:
            at = fmodf(fabsf(at - low), 2 * span)
            at = low + min(at, 2 * span - at)
        if self.padding != ZEROS:
            at = max(<float>0, min(at, last))
        if self.nearest:
            at = rintf(at)
        cdef Py_ssize_t pixel = <Py_ssize_t>at
        pixel -= at < pixel
        weights[0] = one - (at - pixel) if 0 <= pixel < size else 0
        weights[1] = at - pixel if 0 <= pixel + 1 < size else 0
        return pixel
