"""A 3x3 convolution by Winograd's F(4x4, 3x3), as a stage of a chain: 36 products for 16 pixels instead of 144."""

cimport cython
from libc.string cimport memset

from weebill._kernels.chain cimport Band, Reach, Stage
from weebill._kernels.gemm cimport Epilogue, GemmCall, GemmTiles
from weebill._kernels.stream cimport Isa, Kernel, ceil_div, floats, round_up


cdef extern from "winograd.h" nogil:
    int most_repeat(int point)
    struct WinogradTiles "winograd_tiles":
        void (*input)(
            float* v, Py_ssize_t plane, const float* x, Py_ssize_t row_stride, Py_ssize_t pixel_stride,
            Py_ssize_t channels, int repeat,
        ) noexcept nogil
        void (*output)(
            float* y, Py_ssize_t row_stride, Py_ssize_t pixel_stride, Py_ssize_t rows, Py_ssize_t pixels,
            const float* m, Py_ssize_t plane, Py_ssize_t channels, const float* bias, const Epilogue* epilogue,
        ) noexcept nogil

cdef enum:
    POINTS = 36
    LINE = 16  # floats


@cython.final
cdef class Winograd(Stage):
    """Operands: the transformed weights, in panels of 36 * channels rows by `spec.width`; the bias, or none.

    Tiles lie on a fixed grid from the image's corner, so a pixel's value does not depend on the bands. They are taken
    a block at a time: transformed, multiplied by each panel at each of the 36 points, and transformed back.

    Channels that were upsampled are zero at many points, and those products are left out. `spec.edges` holds four
    channel numbers: outside the middle two, pixels repeat twice along each axis, and outside all, four times.
    """

    cdef const WinogradTiles* tiles
    cdef const GemmTiles* gemm
    cdef Py_ssize_t width, fold, l2_bytes, block, pitch, output_pitch, input_plane, output_plane
    cdef Py_ssize_t[6] edges

    def __init__(self, Isa isa, spec, epilogue):
        cdef int axis
        self.tiles = <const WinogradTiles*>isa.tiles("winograd")
        self.gemm = <const GemmTiles*>isa.tiles("gemm")
        for axis in range(0, 3, 2):
            self.reach[axis] = Reach(1, -spec.window.pads[axis], 2 - spec.window.pads[axis], 1, 4)
        self.width = self.column_unit = spec.width
        self.fold = spec.fold
        self.edges = (0, *spec.edges, 0)
        self.weight_bytes, self.l2_bytes = spec.weight_bytes, isa.l2_bytes
        self.name = "winograd"
        self.operand_count = 2
        self.reads_vectors = True
        self.least_pixels = 16 * (48 if self.weight_bytes > isa.l2_bytes // 2 else 16)

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        self.edges[5] = self.x.channels
        self.pitch = round_up(self.x.channels, self.gemm.lanes)
        self.pitch += LINE if self.pitch % 256 == 0 else 0
        self.output_pitch = round_up(self.width, self.gemm.lanes)
        # Weights that do not stay in the cache are read once a block, so their blocks are long.
        self.block = self.l2_bytes // 8 // (POINTS * 4 * (self.pitch + self.width)) // 8 * 8
        self.block = 64 if self.weight_bytes > self.l2_bytes // 2 else min(max(self.block, 16), 48)
        self.block = min(self.block, ceil_div(most_rows, 4) * ceil_div(self.y.size[2], 4))
        # An odd number of cache lines apart, the 36 points fall into different sets.
        self.input_plane = round_up(self.block * self.pitch, 2 * LINE) + LINE
        self.output_plane = round_up(self.block * self.output_pitch, 2 * LINE) + LINE
        self.scratch_bytes = POINTS * 4 * (self.input_plane + self.output_plane)
        return 0

    cdef void run(self, const Band* band) noexcept nogil:
        cdef Py_ssize_t count = ceil_div(band.stop - band.start, 4) * ceil_div(self.y.size[2], 4)
        cdef Py_ssize_t block = min(self.block, round_up(ceil_div(count, ceil_div(count, self.block)), 8))
        cdef Py_ssize_t first = 0, column
        while first < count:
            block = min(block, count - first)
            self.transform_input(band, first, block)
            column = band.first
            while column < band.last:
                self.multiply(band, column, block)
                self.transform_output(band, column, first, block)
                column += self.width
            first += block

    cdef void transform_input(self, const Band* band, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef float[::1] x = floats(band.x.memory), scratch = floats(band.scratch)
        cdef Py_ssize_t tile, row, pixel, channel, across = ceil_div(self.y.size[2], 4)
        cdef int part
        for tile in range(count):
            row = band.start + (first + tile) // across * 4 + self.reach[0].low
            pixel = (first + tile) % across * 4 + self.reach[2].low
            for part in range(5):
                channel = self.edges[part]
                if channel < self.edges[part + 1]:
                    self.tiles.input(
                        &scratch[tile * self.pitch + channel],
                        self.input_plane,
                        &x[band.x.origin + row * self.x.pitch[0] + pixel * self.x.pitch[2] + channel],
                        self.x.pitch[0],
                        self.x.pitch[2],
                        self.edges[part + 1] - channel,
                        1 << max(2 - part, part - 2),
                    )

    cdef void multiply(self, const Band* band, Py_ssize_t column, Py_ssize_t count) noexcept nogil:
        cdef float[::1] scratch = floats(band.scratch), weights = floats(band.operands[0])
        cdef Py_ssize_t point, first, depth = self.x.channels
        cdef int half
        cdef GemmCall call
        memset(&call, 0, sizeof(call))
        call.rows = count
        call.columns = round_up(min(self.width, band.last - column), self.gemm.lanes)
        call.a_stride, call.b_stride, call.c_stride, call.fold = self.pitch, self.width, self.output_pitch, self.fold
        call.ahead_bytes = depth * self.width * sizeof(float)
        for point in range(POINTS):
            half = min(most_repeat(point // 6), most_repeat(point % 6)) // 2
            first = self.edges[2 - half]
            call.depth = self.edges[3 + half] - first
            call.a = &scratch[point * self.input_plane + first]
            call.b = &weights[(column * POINTS + point * self.width) * depth] + first * self.width
            call.c = &scratch[POINTS * self.input_plane + point * self.output_plane]
            call.ahead = call.b + depth * self.width
            self.gemm.panel(&call)

    cdef void transform_output(
        self, const Band* band, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        cdef float[::1] y = floats(band.y.memory), scratch = floats(band.scratch), bias = floats(band.operands[1])
        cdef Py_ssize_t tile, row, pixel, across = ceil_div(self.y.size[2], 4)
        for tile in range(count):
            row, pixel = band.start + (first + tile) // across * 4, (first + tile) % across * 4
            self.tiles.output(
                &y[band.y.origin + row * self.y.pitch[0] + pixel * self.y.pitch[2] + column],
                self.y.pitch[0],
                self.y.pitch[2],
                band.stop - row,
                self.y.size[2] - pixel,
                &scratch[POINTS * self.input_plane + tile * self.output_pitch],
                self.output_plane,
                min(self.width, band.last - column),
                &bias[column] if band.operands[1].data else NULL,
                &self.epilogue,
            )
