"""The kernels of the packed formats in docs/formats.md, with one included file for each.

Each constructor cuts the work into tasks that write separate parts of the result: some rows, some bags, or a block of
channels. The stream opens one OpenMP region, in which each thread takes a range of the tasks, and then helps with what
is left of the others' (stream/threads.pxi). So a `task` needs no lock, and no result depends on the number of threads.
"""

cimport cython
from libc.math cimport isfinite, rint
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, ints, longs, uint8s
from weebill._kernels.views cimport float_cube, float_rows, half_rows, uint8_cube, uint8_rows

from weebill import costs
from weebill.errors import InputError


cdef extern from "formats.h" nogil:
    enum: GROUP_ROWS

    struct Lookups "lookups":
        const uint8_t* table
        Py_ssize_t rows, stride, columns
        const void* indices
        const float* weights
        Py_ssize_t count
        int bits, index_bytes, maximum, ahead

    struct RowwiseMicrokernels "rowwise_microkernels":
        void (*widen)(float*, const uint16_t*, Py_ssize_t) noexcept nogil
        int (*bounds)(float*, float*, const float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, int) noexcept nogil
        Py_ssize_t (*encode)(
            uint8_t*, Py_ssize_t, const float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, int, float*, float*, Py_ssize_t
        ) noexcept nogil
        Py_ssize_t (*decode)(float*, const uint8_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, int) noexcept nogil
        Py_ssize_t (*bag)(float*, const Lookups*, Py_ssize_t, Py_ssize_t, float) noexcept nogil

    struct StochasticMicrokernels "stochastic_microkernels":
        void (*encode)(
            uint8_t*, Py_ssize_t, const float*, Py_ssize_t, int, float, float, const uint64_t*, Py_ssize_t
        ) noexcept nogil
        void (*decode)(float*, const uint8_t*, Py_ssize_t, Py_ssize_t, int, float, float) noexcept nogil

    struct ChannelsMicrokernels "channels_microkernels":
        void (*bounds)(float*, float*, const float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*encode)(
            uint8_t*, const float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, float*, float*, int, int, int, Py_ssize_t
        ) noexcept nogil
        void (*decode)(
            float*, const uint8_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, float*, float*, int, int
        ) noexcept nogil

cdef enum:
    TASK_ELEMENTS = 16384

include "rows.pxi"
include "rowwise.pxi"
include "rowwise_matmul.pxi"
include "bags.pxi"
include "stochastic.pxi"
include "channels.pxi"
