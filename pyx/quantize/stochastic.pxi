# Stochastic row-wise 1, 2, 4 and 8 bits: a row's header, then its quantized values in planes.

cdef packed struct Header:
    uint8_t bits, padding
    float low, high


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """SplitMix64's finalizer."""
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL
    return x ^ x >> 31


cdef inline double step_of(float low, float high, int bits) noexcept nogil:
    cdef float gap = (high - low) / <float>((1 << bits) - 1)
    return <double>gap + 1e-8


@cython.final
cdef class QuantizeStochastic(RowQuantizer):
    """The third operand is the seed's 8 bytes, or None to round to nearest."""

    cdef const StochasticMicrokernels* planes

    def __init__(self, Isa isa, *geometry):
        RowQuantizer.__init__(self, isa, *geometry)
        self.planes = <const StochasticMicrokernels*>isa.microkernels("stochastic")
        self.cost *= 2

    cdef Py_ssize_t pack(self, const Call* call, Group* group) noexcept nogil:
        cdef Py_ssize_t row, size = ceil_div(self.columns, 8 // self.bits), width = sizeof(Header) + size
        cdef uint8_t[:, ::1] packed = uint8_rows(call.operands[0], self.rows, width, width)
        cdef Header header = Header(self.bits, size * (8 // self.bits) - self.columns, 0, 0)
        cdef bint random = call.operands[2].data != NULL
        cdef uint64_t key, seed = 0
        if random:
            memcpy(&seed, call.operands[2].data, 8)
        seed = scramble(seed)
        for row in range(group.count):
            header.low, header.high = group.low[row], group.high[row]
            if not isfinite(header.high - header.low):
                return row
            memcpy(&packed[group.first + row, 0], &header, sizeof(Header))
            key = scramble(seed + <uint64_t>(group.first + row + 1) * 0x9e3779b97f4a7c15ULL)
            if size:
                self.planes.encode(
                    &packed[group.first + row, sizeof(Header)], size, group.x + row * group.stride, self.columns,
                    self.bits, header.low, <float>(1 / step_of(header.low, header.high, self.bits)),
                    &key if random else NULL, group.ahead,
                )
        return group.count


@cython.final
cdef class DequantizeStochastic(RowKernel):
    cdef const StochasticMicrokernels* planes

    def __init__(self, Isa isa, *geometry):
        RowKernel.__init__(self, isa, *geometry)
        self.planes = <const StochasticMicrokernels*>isa.microkernels("stochastic")

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t row, size = ceil_div(self.columns, 8 // self.bits), width = sizeof(Header) + size
        cdef float[:, ::1] y = float_rows(call.operands[0], self.rows, self.columns, self.columns)
        cdef const uint8_t[:, ::1] packed = uint8_rows(call.operands[1], self.rows, width, self.stride)
        cdef Py_ssize_t padding = size * (8 // self.bits) - self.columns
        cdef Header header
        for row in range(index * self.task_rows, min(self.rows, (index + 1) * self.task_rows)):
            memcpy(&header, &packed[row, 0], sizeof(Header))
            if header.bits != self.bits or header.padding != padding:
                return 1 + 2 * row
            if not (header.low <= header.high and isfinite(header.high - header.low)):
                return 2 + 2 * row
            if size:
                self.planes.decode(
                    &y[row, 0], &packed[row, sizeof(Header)], size, self.columns, self.bits,
                    <float>step_of(header.low, header.high, self.bits), header.low,
                )
        return 0

    def error(self, Py_ssize_t code):
        cause = "bits or padding differ from row 0's" if code % 2 else "minimum and maximum are not a finite range"
        return InputError(f"row {(code - 1) // 2} of packed is damaged: its {cause}")
