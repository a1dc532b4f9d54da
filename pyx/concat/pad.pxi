# Padding in one pass over the result, in all four of ONNX's modes and with borders of any width.
#
# A task fills a block of the result's rows. Which borders are empty is settled here and not by the planner, so one
# symbolic plan serves every size of pad.

cpdef enum:
    PAD_CONSTANT
    PAD_REFLECT
    PAD_EDGE
    PAD_WRAP

cdef enum:
    MOST_PAD_AXES = 64
    LARGEST_PIXEL = 256  # the most bytes of unpadded inner axes that count as one item of a row

cdef struct PadAxis:
    Py_ssize_t size  # in the result
    Py_ssize_t before, kept  # the input's elements start at `before`, and there are `kept` of them
    Py_ssize_t stride  # in the input, in bytes


cdef inline Py_ssize_t source_position(const PadAxis* axis, Py_ssize_t position, int mode) noexcept nogil:
    """Return the position in the input that a position in the result repeats, or -1 for the constant."""
    cdef Py_ssize_t period
    position -= axis.before
    if 0 <= position < axis.kept:
        return position
    if mode == PAD_CONSTANT:
        return -1
    if mode == PAD_EDGE or axis.kept == 1:
        return 0 if position < 0 else axis.kept - 1
    period = axis.kept if mode == PAD_WRAP else 2 * (axis.kept - 1)
    if not -period <= position < period:
        position %= period
    if position < 0:
        position += period
    return position if position < axis.kept else period - position


@cython.final
cdef class Pad(Kernel):
    """Pads a tensor of any element type.

    Operands: the result, which is dense; the input; and the constant, which is one element.

    `axes` are in the order of the result's memory, outermost first. Each is (before, kept, after, the input's stride
    in elements). Unless the mode is constant, none keeps 0 elements.
    """

    cdef PadAxis* outer
    cdef PadAxis row
    cdef int mode
    cdef Py_ssize_t outer_count, rows, itemsize, pixel_bytes, block_rows, block_columns, across

    def __init__(self, Isa isa, Py_ssize_t itemsize, tuple axes, int mode):
        cdef Py_ssize_t before, kept, after, stride, count = 1
        cdef PadAxis* merged = <PadAxis*>self.table(len(axes) + 1, sizeof(PadAxis))
        cdef PadAxis* last = merged
        if len(axes) >= MOST_PAD_AXES:
            raise InputError(f"it pads at most {MOST_PAD_AXES - 1} dimensions")
        last[0] = PadAxis(1, 0, 1, itemsize)
        for before, kept, after, stride in axes:
            stride *= itemsize
            if before + kept + after == kept == 1:
                continue
            if before or after or last.kept != last.size or (last.size > 1 and last.stride != kept * stride):
                last = &merged[count]
                last[0] = PadAxis(before + kept + after, before, kept, stride)
                count += 1
            else:  # Neither this axis nor the last is padded, and they follow on in the input.
                last[0] = PadAxis(last.size * kept, 0, last.size * kept, stride)

        self.pixel_bytes = itemsize
        if count > 1 and last.kept == last.size and last.stride == itemsize and last.size <= LARGEST_PIXEL // itemsize:
            self.pixel_bytes *= last.size
            count -= 1
        self.outer, self.outer_count, self.row = merged, count - 1, merged[count - 1]
        self.name, self.mode, self.itemsize, self.rows = "pad", mode, itemsize, 1
        for count in range(self.outer_count):
            self.rows *= merged[count].size
        self.block_columns = min(self.row.size, TASK_BYTES // self.pixel_bytes)
        self.block_rows = TASK_BYTES // (self.block_columns * self.pixel_bytes)
        self.across = ceil_div(self.row.size, self.block_columns)
        self.tasks = ceil_div(self.rows, self.block_rows) * self.across
        self.cost = self.rows * (costs.ROW + costs.COPY_BYTE * self.row.size * self.pixel_bytes)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] result = uint8s(call.operands[0])
        cdef const uint8_t[::1] value = uint8s(call.operands[2])
        cdef const uint8_t* x = <const uint8_t*>call.operands[1].data  # It may be empty, or have negative strides.
        cdef Py_ssize_t first_row = index // self.across * self.block_rows
        cdef Py_ssize_t first = index % self.across * self.block_columns
        cdef Py_ssize_t stop = min(first + self.block_columns, self.row.size)
        cdef Py_ssize_t row, axis, source, offset, rest = first_row
        cdef Py_ssize_t[MOST_PAD_AXES] positions
        cdef uint8_t* y
        for axis in reversed(range(self.outer_count)):
            positions[axis] = rest % self.outer[axis].size
            rest //= self.outer[axis].size
        for row in range(first_row, min(first_row + self.block_rows, self.rows)):
            y, offset = &result[row * self.row.size * self.pixel_bytes], 0
            for axis in range(self.outer_count):
                source = source_position(&self.outer[axis], positions[axis], self.mode)
                if source < 0:
                    self.fill_columns(y, &value[0], first, stop)
                    break
                offset += source * self.outer[axis].stride
            else:
                self.pad_row(y, x + offset, &value[0], first, stop)
            for axis in reversed(range(self.outer_count)):
                positions[axis] += 1
                if positions[axis] < self.outer[axis].size:
                    break
                positions[axis] = 0
        return 0

    cdef inline void pad_row(
        self, uint8_t* y, const uint8_t* x, const uint8_t* value, Py_ssize_t first, Py_ssize_t stop
    ) noexcept nogil:
        """Write the columns from `first` to `stop` of a row whose input starts at `x`."""
        cdef Py_ssize_t size = self.pixel_bytes, stride = self.row.stride
        cdef Py_ssize_t begin = min(max(first, self.row.before), stop)
        cdef Py_ssize_t end = max(min(stop, self.row.before + self.row.kept), begin)
        self.pad_columns(y, x, value, first, begin)
        if begin < end:
            copy_run(y + begin * size, size, x + (begin - self.row.before) * stride, stride, end - begin, size)
        self.pad_columns(y, x, value, end, stop)

    cdef inline void pad_columns(
        self, uint8_t* y, const uint8_t* x, const uint8_t* value, Py_ssize_t first, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t column, size = self.pixel_bytes
        cdef const uint8_t* source
        if self.mode == PAD_CONSTANT:
            self.fill_columns(y, value, first, stop)
            return
        for column in range(first, stop):
            source = x + source_position(&self.row, column, self.mode) * self.row.stride
            if size == 4:
                memcpy(y + column * 4, source, 4)
            else:
                memcpy(y + column * size, source, size)

    cdef inline void fill_columns(
        self, uint8_t* y, const uint8_t* value, Py_ssize_t first, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t count = (stop - first) * self.pixel_bytes // self.itemsize
        if count:
            copy_run(y + first * self.pixel_bytes, self.itemsize, value, 0, count, self.itemsize)
