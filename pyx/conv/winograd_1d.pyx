"""A 1-D convolution by Winograd's F(4, 5), as a stage of a chain. lowering/winograd_1d.py cuts a kernel up."""

cimport cython
from libc.string cimport memset

from weebill._kernels.chain cimport Band, Reach, Stage
from weebill._kernels.gemm cimport Epilogue, GemmCall, GemmMicrokernels
from weebill._kernels.stream cimport Isa, Kernel, ceil_div, floats, round_up


cdef extern from "winograd_1d.h" nogil:
    struct Microkernels "winograd_1d_microkernels":
        void (*input)(float* v, Py_ssize_t plane, const float* x, Py_ssize_t stride, Py_ssize_t channels) noexcept nogil
        void (*output)(
            float* y, Py_ssize_t stride, Py_ssize_t pixels, const float* m, Py_ssize_t plane, int first, int last,
            Py_ssize_t channels, const float* bias, const Epilogue* epilogue,
        ) noexcept nogil

cdef enum:
    POINTS = 8
    LINE = 16  # floats
    BLOCK_UNIT = 24  # tiles: a multiple of every GEMM tile's rows

# The pieces of the kernel that are not zero at a point.
cdef struct Pieces:
    Py_ssize_t first, count


@cython.final
cdef class Winograd1d(Stage):
    """Operands: the transformed weights, in panels of `spec.width`; the bias, or none.

    A tile is four outputs, `dilation` apart, so `dilation` tiles interleave to cover a group of rows. Groups lie on a
    fixed grid, so an output does not depend on the bands. Each piece of the kernel meets the transformed input one
    group further on than the piece before: to the GEMM tile, the pieces are taps.
    """

    cdef const Microkernels* microkernels
    cdef const GemmMicrokernels* gemm
    cdef ptrdiff_t* taps
    cdef Pieces[POINTS] pieces
    cdef Py_ssize_t width, dilation, products, overhang, block, pitch, input_plane, output_plane
    cdef bint fetches_rows

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const Microkernels*>isa.microkernels("winograd_1d")
        self.gemm = <const GemmMicrokernels*>isa.microkernels("gemm")
        for point, (first, count) in enumerate(spec.pieces):
            self.pieces[point] = Pieces(first, count)
            self.products += count
        self.width = self.column_unit = spec.width
        self.dilation, self.weight_bytes = spec.dilation, spec.weight_bytes
        self.overhang = (self.pieces[1].count - 1) * self.dilation
        self.reach[0] = Reach(1, -spec.pad, 4 * (self.overhang + self.dilation) - spec.pad, 1, 4 * self.dilation)
        self.block = round_up(max(2 * BLOCK_UNIT, 6 * self.overhang), BLOCK_UNIT)
        self.least_pixels = 4 * self.block
        self.fetches_rows = self.weight_bytes <= isa.l2_bytes // 2
        self.name = "1-D winograd"
        self.flushes_subnormals = True
        self.operand_count = 2
        self.reads_vectors = True

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef Py_ssize_t piece
        self.fetches_rows &= not self.y.in_scratch
        self.pitch = round_up(self.x.channels, self.gemm.lanes)
        self.pitch += LINE if self.pitch % 128 == 0 else 0
        self.taps = <ptrdiff_t*>owner.table(self.pieces[1].count, sizeof(ptrdiff_t))
        for piece in range(self.pieces[1].count):
            self.taps[piece] = piece * self.dilation * self.pitch
        # An odd number of cache lines apart, the points fall into different sets.
        self.input_plane = round_up((self.block + self.overhang) * self.pitch, 2 * LINE) + LINE
        self.output_plane = round_up(self.block * self.width, 2 * LINE) + LINE
        self.scratch_bytes = POINTS * 4 * (self.input_plane + self.output_plane)
        return 0

    cdef void run(self, const Band* band) noexcept nogil:
        cdef Py_ssize_t count = ceil_div(band.stop - band.start, 4 * self.dilation) * self.dilation
        cdef Py_ssize_t block = round_up(ceil_div(count, ceil_div(count, self.block)), BLOCK_UNIT // 2)
        cdef Py_ssize_t first = 0, column
        while first < count:
            block = min(block, count - first)
            self.transform_input(band, first, block + self.overhang)
            column = band.first
            while column < band.last:
                self.multiply(band, column, first, block)
                self.transform_output(band, column, first, block)
                column += self.width
            first += block

    cdef void transform_input(self, const Band* band, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef float[::1] x = floats(band.x.memory), scratch = floats(band.scratch)
        cdef Py_ssize_t tile, dilation = self.dilation, pitch = self.x.pitch[0], phase = first % dilation
        cdef Py_ssize_t group = band.start + self.reach[0].low + 4 * (first - phase)
        for tile in range(count):
            self.microkernels.input(
                &scratch[tile * self.pitch],
                self.input_plane,
                &x[band.x.origin + (group + phase) * pitch],
                dilation * pitch,
                self.x.channels,
            )
            phase += 1
            if phase == dilation:
                group, phase = group + 4 * dilation, 0

    cdef void multiply(self, const Band* band, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef float[::1] y = floats(band.y.memory), scratch = floats(band.scratch), weights = floats(band.operands[0])
        cdef Py_ssize_t point
        cdef GemmCall call
        memset(&call, 0, sizeof(call))
        call.rows, call.depth = count, self.x.channels
        call.columns = round_up(min(self.width, band.last - column), self.gemm.lanes)
        call.a_stride, call.b_stride, call.c_stride = self.pitch, self.width, self.width
        call.b = &weights[column * self.products * call.depth]
        # While the weights stay in the cache, the first panel fetches the rows of y that the block will write instead.
        cdef const char* rows = <char*>&y[band.y.origin + band.start * self.y.pitch[0]]
        cdef Py_ssize_t tile_bytes = 4 * self.y.pitch[0] * sizeof(float), share = count * tile_bytes // 6
        for point in range(POINTS):
            call.taps, call.tap_count = self.taps + self.pieces[point].first, self.pieces[point].count
            if call.tap_count:
                call.a = &scratch[point * self.input_plane]
                call.c = &scratch[POINTS * self.input_plane + point * self.output_plane]
                call.ahead_bytes = call.tap_count * call.depth * self.width * sizeof(float)
                call.ahead = following = <const char*>call.b + call.ahead_bytes
                if self.fetches_rows and column == band.first and 0 < point < 7:
                    call.ahead, call.ahead_bytes = rows + first * tile_bytes + (point - 1) * share, share
                self.gemm.panel(&call)
                call.b = <const float*>following

    cdef void transform_output(
        self, const Band* band, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        cdef float[::1] y = floats(band.y.memory), scratch = floats(band.scratch), bias = floats(band.operands[1])
        cdef Py_ssize_t tile, left, dilation = self.dilation, pitch = self.y.pitch[0], phase = first % dilation
        cdef Py_ssize_t group = band.start + 4 * (first - phase)
        for tile in range(count):
            left = band.stop - group - phase
            if left > 0:
                self.microkernels.output(
                    &y[band.y.origin + (group + phase) * pitch + column],
                    dilation * pitch,
                    4 if left > 3 * dilation else ceil_div(left, dilation),
                    &scratch[POINTS * self.input_plane + tile * self.width],
                    self.output_plane,
                    self.pieces[0].count > 0,
                    self.pieces[POINTS - 1].count > 0,
                    min(self.width, band.last - column),
                    &bias[column] if band.operands[1].data else NULL,
                    &self.epilogue,
                )
            phase += 1
            if phase == dilation:
                group, phase = group + 4 * dilation, 0
