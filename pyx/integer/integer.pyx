"""Convolutions and pooling of int8 images. runtime/lowering/gemm.py prepacks the weights."""

cimport cython
from libc.stdint cimport int8_t, int32_t, uint8_t
from libc.string cimport memset

from weebill._kernels.chain cimport INT8, Band, Held, Image, Reach, address, first_input, stop_input
from weebill._kernels.int8_pixels cimport Int8PixelsMicrokernels, Int8Rows, Rounding
from weebill._kernels.gemm cimport (
    B_OPERANDS, B_SCALES, B_SUMS, B_VALUES, B_ZEROS, GemmCall, GemmMicrokernels, element, microkernels_of, skip
)
from weebill._kernels.linear cimport Quantization, read_quantization
from weebill._kernels.stream cimport Call, Isa, Kernel, Operand, ceil_div, floats, round_up, uint8s
from weebill._kernels.window cimport Sweep, WindowStage

from weebill import costs


cdef extern from "rounding.h":
    enum:
        INT8_OFFSET


include "integer_conv.pxi"
include "integer_pool.pxi"
