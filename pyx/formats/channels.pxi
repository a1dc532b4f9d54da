# Per-channel quantization of a dense tensor, seen as outer x channels x inner.

cdef enum:
    BLOCK_COLUMNS = 1024
    LONG_RUN = 32


cdef class ChannelKernel(Kernel):
    """A task takes a block of channels through all of the outer axis.

    Where a channel's runs are long, it takes them one channel at a time. Otherwise the block is a strip of columns,
    each with a copy of its channel's scale and zero point.
    """

    cdef const ChannelsTiles* tiles
    cdef Py_ssize_t outer, channels, inner, stride, block
    cdef bint strips

    def __init__(self, Isa isa, Py_ssize_t outer, Py_ssize_t channels, Py_ssize_t inner, Py_ssize_t threads):
        self.tiles = <const ChannelsTiles*>isa.tiles("channels")
        self.outer, self.channels, self.inner, self.stride = outer, channels, inner, channels * inner
        self.strips = inner < LONG_RUN or (outer > 1 and inner <= BLOCK_COLUMNS // 4)
        if self.strips:
            # Wide strips read memory best, but each thread needs one.
            self.block = min(BLOCK_COLUMNS // inner, max(ceil_div(64, inner), ceil_div(channels, threads)))
        else:
            self.block = max(1, TASK_ELEMENTS // (outer * inner))
        self.tasks = ceil_div(channels, self.block)
        self.cost = 0.25 * outer * self.stride
        self.exact = True


@cython.final
cdef class QuantizePerChannel(ChannelKernel):
    """Operands: codes, scale, zero point, weights. Scales map onto least..most; codes are clipped to floor..ceiling."""

    cdef const RowwiseTiles* rows
    cdef int least, most, floor, ceiling
    cdef bint symmetric

    def __init__(self, Isa isa, outer, channels, inner, threads, tuple mapped, tuple clipped, bint symmetric):
        ChannelKernel.__init__(self, isa, outer, channels, inner, threads)
        self.rows = <const RowwiseTiles*>isa.tiles("rowwise")
        self.least, self.most = mapped
        self.floor, self.ceiling = clipped
        self.symmetric = symmetric

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t channel, first = index * self.block, stop = min(self.channels, first + self.block)
        if self.strips:
            return self.quantize_strip(call, first, stop)
        for channel in range(first, stop):
            if not self.quantize_runs(call, channel):
                return 1 + channel
        return 0

    cdef bint quantize_runs(self, const Call* call, Py_ssize_t channel) noexcept nogil:
        cdef uint8_t[::1] codes = octets(call.operands[0])
        cdef const float[::1] w = floats(call.operands[3])
        cdef Py_ssize_t row, start = channel * self.inner
        cdef float run_low, run_high, scale, zero, low = 0, high = 0
        cdef bint mixed = True
        for row in range(self.outer):
            mixed = self.rows.bounds(&run_low, &run_high, &w[row * self.stride + start], 0, 1, self.inner, mixed)
            if not (isfinite(run_low) and isfinite(run_high)):
                return False
            low, high = min(low, run_low), max(high, run_high)
        self.choose(call, channel, low, high, &scale, &zero)
        self.tiles.encode(
            &codes[start], &w[start], self.stride, self.outer, self.inner, &scale, &zero, False,
            self.floor, self.ceiling, 4 * max(self.inner, 2048),
        )
        return True

    cdef Py_ssize_t quantize_strip(self, const Call* call, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef uint8_t[::1] codes = octets(call.operands[0])
        cdef const float[::1] w = floats(call.operands[3])
        cdef Py_ssize_t channel, column, start = first * self.inner, width = (stop - first) * self.inner
        cdef size_t ahead = <size_t>4 * self.stride * max(4, 2048 // width)
        cdef float[BLOCK_COLUMNS] lows, highs, scales, zeros
        cdef float low, high, scale, zero
        for column in range(width):
            lows[column], highs[column] = -0.0, 0
        self.tiles.bounds(lows, highs, &w[start], self.stride, self.outer, width, ahead)
        for channel in range(stop - first):
            low = high = 0
            for column in range(channel * self.inner, (channel + 1) * self.inner):
                if not (isfinite(lows[column]) and isfinite(highs[column])):
                    return 1 + first + channel
                low, high = min(low, lows[column]), max(high, highs[column])
            self.choose(call, first + channel, low, high, &scale, &zero)
            for column in range(channel * self.inner, (channel + 1) * self.inner):
                scales[column], zeros[column] = scale, zero
        self.tiles.encode(
            &codes[start], &w[start], self.stride, self.outer, width, scales, zeros, True,
            self.floor, self.ceiling, ahead,
        )
        return 0

    cdef void choose(
        self, const Call* call, Py_ssize_t channel, double low, double high, float* scale, float* zero
    ) noexcept nogil:
        """Work out the scale and zero point of a channel whose bounds include 0, and store them."""
        if self.symmetric:
            high = max(high, -low)
            low = -high
        cdef double step = (high - low) / (self.most - self.least)
        if step < 2.0**-126:
            scale[0], zero[0] = 1, 0
        else:
            scale[0] = step
            zero[0] = rint(0.5 * (self.least + self.most) if self.symmetric else self.least - low / step)
        floats(call.operands[1])[channel] = scale[0]
        octets(call.operands[2])[channel] = <int>zero[0]

    def error(self, code):
        return InputError(f"channel {code - 1} of w holds NaN or an infinity")


@cython.final
cdef class DequantizePerChannel(ChannelKernel):
    """Operands: the result, codes, scale, zero point."""

    cdef int flip

    def __init__(self, Isa isa, outer, channels, inner, threads, bint is_signed):
        ChannelKernel.__init__(self, isa, outer, channels, inner, threads)
        self.flip = 128 if is_signed else 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0])
        cdef const uint8_t[::1] codes = octets(call.operands[1]), zero = octets(call.operands[3])
        cdef const float[::1] scale = floats(call.operands[2])
        cdef Py_ssize_t channel, column, start, first = index * self.block, width = 0
        cdef float[BLOCK_COLUMNS] scales, zeros
        for channel in range(first, min(self.channels, first + self.block)):
            if not isfinite(scale[channel]):
                return 1 + channel
            for column in range(width, width + (self.inner if self.strips else 1)):
                scales[column], zeros[column] = scale[channel], zero[channel] ^ self.flip
            if self.strips:
                width += self.inner
            else:
                start = channel * self.inner
                self.tiles.decode(
                    &y[start], &codes[start], self.stride, self.outer, self.inner, scales, zeros, False, self.flip
                )
        if self.strips:
            start = first * self.inner
            self.tiles.decode(&y[start], &codes[start], self.stride, self.outer, width, scales, zeros, True, self.flip)
        return 0

    def error(self, code):
        return InputError(f"scale[{code - 1}] is NaN or an infinity")
