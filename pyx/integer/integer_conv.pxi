# The operands that follow those of the weights. Any may be omitted.
cdef enum:
    BIAS = B_OPERANDS
    A_SCALE, A_ZERO, FACTORS, OPERANDS

cdef enum:
    NEAR_BYTES = 24 << 10  # of x and y that stay in the first-level cache while the panels pass
    LEAST_PIXELS = 48  # that pay for setting a panel up


@cython.final
cdef class IntegerConv(WindowStage):
    """A convolution or a deconvolution of an int8 link: dense, grouped or depthwise.

    It gives float32, or int8 by `spec.rounding`. The last operand has a factor for each channel of y, by
    which it is multiplied before it is rounded.

    On an instruction set that packs activations in 16 bits, it first widens the rows that a band reads, borders and
    all, into the scratch. `x` then describes those, so that the window's taps and sweeps lead through them.
    """

    cdef const GemmMicrokernels* microkernels
    cdef Image source  # the int8 link
    cdef Py_ssize_t groups, width, nr  # a depthwise convolution is one group
    cdef Py_ssize_t joined  # neighbouring taps that are one piece of x, and go to the microkernel as one
    cdef Rounding rounding
    cdef int traits
    cdef bint depthwise, is_signed, widens

    def __init__(self, Isa isa, spec, epilogue):
        self.depthwise, self.is_signed, self.traits = spec.depthwise, spec.is_signed, spec.traits
        self.microkernels = microkernels_of(spec.config)
        self.groups, self.width, self.joined = spec.groups, spec.width, spec.joined
        self.nr = spec.config.nr
        if self.y.element == INT8:
            self.rounding.reciprocal, self.rounding.zero, self.rounding.least, self.rounding.most = spec.rounding
        self.name = "int8 depthwise" if self.depthwise else "int8 deconvolution" if self.transposed else "int8 gemm"
        self.operand_count = OPERANDS
        self.widens = self.microkernels.widen != NULL
        self.reads_vectors = self.depthwise or not self.widens and spec.depth % self.microkernels.kr
        self.column_unit = self.width if self.groups == 1 and not self.depthwise else 0
        self.weight_bytes = spec.weight_bytes
        self.least_pixels = self.phase_count * (192 if self.weight_bytes > isa.l2_bytes // 2 else 32)

    cdef float border(self, const Operand* operands) noexcept nogil:
        return -read_quantization(operands + A_SCALE, self.is_signed, False).low - INT8_OFFSET

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef Py_ssize_t tap, depth = self.x.channels // self.groups
        self.source = self.x
        if self.widens:
            self.lay_out_widened(most_rows)
        WindowStage.bind(self, owner, most_rows)
        # Taps of whole words lie alike in the weights, whether they are joined or not.
        if not (self.transposed or self.depthwise or depth % self.microkernels.kr):
            self.joined = self.adjacent_taps(depth)
        for tap in range(self.tap_count // self.joined):
            self.taps[tap] = self.taps[tap * self.joined]
        return 0

    cdef Py_ssize_t adjacent_taps(self, Py_ssize_t depth) noexcept:
        cdef Py_ssize_t tap, count = 1
        while count < self.tap_count and self.taps[count] == count * depth:
            count += 1
        for tap in range(self.tap_count):
            if self.tap_count % count or tap % count and self.taps[tap] != self.taps[tap - 1] + depth:
                return 1
        return count

    cdef void lay_out_widened(self, Py_ssize_t most_rows) noexcept:
        cdef const Reach* reach = &self.reach[0]
        cdef Py_ssize_t axis, extent, pitch = self.x.channels
        for axis in range(2, 0, -1):
            self.x.pitch[axis] = pitch
            extent = stop_input(&self.reach[axis], self.y.size[axis]) - first_input(&self.reach[axis], 0)
            if self.x.in_scratch:
                extent = min(extent, self.source.pitch[axis - 1] // self.source.pitch[axis])
            pitch *= max(0, extent)
        self.x.pitch[0] = pitch
        # At most twice the int8 link, whose size the chain has checked; and the rest of the last word.
        pitch *= max(1, ceil_div((most_rows - 1) * reach.step + reach.high - reach.low, reach.divisor) + 1)
        self.x.itemsize = self.microkernels.a_itemsize
        self.scratch_bytes = pitch * self.x.itemsize + 4

    cdef void run(self, const Band* band) noexcept nogil:
        cdef Band wide = band[0]
        if self.widens:
            wide.x = self.widen(band)
        WindowStage.run(self, &wide)

    cdef Held widen(self, const Band* band) noexcept nogil:
        """Widen what the band reads, in the longest pieces that have no gaps."""
        cdef const Py_ssize_t* source = &self.source.pitch[0]
        cdef const Py_ssize_t* target = &self.x.pitch[0]
        cdef Py_ssize_t[3] first = [band.start, 0, band.left]
        cdef Py_ssize_t[3] count = [band.stop, self.y.size[1], band.right]
        cdef Py_ssize_t axis, row, depth, column, piece = self.x.channels
        for axis in range(2, -1, -1):
            first[axis] = first_input(&self.reach[axis], first[axis])
            count[axis] = stop_input(&self.reach[axis], count[axis]) - first[axis]
            if count[axis] > 1 and source[axis] == piece and target[axis] == piece:
                piece, count[axis] = piece * count[axis], 1
        cdef Held widened = Held(band.scratch, -offset_of(target, first[0], first[1], first[2]))
        for row in range(first[0], first[0] + count[0]):
            for depth in range(first[1], first[1] + count[1]):
                for column in range(first[2], first[2] + count[2]):
                    self.microkernels.widen(
                        address(&widened, &self.x, widened.origin + offset_of(target, row, depth, column)),
                        address(&band.x, &self.source, band.x.origin + offset_of(source, row, depth, column)),
                        piece,
                    )
        return widened

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t first_tap = sweep.phase.first_tap if sweep.phase.tap_count else 0
        cdef Py_ssize_t line_bytes = sweep.x_line_stride * self.x.itemsize + sweep.y_line_stride * self.y.itemsize
        cdef Py_ssize_t group, line = 0, lines = sweep.lines
        cdef GemmCall call
        cdef Quantization quantization = read_quantization(band.operands + A_SCALE, self.is_signed, False)
        memset(&call, 0, sizeof(call))
        call.a_scale, call.a_zero = quantization.scale, <int>-quantization.low
        call.taps, call.tap_count = self.taps + first_tap, sweep.phase.tap_count // self.joined
        call.depth, call.b_stride = self.x.channels // self.groups * self.joined, self.width
        call.b_traits, call.epilogue = self.traits, self.epilogue
        call.rounding = &self.rounding if self.y.element == INT8 else NULL
        call.a_stride, call.a_line_stride = sweep.x_stride, sweep.x_line_stride
        call.c_stride, call.c_line_stride = sweep.y_stride, sweep.y_line_stride
        call.line = sweep.pixels
        if self.weight_bytes < NEAR_BYTES // 2:
            lines = max(NEAR_BYTES // max(1, line_bytes), ceil_div(LEAST_PIXELS, sweep.pixels))
            lines = ceil_div(sweep.lines, ceil_div(sweep.lines, lines))
        while line < sweep.lines:
            call.rows = min(lines, sweep.lines - line) * sweep.pixels
            for group in range(self.groups):
                self.multiply(
                    band, &call, group, first_tap, sweep.x + line * sweep.x_line_stride,
                    sweep.y + line * sweep.y_line_stride
                )
            line += lines

    cdef void multiply(
        self, const Band* band, GemmCall* call, Py_ssize_t group, Py_ssize_t first_tap, Py_ssize_t x, Py_ssize_t y
    ) noexcept nogil:
        """Multiply by one group's panels, for the pixels that start at the offsets `x` and `y`."""
        cdef const Operand* operands = band.operands
        cdef Py_ssize_t columns = self.y.channels // self.groups, padded = round_up(columns, self.width)
        cdef Py_ssize_t tap_bytes = round_up(call.depth, self.microkernels.kr), taps = self.tap_count // self.joined
        cdef Py_ssize_t sum_rows = self.tap_count if self.transposed else 1, column = band.first, at, channel
        cdef Py_ssize_t width = self.nr if self.depthwise else self.width
        call.a = address(&band.x, &self.x, x + group * (self.x.channels // self.groups))
        if self.weight_bytes >= NEAR_BYTES // 2 and not self.depthwise:
            call.ahead_bytes = call.tap_count * tap_bytes * width
        while column < min(band.last, columns):
            if self.depthwise:
                call.a, at = address(&band.x, &self.x, x + column), column * self.microkernels.kr
            else:
                at = ((group * padded + column) * taps + first_tap * width) * tap_bytes
            channel = group * columns + column
            call.b = element(operands[B_VALUES], at, 1)
            call.b_sums = <int32_t*>element(operands[B_SUMS], (group * sum_rows + first_tap) * padded + column, 4)
            call.b_scales = element(operands[B_SCALES], channel, 4)
            call.b_zeros = element(operands[B_ZEROS], channel, 4)
            call.bias, call.c_factors = element(operands[BIAS], channel, 4), element(operands[FACTORS], channel, 4)
            call.c, call.columns = address(&band.y, &self.y, y + channel), min(width, columns - column)
            call.ahead = skip(call.b, call.ahead_bytes, 1) if call.ahead_bytes else NULL
            self.microkernels.panel(call)
            column += width


cdef inline Py_ssize_t offset_of(
    const Py_ssize_t* pitch, Py_ssize_t row, Py_ssize_t depth, Py_ssize_t column
) noexcept nogil:
    return row * pitch[0] + depth * pitch[1] + column * pitch[2]
