# Copies between any two strided layouts, as Transpose, Slice, Expand and Tile need.
#
# A task fills one block of the destination, and the stream's threads share out the blocks (stream/threads.pxi).

cdef struct CopyAxis:
    Py_ssize_t size, y, x  # the strides count bytes


cdef list merged_axes(Py_ssize_t itemsize, tuple shape, tuple y_strides, tuple x_strides):
    """Return at least two (size, y, x), in the destination's order. Axes that follow on in both layouts become one."""
    cdef list axes = []
    cdef Py_ssize_t size, y, x
    for y, x, size in sorted(zip(y_strides, x_strides, shape), reverse=True):
        if size == 1:
            continue
        y, x = y * itemsize, x * itemsize
        if axes and axes[len(axes) - 1][1:] == (y * size, x * size):
            size *= <Py_ssize_t>axes.pop()[0]
        axes.append((size, y, x))
    return [(1, 0, 0), (1, 0, 0)] + axes


@cython.final
cdef class Copy(Kernel):
    """Copies a tensor from one strided layout to another.

    Operands: destination, source. Strides count elements, and the source's may be zero or negative.

    A task copies a block of the two innermost axes. Where the source is dense along another axis than the
    destination, that axis is moved to be the second of them, so that both sides use whole cache lines. A block of
    short rows is copied column by column. The step may be in place, and then does nothing.
    """

    cdef const TransposeMicrokernels* microkernels
    cdef const TypedMicrokernels* typed
    cdef CopyAxis* outer
    cdef CopyAxis rows, columns
    cdef Py_ssize_t itemsize, outer_count, block_rows, block_columns, down, across
    cdef bint same_layout, transposes_words, interleaves_bytes
    cdef bint picks  # a row is one channel of pixels that have from 2 to 4

    def __init__(self, Isa isa, Py_ssize_t itemsize, tuple shape, tuple y_strides, tuple x_strides):
        cdef list axes = merged_axes(itemsize, shape, y_strides, x_strides)
        self.columns.size, self.columns.y, self.columns.x = axes.pop()
        crossed = [axis for axis in axes if axis[2] == itemsize and abs(self.columns.x) > itemsize]
        cdef Py_ssize_t index = axes.index(crossed[0]) if crossed else len(axes) - 1
        self.rows.size, self.rows.y, self.rows.x = axes.pop(index)

        cdef bint into_rows = bool(crossed) and self.columns.y == itemsize
        self.same_layout = y_strides == x_strides
        self.interleaves_bytes = into_rows and itemsize == 1 and self.rows.y == self.columns.size <= 4
        self.picks = (
            itemsize in (1, 4)
            and self.columns.y == itemsize
            and 2 * itemsize <= self.columns.x <= 4 * itemsize
            and self.columns.size >= 16
        )
        self.transposes_words = into_rows and itemsize == 4 and not self.picks
        cdef bint turned = self.columns.size <= SHORT_ROW < self.rows.size
        if turned and not (self.transposes_words or self.interleaves_bytes):
            self.rows, self.columns = self.columns, self.rows

        self.microkernels = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.typed = <const TypedMicrokernels*>isa.microkernels("typed")
        self.itemsize, self.outer_count = itemsize, len(axes)
        self.outer = <CopyAxis*>self.table(self.outer_count, sizeof(CopyAxis))
        for index in range(self.outer_count):
            self.outer[index].size, self.outer[index].y, self.outer[index].x = axes.pop()
        self.divide(turned or crossed)
        self.name = "transpose" if crossed else "copy"

    cdef int divide(self, bint crossed) except -1:
        cdef Py_ssize_t index, matrices = 1, longest = TASK_BYTES
        if crossed:
            longest = max(64, TASK_BYTES // self.itemsize // max(1, self.rows.size) // 16 * 16)
        self.block_columns = max(1, min(self.columns.size, longest))
        self.block_rows = max(16 if crossed else 1, TASK_BYTES // (self.block_columns * self.itemsize) // 16 * 16)
        self.down = ceil_div(self.rows.size, self.block_rows)
        self.across = ceil_div(self.columns.size, self.block_columns)
        for index in range(self.outer_count):
            matrices *= self.outer[index].size
        self.tasks = matrices * self.down * self.across
        self.cost = costs.COPY_BYTE * matrices * self.rows.size * self.columns.size * self.itemsize
        return 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        if self.same_layout and call.operands[0].data == call.operands[1].data:
            return 0
        cdef uint8_t[::1] destination = uint8s(call.operands[0])
        cdef const uint8_t[::1] source = uint8s(call.operands[1])
        cdef Py_ssize_t column = index % self.across * self.block_columns
        cdef Py_ssize_t row = index // self.across % self.down * self.block_rows
        cdef Py_ssize_t y = row * self.rows.y + column * self.columns.y, x = row * self.rows.x + column * self.columns.x
        cdef Py_ssize_t axis, position
        index //= self.across * self.down
        for axis in range(self.outer_count):
            position = index % self.outer[axis].size
            index //= self.outer[axis].size
            y += position * self.outer[axis].y
            x += position * self.outer[axis].x
        self.copy_block(
            &destination[y],
            &source[0] + x,  # before the first element, where a stride is negative
            min(self.block_rows, self.rows.size - row),
            min(self.block_columns, self.columns.size - column),
        )
        return 0

    cdef void copy_block(self, uint8_t* y, const uint8_t* x, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
        if self.transposes_words:
            self.microkernels.block(<float*>y, self.rows.y // 4, <const float*>x, self.columns.x // 4, columns, rows)
            return
        if self.interleaves_bytes:
            self.microkernels.interleave_bytes(y, x, self.columns.x, rows, columns)
            return
        cdef int step = self.columns.x // self.itemsize if self.picks else 0
        for _ in range(rows):
            if self.picks:
                self.typed.move(y, 1, x, step, columns, self.itemsize)
            else:
                copy_run(y, self.columns.y, x, self.columns.x, columns, self.itemsize)
            y += self.rows.y
            x += self.rows.x
