"""Kernels whose work depends on the data: TopK, non-maximum suppression, look-ups, trees and the votes of SVMs."""

cimport cython
from libc.math cimport INFINITY, NAN, exp, fabs, isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, interrupted, ints, longs, uint8s

from numpy import dtype, empty

from weebill import costs
from weebill.errors import InputError


cdef extern from "search.h" nogil:
    enum:
        GROUP "SEARCH_GROUP"

    struct SearchMicrokernels "search_microkernels":
        Py_ssize_t (*reaching)(const float* x, Py_ssize_t, Py_ssize_t, float sign, float limit) noexcept nogil
        Py_ssize_t (*overlapping)(const float* boxes, Py_ssize_t, Py_ssize_t, const float* box) noexcept nogil

cdef double SCALAR_COST = costs.SCALAR, OVERLAP_COST = costs.OVERLAP, TREE_NODE_COST = costs.TREE_NODE
cdef object INT64 = dtype("int64")

include "ranking.pxi"
include "suppression.pxi"
include "lookup.pxi"
include "forest.pxi"
include "one_versus_one.pxi"
