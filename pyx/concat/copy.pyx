"""Kernels that only move elements: strided copies, padding, and gathers and scatters by index or by mask.

One more reduces the rows that it gathers.
Each is in a file of its own, which is included at the end. They share the functions here, which move a run of elements.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from weebill._kernels.nest cimport Axis, Nest, locate, make_nest, take_axis
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, interrupted, longs, uint8s
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.typed cimport TypedMicrokernels

from weebill import costs
from weebill.errors import InputError


cdef enum:
    TASK_BYTES = 32768
    SHORT_ROW = 3  # a row of no more elements is not worth a loop of its own


cdef inline void copy_items(
    uint8_t* y, Py_ssize_t y_stride, const uint8_t* x, Py_ssize_t x_stride, Py_ssize_t count, size_t itemsize
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(y + i * y_stride, x + i * x_stride, itemsize)


cdef void fill(uint8_t* y, const uint8_t* item, Py_ssize_t count, Py_ssize_t itemsize) noexcept nogil:
    """Repeat one item over a dense run, by doubling what has been written."""
    cdef Py_ssize_t part, done = itemsize, nbytes = count * itemsize
    if itemsize == 1:
        memset(y, item[0], count)
        return
    memcpy(y, item, itemsize)
    while done < nbytes:
        part = min(done, nbytes - done)
        memcpy(y + done, y, part)
        done += part


cdef void copy_run(
    uint8_t* y, Py_ssize_t y_stride, const uint8_t* x, Py_ssize_t x_stride, Py_ssize_t count, Py_ssize_t itemsize
) noexcept nogil:
    """Copy `count` items. Strides count bytes, and that of `x` may be zero or negative."""
    if y_stride == itemsize == x_stride:
        memcpy(y, x, count * itemsize)
    elif y_stride == itemsize and not x_stride and count > 32:
        fill(y, x, count, itemsize)
    elif itemsize == 4:
        copy_items(y, y_stride, x, x_stride, count, 4)
    elif itemsize == 8:
        copy_items(y, y_stride, x, x_stride, count, 8)
    elif itemsize == 1:
        copy_items(y, y_stride, x, x_stride, count, 1)
    elif itemsize == 2:
        copy_items(y, y_stride, x, x_stride, count, 2)
    else:
        copy_items(y, y_stride, x, x_stride, count, itemsize)


include "strided.pxi"
include "pad.pxi"
include "indexed.pxi"
include "masked.pxi"
include "ranges.pxi"
