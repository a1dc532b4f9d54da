# What the formats that treat each row on its own have in common.

cdef enum:
    GROUP_ELEMENTS = 2048

# Why a row cannot be packed. A failure's code is FAULTS * row + fault.
cdef enum:
    NOT_FINITE = 1
    TOO_LARGE = 2
    FAULTS = 2

cdef struct Group:
    Py_ssize_t first, count, stride, ahead
    const float* x
    float[GROUP_ROWS] low, high


cdef class RowKernel(Kernel):
    """Operands: the result, dense; the source, whose rows lie `stride` elements apart."""

    cdef const RowwiseTiles* tiles
    cdef Py_ssize_t rows, columns, stride, task_rows
    cdef int bits

    def __init__(self, Isa isa, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride, int bits):
        self.tiles = <const RowwiseTiles*>isa.tiles("rowwise")
        self.rows, self.columns, self.stride, self.bits = rows, columns, stride, bits
        self.task_rows = max(1, TASK_ELEMENTS // max(16, columns))
        self.tasks = ceil_div(rows, self.task_rows)
        self.cost = rows * (5 + 0.1 * columns)
        self.exact = True


cdef class RowQuantizer(RowKernel):
    """Finds the bounds of a group of rows, and packs them while they are in the first cache.

    Each step runs over the whole group, so that the divisions and reductions of short rows overlap.
    """

    cdef Py_ssize_t group_rows, ahead
    cdef bint half

    def __init__(self, Isa isa, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride, int bits, bint half):
        RowKernel.__init__(self, isa, rows, columns, stride, bits)
        self.half = half
        self.group_rows = max(1, min(GROUP_ROWS, GROUP_ELEMENTS // max(1, columns)))
        if not half and 4.0 * rows * columns > 2 * isa.l2_bytes:
            self.ahead = <size_t>4 * stride * self.group_rows * (2 if columns < 8192 else 1)
        self.scratch_bytes = <object>(self.group_rows * columns) * 4 * half

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef const uint8_t[::1] source = octets(call.operands[1])
        cdef float[::1] widened = floats(call.scratch)
        cdef Py_ssize_t row, failure, stop = min(self.rows, (index + 1) * self.task_rows)
        cdef Group group
        cdef bint mixed = True
        group.first, group.x = index * self.task_rows, NULL
        group.stride = self.columns if self.half else self.stride
        group.ahead = self.ahead
        while group.first < stop:
            group.count = min(self.group_rows, stop - group.first)
            if not self.columns:
                for row in range(group.count):
                    group.low[row] = group.high[row] = 0
            else:
                if self.half:
                    group.x = &widened[0]
                    for row in range(group.count):
                        self.tiles.widen(
                            &widened[row * self.columns],
                            <const uint16_t*>&source[2 * (group.first + row) * self.stride],
                            self.columns,
                        )
                else:
                    group.x = <const float*>&source[4 * group.first * self.stride]
                mixed = self.tiles.bounds(
                    group.low, group.high, group.x, group.stride, group.count, self.columns, mixed
                )
            row = self.pack(call, &group)
            if row < group.count:
                failure = TOO_LARGE if isfinite(group.low[row]) and isfinite(group.high[row]) else NOT_FINITE
                return FAULTS * (group.first + row) + failure
            group.first += group.count
        return 0

    cdef Py_ssize_t pack(self, const Call* call, Group* group) noexcept nogil:
        """Write a group's rows, and return their number; or return the first one that the format cannot hold."""
        return 0

    def error(self, Py_ssize_t code):
        row = (code - 1) // FAULTS
        if code % FAULTS == NOT_FINITE:
            return InputError(f"row {row} of x holds NaN or an infinity")
        return InputError(f"row {row} of x has values too large for {self.limit()}")

    def limit(self):
        return "a float32 to hold their range"
