"""Deconvolutions whose kernel is their stride, so that each pixel of x becomes a block of y that is its own.

Any other deconvolution is a convolution for each phase of y: see phases.pxd.
"""

cimport cython
from libc.string cimport memcpy, memset

from weebill._kernels.gemm cimport GemmCall, GemmTiles
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, round_up
from weebill._kernels.transpose cimport TransposeTiles


cdef enum:
    LINE = 16  # floats
    BLOCK_SUMS = 12288
    BLOCK_ROWS = 32


@cython.final
cdef class Planar(Kernel):
    """Operands: y and x, both dense; the weights, as a row for each output channel and tap; the bias, or none.

    A task takes a block of x's pixels. `size` and `kernel` have three axes, the last the innermost.
    """

    cdef const GemmTiles* gemm
    cdef const TransposeTiles* transpose
    cdef Py_ssize_t[3] size, kernel
    cdef Py_ssize_t taken, given, pixels, taps, width, block, pitch, rows

    def __init__(self, Isa isa, Py_ssize_t batch, Py_ssize_t taken, Py_ssize_t given, tuple size, tuple kernel):
        self.gemm = <const GemmTiles*>isa.tiles("gemm")
        self.transpose = <const TransposeTiles*>isa.tiles("transpose")
        self.size = size
        self.kernel = kernel
        self.taken, self.given, self.width = taken, given, 3 * isa.lanes
        self.pixels, self.taps = size[0] * size[1] * size[2], kernel[0] * kernel[1] * kernel[2]
        self.rows = round_up(min(<Py_ssize_t>BLOCK_ROWS, given * self.taps), self.kernel[2])
        self.block = min(BLOCK_SUMS // self.rows, isa.l2_bytes // 16 // taken, self.pixels // 4)
        self.block -= self.block % (self.size[2] if self.block >= self.size[2] else self.width)
        self.block = max(self.block, self.width)
        self.pitch = round_up(self.block, 2 * LINE) + LINE  # an odd number of cache lines
        self.scratch_bytes = 4 * ((<object>taken + self.rows) * self.pitch + self.rows * self.width)
        self.tasks = batch * ceil_div(self.pixels, self.block)
        self.name = "planar deconvolution"
        self.flops = 2.0 * batch * self.pixels * self.taps * taken * given
        self.cost = self.flops / (7 * isa.lanes) + 0.2 * batch * self.pixels * (<double>self.taps * given + taken)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] x = floats(call.operands[1]), scratch = floats(call.scratch)
        cdef Py_ssize_t blocks = ceil_div(self.pixels, self.block), image = index // blocks
        cdef Py_ssize_t first = index % blocks * self.block, count = min(self.block, self.pixels - first)
        cdef Py_ssize_t channel, rows, row = 0
        cdef const float* plane
        for channel in range(self.taken):
            plane = &x[(image * self.taken + channel) * self.pixels + first]
            memcpy(&scratch[channel * self.pitch], plane, count * sizeof(float))
        while row < self.given * self.taps:
            rows = min(self.rows, self.given * self.taps - row)
            self.multiply(call, row, rows, count, (image * self.given * self.pixels + first) * self.taps)
            self.spread(call, image, row, rows, first, count)
            row += rows
        return 0

    cdef void multiply(
        self, const Call* call, Py_ssize_t first_row, Py_ssize_t rows, Py_ssize_t count, Py_ssize_t destination
    ) noexcept nogil:
        """Leave the sums in the scratch. Meanwhile fetch their place in y, which in channel 0 is `destination`."""
        cdef float[::1] weights = floats(call.operands[2]), bias = floats(call.operands[3])
        cdef float[::1] scratch = floats(call.scratch)
        cdef Py_ssize_t row, column, done, sums = self.taken * self.pitch, addend = sums + self.rows * self.pitch
        cdef float value
        cdef float* line
        cdef GemmCall product
        memset(&product, 0, sizeof(product))
        if call.operands[3].data:
            for row in range(rows):
                value, line = bias[(first_row + row) // self.taps], &scratch[addend + row * self.width]
                for column in range(self.width // 4):
                    line[4 * column] = line[4 * column + 1] = line[4 * column + 2] = line[4 * column + 3] = value
            product.addend, product.addend_stride = &scratch[addend], self.width
        product.a, product.a_stride = &weights[first_row * self.taken], self.taken
        product.rows, product.depth = rows, self.taken
        product.b_stride = product.c_stride = self.pitch
        product.ahead_bytes = 4 * rows * self.width
        column = 0
        while column < count:
            product.b, product.c = &scratch[column], &scratch[sums + column]
            product.columns = min(self.width, count - column)
            done = first_row * count + column * rows
            done += done // (count * self.taps) * (self.pixels - count) * self.taps
            product.ahead = <const float*>call.operands[0].data + destination + done
            self.gemm.panel(&product)
            column += self.width

    cdef void spread(
        self, const Call* call, Py_ssize_t image, Py_ssize_t first_row, Py_ssize_t rows, Py_ssize_t first,
        Py_ssize_t count
    ) noexcept nogil:
        """Interleave the rows of sums that differ in the last axis's tap, a line of x at a time."""
        cdef float[::1] y = floats(call.operands[0]), scratch = floats(call.scratch)
        cdef Py_ssize_t across = self.kernel[2], y_line = self.size[2] * across
        cdef Py_ssize_t group, channel, tap, start, done, line, plane, pixel, part
        for group in range(rows // across):
            channel, tap = (first_row + group * across) // self.taps, (first_row + group * across) % self.taps // across
            start = (image * self.given + channel) * self.pixels * self.taps
            start += (tap // self.kernel[1] * self.size[1] * self.kernel[1] + tap % self.kernel[1]) * y_line
            done, line, pixel = 0, first // self.size[2], first % self.size[2]
            plane, line = line // self.size[1], line % self.size[1]
            while done < count:
                part = min(count - done, self.size[2] - pixel)
                tap = (plane * self.kernel[0] * self.size[1] + line) * self.kernel[1]
                self.transpose.block(
                    &y[start + tap * y_line + pixel * across],
                    across,
                    &scratch[(self.taken + group * across) * self.pitch + done],
                    self.pitch,
                    across,
                    part,
                )
                done, line, pixel = done + part, line + 1, 0
                if line == self.size[1]:
                    plane, line = plane + 1, 0
