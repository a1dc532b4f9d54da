"""Copies between any two strided layouts, as Transpose, Slice, Expand and Pad need.

A task fills one block of the destination, and the stream's threads share out the blocks (stream/threads.pxi).
"""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, octets
from weebill._kernels.transpose cimport TransposeMicrokernels

from weebill import costs


cdef enum:
    TASK_BYTES = 32768
    SHORT = 3  # items of a row that is not worth a loop of its own

cdef struct Axis:
    Py_ssize_t size, y, x  # strides in bytes


cdef list merged_axes(Py_ssize_t itemsize, tuple shape, tuple y_strides, tuple x_strides):
    """At least two (size, y, x), in the destination's order. Axes that follow on in both layouts become one."""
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


cdef inline void copy_items(
    uint8_t* y, const uint8_t* x, const Axis* axis, Py_ssize_t count, size_t itemsize
) noexcept nogil:
    cdef Py_ssize_t i, y_stride = axis.y, x_stride = axis.x
    for i in range(count):
        memcpy(y + i * y_stride, x + i * x_stride, itemsize)


@cython.final
cdef class Copy(Kernel):
    """Operands: destination, source. Strides count elements, and the source's may be zero or negative.

    A task copies a block of the two innermost axes. Where the source is dense along another axis than the
    destination, that axis is moved to be the second of them, so that both sides use whole cache lines. A block of
    short rows is copied column by column.
    """

    cdef const TransposeMicrokernels* transpose  # or NULL
    cdef Axis* outer
    cdef Axis rows, columns
    cdef Py_ssize_t itemsize, outer_count, block_rows, block_columns, down, across

    def __init__(self, Isa isa, Py_ssize_t itemsize, tuple shape, tuple y_strides, tuple x_strides):
        cdef list axes = merged_axes(itemsize, shape, y_strides, x_strides)
        self.columns.size, self.columns.y, self.columns.x = axes.pop()
        crossed = [axis for axis in axes if axis[2] == itemsize and abs(self.columns.x) > itemsize]
        cdef Py_ssize_t index = axes.index(crossed[0]) if crossed else len(axes) - 1
        self.rows.size, self.rows.y, self.rows.x = axes.pop(index)
        if crossed and itemsize == 4 == self.columns.y:
            self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        cdef bint turned = not self.transpose and self.columns.size <= SHORT < self.rows.size
        if turned:
            self.rows, self.columns = self.columns, self.rows

        self.itemsize, self.outer_count = itemsize, len(axes)
        self.outer = <Axis*>self.table(self.outer_count, sizeof(Axis))
        for index in range(self.outer_count):
            self.outer[index].size, self.outer[index].y, self.outer[index].x = axes.pop()
        self.divide(turned or crossed)
        self.name = "transpose" if crossed else "copy"

    cdef void divide(self, bint crossed) noexcept:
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

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] destination = octets(call.operands[0])
        cdef const uint8_t[::1] source = octets(call.operands[1])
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
        cdef Py_ssize_t itemsize = self.itemsize
        if self.transpose:
            self.transpose.block(<float*>y, self.rows.y // 4, <const float*>x, self.columns.x // 4, columns, rows)
            return
        for _ in range(rows):
            if self.columns.y == itemsize == self.columns.x:
                memcpy(y, x, columns * itemsize)
            elif itemsize == 4:
                copy_items(y, x, &self.columns, columns, 4)
            elif itemsize == 8:
                copy_items(y, x, &self.columns, columns, 8)
            elif itemsize == 1:
                copy_items(y, x, &self.columns, columns, 1)
            else:
                copy_items(y, x, &self.columns, columns, itemsize)
            y += self.rows.y
            x += self.rows.x
