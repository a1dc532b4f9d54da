"""Deconvolutions whose kernel is their stride, so that each pixel of x becomes a block of y that is its own.

Any other deconvolution is a convolution for each phase of y: see phases.pxd.

A task takes a block of x's pixels through all channels, in its thread's own scratch. The stream's OpenMP threads each
take a range of the blocks, and then help with what is left of the others' (stream/threads.pxi). No two blocks write
the same pixel of y, so nothing is summed across threads, and no result depends on their number.
"""

cimport cython
from libc.string cimport memcpy, memset

from weebill._kernels.gemm cimport GemmCall, GemmMicrokernels, float_gemm
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, round_up
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.views cimport float_cube, float_rows

from weebill import costs


cdef enum:
    LINE = 16  # floats
    BLOCK_SUMS = 12288
    BLOCK_ROWS = 32

# Some pixels of one image of x, and some rows of the weights.
cdef struct Block:
    Py_ssize_t image, first_pixel, pixels, first_row, rows


cdef inline void fill_row(float[:, ::1] matrix, Py_ssize_t row, Py_ssize_t columns, float value) noexcept nogil:
    """In fours, of which the compiler makes one store."""
    cdef Py_ssize_t four
    for four in range(columns // 4):
        matrix[row, 4 * four] = matrix[row, 4 * four + 1] = value
        matrix[row, 4 * four + 2] = matrix[row, 4 * four + 3] = value


@cython.final
cdef class Planar(Kernel):
    """Operands: y and x, both dense; the weights, as a row for each output channel and tap; the bias, or none.

    With the vectors along the pixels, ONNX's layout needs no transposing, and no lane is empty however few the
    channels. `size` and `kernel` have three axes, the last the innermost.
    """

    cdef const GemmMicrokernels* gemm
    cdef const TransposeMicrokernels* transpose
    cdef Py_ssize_t[3] size, kernel
    cdef Py_ssize_t batch, taken, given, pixels, taps, width, block, pitch, rows

    def __init__(self, Isa isa, Py_ssize_t batch, Py_ssize_t taken, Py_ssize_t given, tuple size, tuple kernel):
        self.gemm = float_gemm(isa, False)
        self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.size = size
        self.kernel = kernel
        self.batch, self.taken, self.given, self.width = batch, taken, given, 3 * isa.lanes
        self.pixels, self.taps = size[0] * size[1] * size[2], kernel[0] * kernel[1] * kernel[2]
        self.rows = round_up(min(<Py_ssize_t>BLOCK_ROWS, given * self.taps), self.kernel[2])
        self.block = min(BLOCK_SUMS // self.rows, isa.l2_bytes // 16 // taken, self.pixels // 4)
        self.block -= self.block % (self.size[2] if self.block >= self.size[2] else self.width)
        self.block = max(self.block, self.width)
        self.pitch = round_up(self.block, 2 * LINE) + LINE  # an odd number of cache lines
        self.scratch_bytes = 4 * (<object>taken + 2 * self.rows) * self.pitch  # rows of x, of sums, and of biases
        self.tasks = batch * ceil_div(self.pixels, self.block)
        self.name = "planar deconvolution"
        self.flushes_subnormals = True
        self.flops = 2.0 * batch * self.pixels * self.taps * taken * given
        self.cost = costs.CONVOLUTION_MULTIPLY_ADD * self.flops / (2 * isa.lanes)
        self.cost += 4 * costs.COPY_BYTE * batch * self.pixels * (<double>self.taps * given + taken)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t blocks = ceil_div(self.pixels, self.block), first = index % blocks * self.block
        cdef Block block = Block(index // blocks, first, min(self.block, self.pixels - first), 0, 0)
        self.load(call, block)
        while block.first_row < self.given * self.taps:
            block.rows = min(self.rows, self.given * self.taps - block.first_row)
            self.multiply(call, block)
            self.spread(call, block)
            block.first_row += block.rows
        return 0

    cdef void load(self, const Call* call, Block block) noexcept nogil:
        cdef const float[:, :, ::1] x = float_cube(call.operands[1], self.batch, self.taken, self.pixels)
        cdef float[:, ::1] scratch = float_rows(call.scratch, self.taken, self.pitch, self.pitch)
        cdef Py_ssize_t channel
        for channel in range(self.taken):
            memcpy(&scratch[channel, 0], &x[block.image, channel, block.first_pixel], block.pixels * sizeof(float))

    cdef void multiply(self, const Call* call, Block block) noexcept nogil:
        """Leave the sums in the scratch, and meanwhile fetch their place in y."""
        cdef const float[:, ::1] weights = float_rows(call.operands[2], self.given * self.taps, self.taken, self.taken)
        cdef const float[::1] bias = floats(call.operands[3])
        cdef float[:, ::1] scratch = float_rows(call.scratch, self.taken + 2 * self.rows, self.pitch, self.pitch)
        cdef Py_ssize_t row, column = 0, biases = self.taken + self.rows
        cdef GemmCall product
        memset(&product, 0, sizeof(product))
        if call.operands[3].data:
            for row in range(block.rows):
                fill_row(scratch, biases + row, self.width, bias[(block.first_row + row) // self.taps])
            product.addend = &scratch[biases, 0]
        product.a, product.a_stride = &weights[block.first_row, 0], self.taken
        product.rows, product.depth, product.ahead_bytes = block.rows, self.taken, 4 * block.rows * self.width
        product.b_stride = product.c_stride = product.addend_stride = self.pitch
        while column < block.pixels:
            product.b, product.c = &scratch[0, column], &scratch[self.taken, column]
            product.columns = min(self.width, block.pixels - column)
            product.ahead = <const float*>call.operands[0].data + self.place_in_y(block, column)
            self.gemm.panel(&product)
            column += self.width

    cdef inline Py_ssize_t place_in_y(self, Block block, Py_ssize_t column) noexcept nogil:
        """About how far y would be written, if the sums before this column went there in order."""
        cdef Py_ssize_t done = block.first_row * block.pixels + column * block.rows
        cdef Py_ssize_t channel = done // (block.pixels * self.taps)
        cdef Py_ssize_t start = block.image * self.given * self.pixels + block.first_pixel
        return (start + channel * (self.pixels - block.pixels)) * self.taps + done

    cdef void spread(self, const Call* call, Block block) noexcept nogil:
        """Interleave the rows of sums that differ in the last axis's tap, a line of x at a time."""
        cdef Py_ssize_t across = self.kernel[2], height = self.size[1] * self.kernel[1]
        cdef Py_ssize_t depth = self.size[0] * self.kernel[0], planes = self.batch * self.given * depth
        cdef float[:, :, ::1] y = float_cube(call.operands[0], planes, height, self.size[2] * across)
        cdef const float[:, ::1] scratch = float_rows(call.scratch, self.taken + self.rows, self.pitch, self.pitch)
        cdef Py_ssize_t group, channel, tap, done, line, plane, pixel, part
        for group in range(block.rows // across):
            tap = block.first_row + group * across
            channel, tap = block.image * self.given + tap // self.taps, tap % self.taps // across
            done, line, pixel = 0, block.first_pixel // self.size[2], block.first_pixel % self.size[2]
            plane = channel * depth + line // self.size[1] * self.kernel[0] + tap // self.kernel[1]
            line = line % self.size[1] * self.kernel[1] + tap % self.kernel[1]
            while done < block.pixels:
                part = min(block.pixels - done, self.size[2] - pixel)
                self.transpose.block(
                    &y[plane, line, pixel * across], across, &scratch[self.taken + group * across, done], self.pitch,
                    across, part,
                )
                done, line, pixel = done + part, line + self.kernel[1], 0
                if line >= height:
                    plane, line = plane + self.kernel[0], line - height
