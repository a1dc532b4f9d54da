"""Convolution and deconvolution by Winograd's minimal filtering, as stages of a chain."""

cimport cython
from libc.string cimport memset

from weebill._kernels.chain cimport FLOAT16, Band, Reach, Stage
from weebill._kernels.gemm cimport (
    Epilogue, GemmCall, GemmMicrokernels, element, float_gemm, float_microkernels, multiply, skip
)
from weebill._kernels.phases cimport Phase
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, round_up
from weebill._kernels.window cimport GemmConv, Sweep

from weebill import costs

cdef enum:
    LINE = 64  # bytes


cdef inline Py_ssize_t odd_lines(Py_ssize_t count, Py_ssize_t itemsize) noexcept:
    """Return the room for a plane of elements. An odd number of cache lines apart, planes fall into different sets."""
    return (round_up(count * itemsize, 2 * LINE) + LINE) // itemsize


include "winograd_stage.pxi"
include "winograd_1d.pxi"
include "winograd_2d.pxi"
include "winograd_phases.pxi"
