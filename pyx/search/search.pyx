"""Kernels whose way depends on the data: the best of a row, non-maximum suppression, and decision trees."""

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, ints, longs

from numpy import dtype, empty

from weebill import costs
from weebill.errors import InputError


cdef extern from "search.h" nogil:
    enum:
        GROUP "SEARCH_GROUP"

    struct SearchMicrokernels "search_microkernels":
        Py_ssize_t (*reaching)(const float* x, Py_ssize_t, Py_ssize_t, float sign, float limit) noexcept nogil
        Py_ssize_t (*overlapping)(const float* boxes, Py_ssize_t, Py_ssize_t, const float* box) noexcept nogil

cdef object INT64 = dtype("int64")

include "ranking.pxi"
include "suppression.pxi"
include "forest.pxi"
