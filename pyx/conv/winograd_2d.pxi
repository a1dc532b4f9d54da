# A 3x3 convolution by Winograd's method. F(4x4, 3x3) makes 36 products for 16 pixels instead of 144, and F(2x2, 3x3)
# makes 16 for 4 instead of 36.
#
# The model holds only the nine taps of each kernel, in the direct method's panels. They are transformed in every run:
# small weights by a step before the chain, and large ones, which no cache would hold, as they are multiplied.

cdef extern from "winograd.h" nogil:
    int most_repeat(int point, int side)
    struct Transform "winograd_transform":
        void (*input)(
            float* v, Py_ssize_t plane, const float* x, Py_ssize_t row_stride, Py_ssize_t pixel_stride,
            Py_ssize_t channels, int repeat,
        ) noexcept nogil
        void (*output)(
            float* y, Py_ssize_t row_stride, Py_ssize_t pixel_stride, Py_ssize_t rows, Py_ssize_t pixels,
            const float* m, Py_ssize_t plane, Py_ssize_t channels, const float* bias, const Epilogue* epilogue,
        ) noexcept nogil
        void (*weights)(float* u, Py_ssize_t plane, const float* taps, Py_ssize_t count, int row) noexcept nogil
        Guard guard
    struct WinogradMicrokernels "winograd_microkernels":
        Transform small, large

cdef enum:
    TAPS = 9
    MOST_BLOCK = 96  # tiles


cdef const Transform* find_transform(Isa isa, int side, bint half) except NULL:
    cdef const WinogradMicrokernels* table = <const WinogradMicrokernels*>float_microkernels(isa, "winograd", half)
    return &table.large if side == 4 else &table.small


