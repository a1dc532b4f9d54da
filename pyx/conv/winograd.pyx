"""Convolution by Winograd's minimal filtering, in one and in two dimensions, as stages of a chain."""

cimport cython
from libc.string cimport memset

from weebill._kernels.chain cimport FLOAT16, Band, Reach, Stage
from weebill._kernels.gemm cimport (
    Epilogue, GemmCall, GemmMicrokernels, element, float_gemm, float_microkernels, multiply, skip
)
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, round_up

from weebill import costs

cdef enum:
    LINE = 64  # bytes

include "winograd_stage.pxi"
include "winograd_1d.pxi"
include "winograd_2d.pxi"
