# A deconvolution whose kernel is twice its stride, by Winograd's method. Each of its phases is a convolution with two
# taps along each axis. F(4, 2) makes 5 products for 4 pixels of a signal instead of 8, and F(4x4, 2x2) makes 25 for 16
# pixels of a picture instead of 64.

cdef extern from "winograd_phase.h" nogil:
    struct PhaseTransform "phase_transform":
        void (*input)(
            float* v, Py_ssize_t plane, const float* x, const ptrdiff_t* stride, Py_ssize_t channels
        ) noexcept nogil
        void (*output)(
            float* y, const ptrdiff_t* stride, const ptrdiff_t* outputs, const float* m, Py_ssize_t plane,
            Py_ssize_t channels, const float* bias, const Epilogue* epilogue,
        ) noexcept nogil
        void (*weights)(
            float* u, Py_ssize_t plane, const float* taps, Py_ssize_t apart, Py_ssize_t count, int line
        ) noexcept nogil
        Guard guard
    struct PhaseMicrokernels "winograd_phase_microkernels":
        PhaseTransform signal, picture

cdef enum:
    PHASE_SIDE = 4  # pixels of a tile along an axis
    PHASE_SPAN = 5  # and its points

cpdef enum:
    LEAST_PHASE_LENGTH = 96  # of a signal that pays for transforming the weights


