"""Deconvolutions in ONNX's own layout, as one product that turns each pixel of x into a block of y.

That serves a kernel that equals its stride, and on a signal any multiple of the stride. Other deconvolutions are stages
of a chain: see runtime/lowering/deconv.py and phases.pxd.

A task takes a block of x's pixels through all channels, in its thread's own scratch. The stream's threads each
take a range of the blocks, and then steal what is left of the others' (stream/threads.pxi). No two blocks write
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
    BLOCK_ACCUMULATORS = 12288
    BLOCK_ROWS = 32

cdef enum:
    Y, X, WEIGHTS, BIAS

# Some pixels of one image of x, and some rows of the weights.
cdef struct Block:
    Py_ssize_t image, first_pixel, pixels, first_row, rows


cdef inline void fill_row(float[:, ::1] matrix, Py_ssize_t row, Py_ssize_t columns, float value) noexcept nogil:
    """Fill a row four floats at a time, of which the compiler makes one store."""
    cdef Py_ssize_t four
    for four in range(columns // 4):
        matrix[row, 4 * four] = matrix[row, 4 * four + 1] = value
        matrix[row, 4 * four + 2] = matrix[row, 4 * four + 3] = value


@cython.final
cdef class Planar(Kernel):
    """Computes a deconvolution in ONNX's layout, as one matrix product.

    Operands: y and x, both dense; the weights, as a row for each output channel and phase; the bias, or none.

    With the vectors along the pixels, ONNX's layout needs no transposing, and no lane is empty however few the
    channels. y has `size` blocks of `strides` pixels, along three axes of which the last is the innermost. Each block
    comes from its own pixel of x and the `overlap - 1` before it, and x counts as zero outside its `in_pixels`.
    """

    cdef const GemmMicrokernels* gemm
    cdef const TransposeMicrokernels* transpose
    cdef Py_ssize_t[3] size, strides
    cdef Py_ssize_t batch, in_channels, out_channels, in_pixels, pixels, phases, overlap, width, block, pitch, rows

    def __init__(self, Isa isa, batch, in_channels, out_channels, in_pixels, tuple size, tuple strides, overlap):
        self.gemm = float_gemm(isa, False)
        self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.size = size
        self.strides = strides
        self.batch, self.in_channels, self.out_channels = batch, in_channels, out_channels
        self.in_pixels, self.overlap, self.width = in_pixels, overlap, 3 * isa.lanes
        self.pixels, self.phases = size[0] * size[1] * size[2], strides[0] * strides[1] * strides[2]
        self.rows = round_up(min(<Py_ssize_t>BLOCK_ROWS, self.out_channels * self.phases), self.strides[2])
        self.block = min(BLOCK_ACCUMULATORS // self.rows, isa.l2_bytes // 16 // self.in_channels, self.pixels // 4)
        self.block -= self.block % (self.size[2] if self.block >= self.size[2] else self.width)
        self.block = max(self.block, self.width)
        self.pitch = round_up(self.block + self.overlap - 1, 2 * LINE) + LINE  # an odd number of cache lines
        self.scratch_bytes = 4 * (in_channels + 2 * self.rows) * self.pitch  # rows of x, accumulators and biases
        self.tasks = self.batch * ceil_div(self.pixels, self.block)
        self.name = "planar deconvolution"
        self.flushes_subnormals = True
        self.flops = 2.0 * batch * self.pixels * self.phases * overlap * in_channels * out_channels
        self.cost = costs.CONVOLUTION_MULTIPLY_ADD * self.flops / (2 * isa.lanes)
        self.cost += 4 * costs.COPY_BYTE * batch * self.pixels * (self.phases * out_channels + in_channels)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t blocks = ceil_div(self.pixels, self.block), first = index % blocks * self.block
        cdef Block block = Block(index // blocks, first, min(self.block, self.pixels - first), 0, 0)
        self.load(call, block)
        while block.first_row < self.out_channels * self.phases:
            block.rows = min(self.rows, self.out_channels * self.phases - block.first_row)
            self.multiply(call, block)
            self.spread(call, block)
            block.first_row += block.rows
        return 0

    cdef void load(self, const Call* call, Block block) noexcept nogil:
        """Copy the pixels of x that the block reads to the scratch, with zeros for those outside x."""
        cdef const float[:, :, ::1] x = float_cube(call.operands[X], self.batch, self.in_channels, self.in_pixels)
        cdef float[:, ::1] scratch = float_rows(call.scratch, self.in_channels, self.pitch, self.pitch)
        cdef Py_ssize_t channel, start = block.first_pixel + 1 - self.overlap, wanted = block.pixels + self.overlap - 1
        cdef Py_ssize_t first = max(start, 0), count = min(start + wanted, self.in_pixels) - first
        for channel in range(self.in_channels):
            if count < wanted:
                memset(&scratch[channel, 0], 0, wanted * sizeof(float))
            if count > 0:
                memcpy(&scratch[channel, first - start], &x[block.image, channel, first], count * sizeof(float))

    cdef void multiply(self, const Call* call, Block block) noexcept nogil:
        """Leave the accumulators in the scratch, and meanwhile fetch their place in y."""
        cdef Py_ssize_t depth = self.overlap * self.in_channels, rows = self.out_channels * self.phases
        cdef const float[:, ::1] weights = float_rows(call.operands[WEIGHTS], rows, depth, depth)
        cdef const float[::1] bias = floats(call.operands[BIAS])
        cdef Py_ssize_t row, tap, column = 0, biases = self.in_channels + self.rows
        cdef float[:, ::1] scratch = float_rows(call.scratch, biases + self.rows, self.pitch, self.pitch)
        cdef GemmCall product
        memset(&product, 0, sizeof(product))
        for row in range(block.rows if call.operands[BIAS].data else 0):
            fill_row(scratch, biases + row, self.width, bias[(block.first_row + row) // self.phases])
        product.a_stride, product.rows, product.depth = depth, block.rows, self.in_channels
        product.b_stride = product.c_stride = product.addend_stride = self.pitch
        product.ahead_bytes = 4 * block.rows * self.width
        while column < block.pixels:
            product.c, product.columns = &scratch[self.in_channels, column], min(self.width, block.pixels - column)
            product.ahead = <const float*>call.operands[Y].data + self.place_in_y(block, column)
            for tap in range(self.overlap):
                product.a, product.resume = &weights[block.first_row, tap * self.in_channels], tap > 0
                product.b = &scratch[0, column + self.overlap - 1 - tap]
                product.addend = &scratch[biases, 0] if call.operands[BIAS].data and tap == 0 else NULL
                self.gemm.panel(&product)
            column += self.width

    cdef inline Py_ssize_t place_in_y(self, Block block, Py_ssize_t column) noexcept nogil:
        """About how far y would be written, if the accumulators before this column went there in order."""
        cdef Py_ssize_t done = block.first_row * block.pixels + column * block.rows
        cdef Py_ssize_t channel = done // (block.pixels * self.phases)
        cdef Py_ssize_t start = block.image * self.out_channels * self.pixels + block.first_pixel
        return (start + channel * (self.pixels - block.pixels)) * self.phases + done

    cdef void spread(self, const Call* call, Block block) noexcept nogil:
        """Interleave the rows of accumulators that differ in the last axis's phase, a line of x at a time."""
        cdef Py_ssize_t across = self.strides[2], height = self.size[1] * self.strides[1]
        cdef Py_ssize_t depth = self.size[0] * self.strides[0], planes = self.batch * self.out_channels * depth
        cdef float[:, :, ::1] y = float_cube(call.operands[Y], planes, height, self.size[2] * across)
        cdef Py_ssize_t rows = self.in_channels + self.rows
        cdef const float[:, ::1] scratch = float_rows(call.scratch, rows, self.pitch, self.pitch)
        cdef Py_ssize_t group, channel, tap, done, line, plane, pixel, part
        for group in range(block.rows // across):
            tap = block.first_row + group * across
            channel, tap = block.image * self.out_channels + tap // self.phases, tap % self.phases // across
            done, line, pixel = 0, block.first_pixel // self.size[2], block.first_pixel % self.size[2]
            plane = channel * depth + line // self.size[1] * self.strides[0] + tap // self.strides[1]
            line = line % self.size[1] * self.strides[1] + tap % self.strides[1]
            while done < block.pixels:
                part = min(block.pixels - done, self.size[2] - pixel)
                self.transpose.block(
                    &y[plane, line, pixel * across], across, &scratch[self.in_channels + group * across, done],
                    self.pitch, across, part,
                )
                done, line, pixel = done + part, line + self.strides[1], 0
                if line >= height:
                    plane, line = plane + self.strides[0], line - height
