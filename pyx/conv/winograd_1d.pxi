# A 1-D convolution by Winograd's F(4, 5). lowering/winograd_1d.py cuts a kernel into the pieces that it takes.

cdef extern from "winograd_1d.h" nogil:
    struct SignalMicrokernels "winograd_1d_microkernels":
        void (*input)(float* v, Py_ssize_t plane, const float* x, Py_ssize_t stride, Py_ssize_t channels) noexcept nogil
        void (*output)(
            float* y, Py_ssize_t stride, Py_ssize_t pixels, const float* m, Py_ssize_t plane, int first, int last,
            Py_ssize_t channels, const float* bias, const Epilogue* epilogue,
        ) noexcept nogil
        Guard guard

cdef enum:
    POINTS = 8
    LINE_FLOATS = LINE // 4
    LEAST_SPANS = 16  # of the dilated kernel, in a signal that pays for the transforms
    BLOCK_UNIT = 24  # tiles: a multiple of every GEMM microkernel's rows

# The pieces of the kernel that are not zero at a point.
cdef struct Pieces:
    Py_ssize_t first, count


@cython.final
cdef class Winograd1d(WinogradStage):
    """A 1-D convolution by Winograd's F(4, 5). The weights are transformed ahead, and lie in panels of `spec.width`.

    A tile is four outputs, `dilation` apart, so `dilation` tiles interleave to cover a group of rows. Groups lie on a
    fixed grid, so an output does not depend on the bands. Each piece of the kernel meets the transformed input one
    group further on than the piece before: to the GEMM microkernel, the pieces are taps.

    A signal that is short for the kernel's span takes the direct method. That is settled here and not by the planner,
    where each dilation would have a threshold of its own, and so one more symbolic plan.
    """

    cdef const SignalMicrokernels* microkernels
    cdef ptrdiff_t* taps
    cdef Pieces[POINTS] pieces
    cdef Py_ssize_t width, products, overhang, block, pitch, input_plane, output_plane
    cdef bint fetches_rows, is_short

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const SignalMicrokernels*>isa.microkernels("winograd_1d")
        for point, (first, count) in enumerate(spec.pieces):
            self.pieces[point] = Pieces(first, count)
            self.products += count
        self.width = self.column_unit = spec.width
        # The first piece has no point 0 if a zero was put before the kernel, and only the last has a point infinity.
        cdef Py_ssize_t shift = self.pieces[0].first, pad = self.pads[0] + shift * self.dilation
        self.guard = &self.microkernels.guard
        self.inputs.extent = [4 * self.pieces[1].count + 3 + self.pieces[POINTS - 1].count - shift, 1]
        self.overhang = (self.pieces[1].count - 1) * self.dilation
        self.reach[0] = Reach(1, -pad, 4 * (self.overhang + self.dilation) - pad, 1, 4 * self.dilation)
        self.block = round_up(max(2 * BLOCK_UNIT, 6 * self.overhang), BLOCK_UNIT)
        self.least_pixels = 4 * self.block
        self.fetches_rows = self.weight_bytes <= isa.l2_bytes // 2
        self.name = "1-D winograd"

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef Py_ssize_t piece
        WinogradStage.bind(self, owner, most_rows)
        self.is_short = self.y.size[0] < LEAST_SPANS * self.inputs.window[0] * self.dilation
        if self.is_short:
            self.name = "gemm"
        self.fetches_rows &= not self.y.in_scratch
        self.pitch = round_up(self.x.channels, self.gemm.lanes)
        self.pitch += LINE_FLOATS if self.pitch % 128 == 0 else 0
        self.taps = <ptrdiff_t*>owner.table(self.pieces[1].count, sizeof(ptrdiff_t))
        for piece in range(self.pieces[1].count):
            self.taps[piece] = piece * self.dilation * self.pitch
        self.input_plane = odd_lines((self.block + self.overhang) * self.pitch, 4)
        self.output_plane = odd_lines(self.block * self.width, 4)
        self.scratch_bytes = POINTS * 4 * (self.input_plane + self.output_plane)
        return 0

    cdef void run_tiles(self, const Band* band) noexcept nogil:
        if self.is_short:
            self.convolve_directly(band, Patch(band.start, 0, band.stop - band.start, 1, 1))
            return
        cdef Py_ssize_t count = ceil_div(band.stop - band.start, 4 * self.dilation) * self.dilation
        cdef Py_ssize_t block = round_up(ceil_div(count, ceil_div(count, self.block)), BLOCK_UNIT // 2)
        cdef Py_ssize_t first = 0, column
        cdef bint is_level
        while first < count:
            block = min(block, count - first)
            is_level = self.transform_input(band, first, block)
            column = band.first
            while column < band.last:
                self.multiply(band, column, first, block)
                self.transform_output(band, column, first, block)
                column += self.width
            if not is_level:
                self.mend(band, first, block)
            first += block

    cdef bint transform_input(self, const Band* band, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Transform the inputs of a block of tiles, and return whether all those tiles are level."""
        cdef float[::1] x = floats(band.x.memory), scratch = floats(band.scratch)
        cdef Py_ssize_t index, pitch = self.x.pitch[0]
        cdef bint is_level = True
        cdef Patch tile
        for index in range(count + self.overhang):
            tile = self.tile(band, first + index)
            if index < count and tile.rows:
                is_level &= self.is_level(band, tile)
            self.microkernels.input(
                &scratch[index * self.pitch],
                self.input_plane,
                &x[band.x.origin + (tile.row + self.reach[0].low) * pitch],
                tile.step * pitch,
                self.x.channels,
            )
        return is_level

    cdef void multiply(self, const Band* band, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef float[::1] y = floats(band.y.memory), scratch = floats(band.scratch)
        cdef float[::1] weights = floats(band.operands[WEIGHTS])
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

    cdef inline Patch tile(self, const Band* band, Py_ssize_t index) noexcept nogil:
        """Past the end of the signal, it has no rows."""
        cdef Py_ssize_t row = band.start + 4 * index - 3 * (index % self.dilation), left = max(0, band.stop - row)
        return Patch(row, 0, 4 if left > 3 * self.dilation else ceil_div(left, self.dilation), 1, self.dilation)

    cdef void transform_output(
        self, const Band* band, Py_ssize_t column, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        cdef float[::1] scratch = floats(band.scratch)
        cdef Py_ssize_t index
        cdef Patch tile
        for index in range(count):
            tile = self.tile(band, first + index)
            if tile.rows:
                self.microkernels.output(
                    self.first_output(band, &tile, column),
                    tile.step * self.y.pitch[0],
                    tile.rows,
                    &scratch[POINTS * self.input_plane + index * self.width],
                    self.output_plane,
                    self.pieces[0].count > 0,
                    self.pieces[POINTS - 1].count > 0,
                    min(self.width, band.last - column),
                    element(band.operands[BIAS], column, sizeof(float)),
                    &self.epilogue,
                )

    cdef void mend(self, const Band* band, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Compute the tiles that are not level again, by the direct sum."""
        cdef Py_ssize_t index
        cdef Patch tile
        for index in range(first, first + count):
            tile = self.tile(band, index)
            if tile.rows and not self.is_level(band, tile):
                self.convolve_directly(band, tile)
