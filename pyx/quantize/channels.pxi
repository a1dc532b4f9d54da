# Per-channel quantization of a dense tensor, seen as outer x channels x inner.

cdef enum:
    BLOCK_COLUMNS = 1024
    LONG_RUN = 32
    LEAST_BAND = 128

cdef struct Block:
    Py_ssize_t first, stop  # channels
    Py_ssize_t row, rows  # of the outer axis
    Py_ssize_t width  # elements


cdef class ChannelKernel(Kernel):
    """A task takes a block of channels through a band of the outer axis.

    Where a channel's runs are long, it takes them one channel at a time. Otherwise the block is a strip of columns,
    each with a copy of its channel's scale and zero point.
    """

    cdef const ChannelsMicrokernels* microkernels
    cdef Py_ssize_t outer, channels, inner, stride, block, blocks, band
    cdef readonly Py_ssize_t bands
    cdef bint strips

    def __init__(self, Isa isa, Py_ssize_t outer, Py_ssize_t channels, Py_ssize_t inner, Py_ssize_t threads):
        self.microkernels = <const ChannelsMicrokernels*>isa.microkernels("channels")
        self.outer, self.channels, self.inner, self.stride = outer, channels, inner, channels * inner
        self.strips = inner < LONG_RUN or (outer > 1 and inner <= BLOCK_COLUMNS // 4)
        self.block = BLOCK_COLUMNS // inner if self.strips else max(1, TASK_ELEMENTS // (outer * inner))
        self.blocks = ceil_div(channels, self.block)
        self.block = ceil_div(channels, self.blocks)
        # Bands cost a step of their own for the bounds, so they are for where the threads have too few blocks.
        self.divide(ceil_div(outer, threads) if self.blocks < 4 * threads else outer)
        self.cost = costs.CONVERT * outer * self.stride

    cdef void divide(self, Py_ssize_t band) noexcept:
        self.band = max(LEAST_BAND, band) if self.strips else self.outer
        self.bands = ceil_div(self.outer, self.band)
        self.tasks = self.blocks * self.bands

    cdef Block locate(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t first = index % self.blocks * self.block, row = index // self.blocks * self.band
        cdef Py_ssize_t stop = min(self.channels, first + self.block)
        return Block(first, stop, row, min(self.band, self.outer - row), (stop - first) * self.inner)

    cdef void bound(self, float* lows, float* highs, const float* x, Py_ssize_t rows, Py_ssize_t width) noexcept nogil:
        cdef Py_ssize_t column
        for column in range(width):
            lows[column], highs[column] = -0.0, 0
        self.microkernels.bounds(lows, highs, x, self.stride, rows, width, self.ahead(width))

    cdef size_t ahead(self, Py_ssize_t width) noexcept nogil:
        return <size_t>4 * self.stride * max(4, 2048 // width)


@cython.final
cdef class BandBounds(ChannelKernel):
    """Finds the least and the greatest weight of each column, in each band of rows.

    Operands: two rows for each band, which get its columns' bounds; weights.
    """

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[:, :, ::1] bounds = float_cube(call.operands[0], 2 * self.bands, self.channels, self.inner)
        cdef const float[:, :, ::1] w = float_cube(call.operands[1], self.outer, self.channels, self.inner)
        cdef Block block = self.locate(index)
        cdef Py_ssize_t band = index // self.blocks
        cdef float[BLOCK_COLUMNS] lows, highs  # so that threads do not write to one line over and over
        self.bound(lows, highs, &w[block.row, block.first, 0], block.rows, block.width)
        memcpy(&bounds[2 * band, block.first, 0], lows, 4 * block.width)
        memcpy(&bounds[2 * band + 1, block.first, 0], highs, 4 * block.width)
        return 0


@cython.final
cdef class QuantizePerChannel(ChannelKernel):
    """Quantizes weights with a scale and a zero point for each channel.

    Operands: the quantized values, scale, zero point, weights; and with several bands, the result of BandBounds.

    Scales map onto least..most, and quantized values are clipped to floor..ceiling.
    """

    cdef const RowwiseMicrokernels* rows
    cdef int least, most, floor, ceiling
    cdef bint symmetric

    def __init__(self, Isa isa, outer, channels, inner, threads, tuple mapped, tuple clipped, bint symmetric):
        ChannelKernel.__init__(self, isa, outer, channels, inner, threads)
        self.rows = <const RowwiseMicrokernels*>isa.microkernels("rowwise")
        self.least, self.most = mapped
        self.floor, self.ceiling = clipped
        self.symmetric = symmetric

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Block block = self.locate(index)
        cdef Py_ssize_t channel
        if self.strips:
            return self.quantize_strip(call, block)
        for channel in range(block.first, block.stop):
            if not self.quantize_runs(call, channel):
                return 1 + channel
        return 0

    cdef bint quantize_runs(self, const Call* call, Py_ssize_t channel) noexcept nogil:
        cdef uint8_t[:, :, ::1] values = uint8_cube(call.operands[0], self.outer, self.channels, self.inner)
        cdef const float[:, :, ::1] w = float_cube(call.operands[3], self.outer, self.channels, self.inner)
        cdef Py_ssize_t row
        cdef float run_low, run_high, scale, zero, low = 0, high = 0
        cdef bint mixed = True
        for row in range(self.outer):
            mixed = self.rows.bounds(&run_low, &run_high, &w[row, channel, 0], 0, 1, self.inner, mixed)
            if not (isfinite(run_low) and isfinite(run_high)):
                return False
            low, high = min(low, run_low), max(high, run_high)
        self.choose(low, high, &scale, &zero)
        store(call, channel, scale, zero)
        self.microkernels.encode(
            &values[0, channel, 0], &w[0, channel, 0], self.stride, self.outer, self.inner, &scale, &zero, False,
            self.floor, self.ceiling, 4 * max(self.inner, 2048),
        )
        return True

    cdef Py_ssize_t quantize_strip(self, const Call* call, Block block) noexcept nogil:
        cdef uint8_t[:, :, ::1] values = uint8_cube(call.operands[0], self.outer, self.channels, self.inner)
        cdef const float[:, :, ::1] w = float_cube(call.operands[3], self.outer, self.channels, self.inner)
        cdef const float[:, :, ::1] bounds = float_cube(call.operands[4], 2 * self.bands, self.channels, self.inner)
        cdef Py_ssize_t channel, column
        cdef float[BLOCK_COLUMNS] lows, highs, scales, zeros
        cdef float low, high, scale, zero
        if self.bands > 1:
            self.bound(lows, highs, &bounds[0, block.first, 0], 2 * self.bands, block.width)
        else:
            self.bound(lows, highs, &w[block.row, block.first, 0], block.rows, block.width)
        for channel in range(block.stop - block.first):
            low = high = 0
            for column in range(channel * self.inner, (channel + 1) * self.inner):
                if not (isfinite(lows[column]) and isfinite(highs[column])):
                    return 1 + block.first + channel
                low, high = min(low, lows[column]), max(high, highs[column])
            self.choose(low, high, &scale, &zero)
            if block.row == 0:
                store(call, block.first + channel, scale, zero)
            for column in range(channel * self.inner, (channel + 1) * self.inner):
                scales[column], zeros[column] = scale, zero
        self.microkernels.encode(
            &values[block.row, block.first, 0], &w[block.row, block.first, 0], self.stride, block.rows, block.width,
            scales, zeros, True, self.floor, self.ceiling, self.ahead(block.width),
        )
        return 0

    cdef void choose(self, double low, double high, float* scale, float* zero) noexcept nogil:
        """The scale and zero point of a channel whose bounds include 0."""
        if self.symmetric:
            high = max(high, -low)
            low = -high
        cdef double step = (high - low) / (self.most - self.least)
        if step < 2.0**-126:
            scale[0], zero[0] = 1, 0
        else:
            scale[0] = step
            zero[0] = rint(0.5 * (self.least + self.most) if self.symmetric else self.least - low / step)

    def error(self, code):
        return InputError(f"channel {code - 1} of w holds NaN or an infinity")


cdef inline void store(const Call* call, Py_ssize_t channel, float scale, float zero) noexcept nogil:
    floats(call.operands[1])[channel] = scale
    uint8s(call.operands[2])[channel] = <int>zero


@cython.final
cdef class DequantizePerChannel(ChannelKernel):
    """Dequantizes weights that have a scale and a zero point for each channel.

    Operands: the result, the quantized values, scale, zero point.
    """

    cdef int flip

    def __init__(self, Isa isa, outer, channels, inner, bint is_signed):
        ChannelKernel.__init__(self, isa, outer, channels, inner, 1)
        self.divide(TASK_ELEMENTS // (self.block * self.inner))
        self.flip = 128 if is_signed else 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef const float[::1] scale = floats(call.operands[2])
        cdef const uint8_t[::1] zero = uint8s(call.operands[3])
        cdef Block block = self.locate(index)
        cdef Py_ssize_t channel, column, width = 0
        cdef float[BLOCK_COLUMNS] scales, zeros
        for channel in range(block.first, block.stop):
            if not isfinite(scale[channel]):
                return 1 + channel
            for column in range(width, width + (self.inner if self.strips else 1)):
                scales[column], zeros[column] = scale[channel], zero[channel] ^ self.flip
            if self.strips:
                width += self.inner
            else:
                self.decode(call, Block(channel, channel + 1, block.row, block.rows, self.inner), scales, zeros)
        if self.strips:
            self.decode(call, block, scales, zeros)
        return 0

    cdef inline void decode(self, const Call* call, Block block, float* scales, float* zeros) noexcept nogil:
        cdef float[:, :, ::1] y = float_cube(call.operands[0], self.outer, self.channels, self.inner)
        cdef const uint8_t[:, :, ::1] values = uint8_cube(call.operands[1], self.outer, self.channels, self.inner)
        self.microkernels.decode(
            &y[block.row, block.first, 0], &values[block.row, block.first, 0], self.stride, block.rows, block.width,
            scales, zeros, self.strips, self.flip,
        )

    def error(self, code):
        return InputError(f"scale[{code - 1}] is NaN or an infinity")
