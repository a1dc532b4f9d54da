# The sum, the mean or the maximum of a range of rows whose bounds are read at run time, as in an embedding bag.

cdef enum:
    COLUMNS_AT_ONCE = 8  # in this form the compiler makes vectors of the sums, with no test for overlap


cdef inline Py_ssize_t slice_bound(int64_t index, Py_ssize_t length) noexcept nogil:
    """Count from the start an index that may count from the end, and clamp it, as Slice does."""
    return max(<int64_t>0, min(index + <int64_t>length if index < 0 else index, <int64_t>length))


cdef inline void add_row(float* y, const float* row, float weight, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t block, lane
    cdef float[COLUMNS_AT_ONCE] sums
    for block in range(width // COLUMNS_AT_ONCE):
        for lane in range(COLUMNS_AT_ONCE):
            sums[lane] = y[lane] + weight * row[lane]
        memcpy(y, sums, sizeof(sums))
        y += COLUMNS_AT_ONCE
        row += COLUMNS_AT_ONCE
    for lane in range(width % COLUMNS_AT_ONCE):
        y[lane] += weight * row[lane]


@cython.final
cdef class RangeReduction(Kernel):
    """Operands, all dense: y, `rows` rows of `width` floats, the int64 start and end, int64 indices, and weights.

    The range runs over `length` entries. Each names a row by its index, or is that row if the indices are None, and
    has a weight unless those are None. The mean of an empty range is 0, as in PyTorch and ONNX Runtime.
    """

    cdef Py_ssize_t rows, width, length
    cdef bint takes_maximum, takes_mean

    def __init__(self, Isa isa, str reduction, Py_ssize_t rows, Py_ssize_t width, Py_ssize_t length):
        self.rows, self.width, self.length = rows, width, length
        self.takes_maximum, self.takes_mean = reduction == "ReduceMax", reduction == "ReduceMean"
        # Only the work on one row is certain.
        self.name, self.tasks, self.cost = "range reduction", 1, costs.ROW + costs.SCAN * width

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0])
        cdef const float[::1] table = floats(call.operands[1]), weights = floats(call.operands[5])
        cdef const int64_t[::1] start = longs(call.operands[2]), end = longs(call.operands[3])
        cdef const int64_t[::1] indices = longs(call.operands[4])
        cdef Py_ssize_t first = slice_bound(start[0], self.length), stop = slice_bound(end[0], self.length)
        cdef Py_ssize_t entry, column, width = self.width
        cdef int64_t row
        cdef float weight
        for column in range(width):
            y[column] = -INFINITY if self.takes_maximum else 0
        for entry in range(first, stop):
            row = indices[entry] if call.operands[4].data else entry
            if not -self.rows <= row < self.rows:
                return LARGEST_REPORTED + 1 + max(<int64_t>-LARGEST_REPORTED, min(row, <int64_t>LARGEST_REPORTED))
            if interrupted(call, self.cost):
                return 0
            row = (row + self.rows if row < 0 else row) * width
            weight = weights[entry] if call.operands[5].data else 1
            if self.takes_maximum:
                for column in range(width):
                    y[column] = reduce_update(y[column], weight * table[row + column], SCATTER_MAX)
            else:
                add_row(&y[0], &table[row], weight, width)
        if self.takes_mean and first < stop:
            for column in range(width):
                y[column] /= stop - first
        return 0

    def error(self, code):
        index = code - LARGEST_REPORTED - 1
        named = f"index {index}" if abs(index) < LARGEST_REPORTED else "an index"
        return InputError(f"{named} is out of range for an axis of size {self.rows}")
