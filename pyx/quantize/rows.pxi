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
    bint mixed  # the last row had both signs: a hint for the microkernel


cdef inline int fault_of(float low, float high) noexcept nogil:
    return TOO_LARGE if isfinite(low) and isfinite(high) else NOT_FINITE


cdef class RowKernel(Kernel):
    """This is the base class of the kernels that quantize or dequantize a table row by row.

    Operands: the result, dense; the source, whose rows lie `stride` elements apart.
    """

    cdef const RowwiseMicrokernels* microkernels
    cdef Py_ssize_t rows, columns, stride, task_rows
    cdef int bits

    def __init__(self, Isa isa, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride, int bits):
        self.microkernels = <const RowwiseMicrokernels*>isa.microkernels("rowwise")
        self.rows, self.columns, self.stride, self.bits = rows, columns, stride, bits
        self.task_rows = max(1, TASK_ELEMENTS // max(16, columns))
        self.tasks = ceil_div(rows, self.task_rows)
        self.cost = rows * (costs.ROW + costs.SCAN * columns)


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
        cdef Py_ssize_t row, stop = min(self.rows, (index + 1) * self.task_rows)
        cdef Group group
        group.first, group.ahead, group.mixed = index * self.task_rows, self.ahead, True
        while group.first < stop:
            group.count = min(self.group_rows, stop - group.first)
            self.read(call, &group)
            row = self.pack(call, &group)
            if row < group.count:
                return FAULTS * (group.first + row) + fault_of(group.low[row], group.high[row])
            group.first += group.count
        return 0

    @cython.final
    cdef inline void read(self, const Call* call, Group* group) noexcept nogil:
        """Point a group at its rows as floats, and find their bounds."""
        cdef const float[:, ::1] x = float_rows(call.operands[1], self.rows, self.columns, self.stride)
        cdef Py_ssize_t row
        if not self.columns:
            group.x, group.stride = NULL, 0
            for row in range(group.count):
                group.low[row] = group.high[row] = 0
            return
        if self.half:
            self.widen(call, group)
        else:
            group.x, group.stride = &x[group.first, 0], self.stride
        group.mixed = self.microkernels.bounds(
            group.low, group.high, group.x, group.stride, group.count, self.columns, group.mixed
        )

    @cython.final
    cdef inline void widen(self, const Call* call, Group* group) noexcept nogil:
        cdef const uint16_t[:, ::1] x = half_rows(call.operands[1], self.rows, self.columns, self.stride)
        cdef float[:, ::1] widened = float_rows(call.scratch, group.count, self.columns, self.columns)
        cdef Py_ssize_t row
        for row in range(group.count):
            self.microkernels.widen(&widened[row, 0], &x[group.first + row, 0], self.columns)
        group.x, group.stride = &widened[0, 0], self.columns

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