@cython.final
cdef class WinogradWeights(Kernel):
    """Transforms the weights of a 3x3 convolution for Winograd's method.

    Operands: panels of points, and the panels of taps that they come from. Each of those has `count` numbers.
    """

    cdef const Transform* transform
    cdef Py_ssize_t count, itemsize, span

    def __init__(self, Isa isa, int side, Py_ssize_t panels, Py_ssize_t count, Py_ssize_t itemsize):
        self.transform = find_transform(isa, side, itemsize == 2)
        self.count, self.itemsize, self.span = count, itemsize, side + 2
        self.name, self.tasks = "winograd weights", panels * self.span
        self.cost = costs.WINOGRAD_WEIGHT_VECTOR * self.tasks * self.span * count / isa.lanes

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float* points = element(call.operands[0], index * self.span * self.count, self.itemsize)
        cdef const float* taps = element(call.operands[1], index // self.span * TAPS * self.count, self.itemsize)
        self.transform.weights(points, self.count, taps, self.count, index % self.span)
        return 0


@cython.final
cdef class Winograd(WinogradStage):
    """A 3x3 convolution by Winograd's F(4x4, 3x3) or F(2x2, 3x3).

    Its weights lie in panels like the direct method's, of points if `spec.transformed` and else of taps.

    Tiles of `spec.side` pixels lie on a fixed grid from the image's corner, so a pixel's value does not depend on the
    bands. They are taken a block at a time: transformed, multiplied by each panel at each point, and transformed back.

    For a small cache, `spec.block` says how many tiles a block has, and the rest is as in chain.pxd.
    Where few channels are made from many, a block would overflow a small cache. With `spec.slice`, so many input
    channels are transformed at a time, and each slice resumes the accumulators of all the panels.

    Channels that were upsampled are zero at many points, and those products are left out. `spec.edges` holds four
    channel numbers: outside the middle two, pixels repeat twice along each axis, and outside all, four times.
    """

    cdef const Transform* transform
    cdef bint transformed
    cdef Py_ssize_t side, span, points  # the pixels and the points along each axis of a tile, and all its points
    cdef Py_ssize_t width, slice, l2_bytes, block, unit, pitch, output_pitch
    cdef Py_ssize_t input_plane, output_plane, weight_plane  # the scratch holds these in turn
    cdef Py_ssize_t[6] edges

    def __init__(self, Isa isa, spec, epilogue):
        cdef int axis
        self.side, self.transformed = spec.side, spec.transformed
        self.span, self.points = self.side + 2, (self.side + 2) * (self.side + 2)
        self.transform = find_transform(isa, self.side, self.y.element == FLOAT16)
        self.guard = &self.transform.guard
        self.inputs.extent = [self.span, self.span]
        for axis in range(2):
            self.reach[2 * axis] = Reach(1, -self.pads[axis], 2 - self.pads[axis], 1, self.side)
        self.width = self.column_unit = self.direct_width
        self.slice, self.block = spec.slice, spec.block
        self.edges = (0, *spec.edges, 0)
        self.l2_bytes = isa.l2_bytes
        self.name = "winograd"
        self.least_pixels = self.side * self.side * (48 if self.is_heavy() else 16)
        if self.block:
            self.least_pixels = self.block_pixels = self.side * self.side * self.block
            self.block_bytes, self.block_cost = spec.block_bytes, spec.block_cost

    cdef inline bint is_heavy(self) noexcept:
        """Whether each block pays for the weights again, to fetch or to transform them. Blocks are then long."""
        return self.weight_bytes > self.l2_bytes // 2 or not self.transformed

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef Py_ssize_t size = self.gemm.itemsize
        WinogradStage.bind(self, owner, most_rows)
        self.edges[5] = self.x.channels
        self.pitch = round_up(self.slice or self.x.channels, self.gemm.lanes)
        self.pitch += LINE // size if self.pitch * size % 1024 == 0 else 0
        self.output_pitch = round_up(round_up(self.y.channels if self.slice else 1, self.width), self.gemm.lanes)
        # A block is a whole number of the GEMM microkernel's rows.
        self.unit = self.gemm.mr[ceil_div(self.width * self.fold, self.gemm.lanes) - 1]
        if not self.block:
            self.unit = round_up(8, self.unit)
            self.block = self.l2_bytes // 8 // (self.points * size * (self.pitch + self.width)) // self.unit * self.unit
            self.block = round_up(60 if self.is_heavy() else min(max(self.block, 16), 48), self.unit)
        self.block = min(self.block, MOST_BLOCK)
        self.block = min(self.block, ceil_div(most_rows, self.side) * ceil_div(self.y.size[2], self.side))
        self.input_plane = odd_lines(self.block * self.pitch, size)
        self.output_plane = odd_lines(self.block * self.output_pitch, size)
        self.weight_plane = 0 if self.transformed else odd_lines(self.x.channels * self.width, size)
        self.scratch_bytes = size * self.points * (self.input_plane + self.output_plane)
        self.scratch_bytes += size * self.span * self.weight_plane
        return 0

    cdef inline Py_ssize_t across(self, const Band* band) noexcept nogil:
        return ceil_div(band.right - band.left, self.side)

    cdef inline Patch tile(self, const Band* band, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t across = self.across(band), down = index // across
        cdef Py_ssize_t row = band.start + down * self.side, pixel = band.left + (index - down * across) * self.side
        return Patch(row, pixel, min(self.side, band.stop - row), min(self.side, band.right - pixel), 1)

    cdef void run_tiles(self, const Band* band) noexcept nogil:
        cdef Py_ssize_t count = ceil_div(band.stop - band.start, self.side) * self.across(band)
        cdef Py_ssize_t block = min(self.block, round_up(ceil_div(count, ceil_div(count, self.block)), self.unit))
        cdef Py_ssize_t first = 0, tile
        cdef Patch[MOST_BLOCK] tiles
        while first < count:
            block = min(block, count - first)
            for tile in range(block):
                tiles[tile] = self.tile(band, first + tile)
            self.run_block(band, tiles, block)
            first += block

    cdef void run_block(self, const Band* band, const Patch* tiles, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t tile, column, start, stop = 0
        cdef bint[MOST_BLOCK] is_level
        while stop < self.x.channels:
            start, stop = stop, min(stop + (self.slice or self.x.channels), self.x.channels)
            for tile in range(count):
                if start == 0:
                    is_level[tile] = self.is_level(band, tiles[tile])
                self.transform_input(band, &tiles[tile], tile, start, stop)
            column = band.first
            while column < band.last:
                self.multiply(band, column, count, start, stop)
                if stop == self.x.channels:
                    self.transform_output(band, column, tiles, count)
                column += self.width
        for tile in range(count):
            if not is_level[tile]:
                self.convolve_directly(band, tiles[tile])

    cdef inline float* accumulators(self, const Band* band, Py_ssize_t column, Py_ssize_t offset) noexcept nogil:
        offset += self.points * self.input_plane + (column if self.slice else 0)
        return element(band.scratch, offset, self.y.itemsize)

    cdef inline void transform_input(
        self, const Band* band, const Patch* tile, Py_ssize_t index, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """Transform channels `start` to `stop` of a tile, which has this index in its block."""
        cdef const float* corner = self.first_window(band, tile)
        cdef Py_ssize_t channel, end
        cdef int part
        for part in range(5):
            channel, end = max(self.edges[part], start), min(self.edges[part + 1], stop)
            if channel < end:
                self.transform.input(
                    element(band.scratch, index * self.pitch + channel - start, self.x.itemsize),
                    self.input_plane,
                    skip(corner, channel, self.x.itemsize),
                    self.x.pitch[0],
                    self.x.pitch[2],
                    end - channel,
                    1 << max(2 - part, part - 2),
                )

    cdef void multiply(
        self, const Band* band, Py_ssize_t column, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t size = self.x.itemsize, slab = self.x.channels * self.width, point = 0, first
        cdef Py_ssize_t slabs = self.points if self.transformed else TAPS
        cdef const float* panel = element(band.operands[WEIGHTS], column * self.x.channels * slabs, size)
        cdef float* made = skip(<float*>band.scratch.data, self.points * (self.input_plane + self.output_plane), size)
        cdef int row, across, level
        cdef GemmCall call
        memset(&call, 0, sizeof(call))
        call.rows, call.resume = count, start > 0
        call.columns = round_up(min(self.width, band.last - column), self.gemm.lanes)
        call.a_stride, call.b_stride, call.c_stride, call.fold = self.pitch, self.width, self.output_pitch, self.fold
        call.ahead_bytes = (stop - start) * self.width * size * slabs // self.points
        for row in range(self.span):
            if not self.transformed:
                self.transform.weights(made, self.weight_plane, panel, slab, row)
            for across in range(self.span):
                level = min(most_repeat(row, self.side), most_repeat(across, self.side)) // 2
                first = min(max(self.edges[2 - level], start), stop)
                call.depth = max(0, min(self.edges[3 + level], stop) - first)
                call.a = element(band.scratch, point * self.input_plane + first - start, size)
                call.c = self.accumulators(band, column, point * self.output_plane)
                if self.transformed:
                    call.b = skip(panel, point * slab + first * self.width, size)
                    call.ahead = skip(call.b, slab, size)
                else:
                    call.b = skip(made, across * self.weight_plane + first * self.width, size)
                    call.ahead = <char*>skip(panel, TAPS * slab, size) + point * call.ahead_bytes
                if call.depth or not call.resume:
                    self.gemm.panel(&call)
                point += 1

    cdef void transform_output(
        self, const Band* band, Py_ssize_t column, const Patch* tiles, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t tile
        for tile in range(count):
            self.transform.output(
                self.first_output(band, &tiles[tile], column),
                self.y.pitch[0],
                self.y.pitch[2],
                tiles[tile].rows,
                tiles[tile].pixels,
                self.accumulators(band, column, tile * self.output_pitch),
                self.output_plane,
                min(self.width, band.last - column),
                element(band.operands[BIAS], column, self.y.itemsize),
                &self.epilogue,
            )