@cython.final
cdef class WinogradPhases(GemmConv):
    """A deconvolution whose phases each run by Winograd's F(4x4, 2x2) or F(4, 2).

    It has the operands of the direct method, and transforms the weights as it multiplies them.

    Tiles lie on a fixed grid from the image's corner, so a pixel's value does not depend on the bands. The direct
    method takes over where simd/winograd_guard.h says, and for a short signal. That is settled here and not by the
    planner, so that one symbolic plan serves every length.
    """

    cdef const PhaseTransform* transform  # or NULL for the direct method
    cdef Py_ssize_t lines, points  # of a tile in the transformed domain
    cdef Py_ssize_t block, unit, pitch
    cdef Py_ssize_t input_plane, output_plane, weight_plane  # the scratch holds these in turn

    def __init__(self, Isa isa, spec, epilogue):
        GemmConv.__init__(self, isa, spec, epilogue)
        cdef const PhaseMicrokernels* table = <const PhaseMicrokernels*>isa.microkernels("winograd_phase")
        cdef bint is_signal = self.kernel[2] == 1
        if is_signal and spec.phase_length < LEAST_PHASE_LENGTH:
            return
        self.transform = &table.signal if is_signal else &table.picture
        self.lines = 1 if is_signal else PHASE_SPAN
        self.points = self.lines * PHASE_SPAN
        self.reach[0].granule = PHASE_SIDE * self.strides[0]
        self.reach[2].granule = 1 if is_signal else PHASE_SIDE * self.strides[2]
        self.block = MOST_BLOCK if is_signal else MOST_BLOCK // 3
        self.least_pixels = self.phase_count * self.block // 2 * PHASE_SIDE * (1 if is_signal else PHASE_SIDE)
        self.block_pixels = 2 * self.least_pixels
        self.reads_vectors = True
        self.name = "winograd deconvolution"

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        GemmConv.bind(self, owner, most_rows)
        if not self.transform:
            return 0
        self.unit = self.microkernels.mr[ceil_div(self.width, self.microkernels.lanes) - 1]
        self.block = min(
            self.block, ceil_div(most_rows, self.reach[0].granule) * ceil_div(self.y.size[2], self.reach[2].granule)
        )
        self.pitch = round_up(self.x.channels, self.microkernels.lanes)
        self.pitch += LINE_FLOATS if self.pitch % 128 == 0 else 0
        self.input_plane = odd_lines(self.block * self.pitch, 4)
        self.output_plane = odd_lines(self.block * self.width, 4)
        self.weight_plane = odd_lines(self.x.channels * self.width, 4)
        self.scratch_bytes = 4 * (self.points * (self.input_plane + self.output_plane) + PHASE_SPAN * self.weight_plane)
        self.scratch_bytes += MOST_BLOCK * sizeof(bint)  # It ends with the guard's verdict on each tile.
        return 0

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t weights = self.tap_count * self.x.channels * round_up(self.y.channels, self.width)
        if not self.transform or not self.transform.guard.is_trained(element(band.operands[WEIGHTS], 0, 4), weights):
            GemmConv.sweep(self, band, sweep)
            return
        cdef Py_ssize_t count = ceil_div(sweep.lines, PHASE_SIDE) * ceil_div(sweep.pixels, PHASE_SIDE)
        cdef Py_ssize_t block = min(self.block, round_up(ceil_div(count, ceil_div(count, self.block)), self.unit))
        cdef Py_ssize_t first = 0, index, column
        cdef Sweep[MOST_BLOCK] tiles
        cdef bint* is_level = <bint*>element(band.scratch, self.scratch_bytes - MOST_BLOCK * sizeof(bint), 1)
        cdef bint is_transformed = block >= count and sweep.phase > self.phases and reads_alike(sweep.phase - 1)
        while first < count:
            block = min(block, count - first)
            for index in range(block):
                tiles[index] = tile_of(sweep, first + index)
                if not is_transformed:
                    is_level[index] = self.transform_input(band, &tiles[index], index)
            column = band.first
            while column < band.last:
                self.multiply_points(band, sweep.phase, column, block)
                for index in range(block):
                    self.transform_output(band, &tiles[index], index, column)
                column += self.width
            for index in range(block):
                if not is_level[index]:
                    GemmConv.sweep(self, band, &tiles[index])
            first += block

    cdef bint transform_input(self, const Band* band, const Sweep* tile, Py_ssize_t index) noexcept nogil:
        """Transform a tile, which has this index in its block, and return whether it is level."""
        cdef float[::1] x = floats(band.x.memory), scratch = floats(band.scratch)
        cdef ptrdiff_t[2] stride = [tile.x_stride, tile.x_line_stride]
        cdef const float* corner = &x[tile.x + self.taps[tile.phase.first_tap + tile.phase.tap_count - 1]]
        cdef Inputs inputs
        inputs.stride, inputs.extent = [stride[0], stride[1]], [PHASE_SPAN, self.lines]
        inputs.window, inputs.outputs = [2, tile.phase.tap_count // 2], [tile.pixels, tile.lines]
        inputs.channels = self.x.channels
        self.transform.input(&scratch[index * self.pitch], self.input_plane, corner, stride, self.x.channels)
        return self.transform.guard.is_level(corner, &inputs)

    cdef void multiply_points(
        self, const Band* band, const Phase* phase, Py_ssize_t column, Py_ssize_t count
    ) noexcept nogil:
        """Multiply a block of `count` tiles by the panel that starts at `column`."""
        cdef float[::1] weights = floats(band.operands[WEIGHTS]), scratch = floats(band.scratch)
        cdef Py_ssize_t slab = self.x.channels * self.width, point
        cdef const float* taps = &weights[column * self.x.channels * self.tap_count + phase.first_tap * slab]
        cdef float* made = &scratch[self.points * (self.input_plane + self.output_plane)]
        cdef GemmCall call
        memset(&call, 0, sizeof(call))
        call.rows, call.depth = count, self.x.channels
        call.columns = round_up(min(self.width, band.last - column), self.microkernels.lanes)
        call.a_stride, call.b_stride, call.c_stride = self.pitch, self.width, self.width
        call.ahead_bytes = 4 * slab * phase.tap_count // self.points
        for point in range(self.points):
            if point % PHASE_SPAN == 0:
                self.transform.weights(made, self.weight_plane, taps, slab, slab, point // PHASE_SPAN)
            call.a = &scratch[point * self.input_plane]
            call.b = made + point % PHASE_SPAN * self.weight_plane
            call.c = &scratch[self.points * self.input_plane + point * self.output_plane]
            call.ahead = <const char*>(taps + self.tap_count * slab) + point * call.ahead_bytes
            self.microkernels.panel(&call)

    cdef void transform_output(
        self, const Band* band, const Sweep* tile, Py_ssize_t index, Py_ssize_t column
    ) noexcept nogil:
        cdef float[::1] y = floats(band.y.memory), scratch = floats(band.scratch)
        cdef ptrdiff_t[2] stride = [tile.y_stride, tile.y_line_stride]
        cdef ptrdiff_t[2] outputs = [tile.pixels, tile.lines]
        self.transform.output(
            &y[tile.y + column],
            stride,
            outputs,
            &scratch[self.points * self.input_plane + index * self.width],
            self.output_plane,
            min(self.width, band.last - column),
            element(band.operands[BIAS], column, 4),
            &self.epilogue,
        )


cdef inline bint reads_alike(const Phase* phase) noexcept nogil:
    """Whether the next phase has the same windows as this one. It then finds them transformed in the scratch."""
    cdef int axis
    for axis in range(3):
        if phase.axes[axis].origin != phase[1].axes[axis].origin or phase.axes[axis].count != phase[1].axes[axis].count:
            return False
    return True


cdef inline Sweep tile_of(const Sweep* whole, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t across = ceil_div(whole.pixels, PHASE_SIDE)
    cdef Py_ssize_t line = index // across * PHASE_SIDE, pixel = index % across * PHASE_SIDE
    cdef Sweep tile = whole[0]
    tile.x += line * whole.x_line_stride + pixel * whole.x_stride
    tile.y += line * whole.y_line_stride + pixel * whole.y_stride
    tile.lines, tile.pixels = min(PHASE_SIDE, whole.lines - line), min(PHASE_SIDE, whole.pixels - pixel)
    return tile
