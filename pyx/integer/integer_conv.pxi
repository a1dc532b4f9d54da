@cython.final
cdef class IntegerConv(WindowStage):
    """A convolution or a deconvolution, dense, grouped or depthwise. Operands: a layer's, then x's factors or None.

    It quantizes the rows of x that a band reads, borders and all, into the scratch. `x` then describes those cells, in
    words, so that the window's taps and sweeps lead through them.
    """

    cdef const IntegerTiles* tiles
    cdef const GridTiles* grids
    cdef Image source  # the floats
    cdef Py_ssize_t[3] first, extent  # the pixels that are read along each axis
    cdef Py_ssize_t groups, width, words  # a depthwise convolution is one group
    cdef Py_ssize_t joined  # neighbouring taps that are one piece of x, and go to the tile as one
    cdef bint depthwise, is_signed, holds

    def __init__(self, Isa isa, spec, epilogue):
        self.tiles = tiles_for(isa, spec.paired)
        self.grids = <const GridTiles*>isa.tiles("grid")
        if spec.paired and self.grids.paired != NULL:
            self.grids = self.grids.paired
        self.groups, self.width, self.weight_bytes = spec.groups, spec.width, spec.weight_bytes
        self.depthwise, self.is_signed, self.holds = spec.depthwise, spec.is_signed, spec.holds
        self.name = "int8 depthwise" if self.depthwise else "int8 deconvolution" if self.transposed else "int8 gemm"
        self.operand_count = LAYER_OPERANDS + 1
        self.column_unit = self.width if self.groups == 1 and not self.depthwise else 0
        self.least_pixels = self.phase_count * (192 if self.weight_bytes > isa.l2_bytes // 2 else 32)

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef const Reach* reach
        cdef Py_ssize_t axis, pitch
        self.source = self.x
        self.words = ceil_div(self.x.channels // self.groups, self.tiles.group)
        pitch = self.groups * self.words
        for axis in range(2, -1, -1):
            reach = &self.reach[axis]
            self.first[axis] = floor_div(reach.low, reach.divisor)
            self.extent[axis] = max(0, self.stop_input(axis, self.y.size[axis]) - self.first[axis])
            self.x.pitch[axis] = pitch
            if axis:
                pitch *= self.extent[axis]
        # No larger than the floats, whose size the chain has checked; and a vector more, for the depthwise tile.
        pitch *= max(1, ceil_div((most_rows - 1) * reach.step + reach.high - reach.low, reach.divisor) + 1)
        self.scratch_bytes = 4 * (pitch + self.tiles.lanes)
        WindowStage.bind(self, owner, most_rows)
        self.joined = 1
        if not (self.transposed or self.depthwise) and self.groups == 1 and self.dilations[2] == 1:
            self.joined = self.kernel[2]
            if self.extent[1] == 1 == self.extent[2] and self.dilations[0] == 1:
                self.joined = self.tap_count
            for axis in range(self.tap_count // self.joined):
                self.taps[axis] = self.taps[axis * self.joined]
        return 0

    cdef inline Py_ssize_t stop_input(self, Py_ssize_t axis, Py_ssize_t stop) noexcept nogil:
        return floor_div((stop - 1) * self.reach[axis].step + self.reach[axis].high, self.reach[axis].divisor) + 1

    cdef void run(self, const Band* band) noexcept nogil:
        cdef Py_ssize_t start = floor_div(band.start * self.reach[0].step + self.reach[0].low, self.reach[0].divisor)
        cdef Py_ssize_t corner = start * self.x.pitch[0] + self.first[1] * self.x.pitch[1]
        cdef Band quantized = band[0]
        self.quantize(band, start, self.stop_input(0, band.stop) - start)
        quantized.x = Held(band.scratch, -corner - self.first[2] * self.x.pitch[2])
        WindowStage.run(self, &quantized)

    cdef void quantize(self, const Band* band, Py_ssize_t start, Py_ssize_t rows) noexcept nogil:
        cdef float[::1] x = floats(band.x.memory), factors = floats(band.operands[LAYER_OPERANDS])
        cdef int32_t[::1] cells = ints(band.scratch)
        cdef Grid grid = read_grid(band.operands + A_SCALE, self.is_signed, self.holds)
        cdef const Py_ssize_t* pitch = &self.source.pitch[0]
        cdef Py_ssize_t corner = band.x.origin + start * pitch[0] + self.first[1] * pitch[1] + self.first[2] * pitch[2]
        cdef Py_ssize_t row, depth, group, to, axis = 0 if self.extent[1] == 1 == self.extent[2] else 2
        cdef GridRows line = GridRows(
            NULL, NULL, pitch[axis], self.extent[2] if axis else rows, self.x.channels // self.groups
        )
        for row in range(0 if line.rows <= 0 else rows if axis else 1):
            for depth in range(self.extent[1]):
                for group in range(self.groups):
                    line.x = &x[corner + row * pitch[0] + depth * pitch[1] + group * line.count]
                    if band.operands[LAYER_OPERANDS].data:
                        line.factors = &factors[group * line.count]
                    to = row * self.x.pitch[0] + depth * self.x.pitch[1] + group * self.words
                    self.grids.cells(&grid, &line, &cells[to], self.x.pitch[axis])

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef int32_t[::1] cells = ints(band.x.memory), sums = ints(band.operands[SUMS])
        cdef uint8_t[::1] weights = octets(band.operands[WEIGHTS])
        cdef float[::1] y = floats(band.y.memory)
        cdef Py_ssize_t group, column, columns = self.y.channels // self.groups, padded = round_up(columns, self.width)
        cdef Py_ssize_t first_tap = sweep.phase.first_tap if sweep.phase.tap_count else 0
        cdef Py_ssize_t tap_bytes = 1 if self.depthwise else self.words * self.tiles.group  # of a column
        cdef Py_ssize_t sum_rows = self.tap_count if self.transposed else 1
        cdef IntegerCall call
        start_call(&call, band.operands, self.is_signed)
        call.taps, call.tap_count = self.taps + first_tap, sweep.phase.tap_count // self.joined
        call.depth, call.width, call.epilogue = self.words * self.joined, self.width, self.epilogue
        call.a_stride, call.a_line_stride = sweep.x_stride, sweep.x_line_stride
        call.c_stride, call.c_line_stride = sweep.y_stride, sweep.y_line_stride
        call.line, call.rows = sweep.pixels, sweep.lines * sweep.pixels
        call.ahead_bytes = sweep.phase.tap_count * tap_bytes * self.width
        for group in range(self.groups):
            call.a = &cells[sweep.x + group * self.words]
            column = band.first
            while column < min(band.last, columns):
                call.b = <const int8_t*>&weights[
                    ((group * padded + column) * self.tap_count + first_tap * self.width) * tap_bytes
                ]
                call.c = &y[sweep.y + group * columns + column]
                call.columns = min(self.width, columns - column)
                point_at_column(&call, band.operands, group * columns + column)
                if self.depthwise:
                    self.tiles.depthwise(&call)
                else:
                    call.b_sums = &sums[(group * sum_rows + first_tap) * padded + column]
                    self.tiles.panel(&call)
                column += self.width
