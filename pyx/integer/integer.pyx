"""Convolutions, pooling and matrix products on 8-bit codes. runtime/lowering/integer_layouts.py packs the weights."""

cimport cython
from libc.stdint cimport int8_t, int32_t, uint8_t
from libc.string cimport memset

from weebill._kernels.chain cimport INT8, Band, Held, Image, Reach, address, first_input, stop_input
from weebill._kernels.code_pixels cimport CodePixelsMicrokernels, CodeRows, Rounding
from weebill._kernels.gemm cimport Epilogue
from weebill._kernels.linear cimport Quantization, read_quantization
from weebill._kernels.nest cimport MOST_OPERANDS, Axis, Blocking, Nest, choose_blocking, locate, make_nest, take_rows
from weebill._kernels.stream cimport Call, Isa, Kernel, Operand, ceil_div, floats, ints, octets, round_up
from weebill._kernels.unary cimport UnaryMicrokernels
from weebill._kernels.window cimport Sweep, WindowStage

from weebill import costs


cdef extern from "integer.h" nogil:
    enum:
        CODE_OFFSET, ROW_STREAMS

    cpdef enum:
        WEIGHTS_PAIRED, WEIGHTS_NARROW

    struct IntegerCall "integer_call":
        const void* a
        const ptrdiff_t* taps
        Py_ssize_t a_stride, a_line_stride, tap_count, depth
        int a_zero
        float a_scale
        const int8_t* b
        Py_ssize_t width
        int b_traits, depthwise
        const int32_t* b_sums
        const int32_t* b_zeros
        const float* b_scales
        void* c
        Py_ssize_t c_stride, c_line_stride, line, rows, columns
        const float* bias
        const float* addend
        Py_ssize_t addend_stride, ahead_bytes
        Epilogue epilogue
        const Rounding* rounding
        const float* c_factors

    struct IntegerMicrokernels "integer_microkernels":
        int lanes, group, rows, vectors, tap_group, halved
        void (*panel)(const IntegerCall* call) noexcept nogil
        void (*widen)(void* y, const void* x, Py_ssize_t count) noexcept nogil
        const IntegerMicrokernels* paired
        void (*row)(const IntegerCall* call, Py_ssize_t apart) noexcept nogil

cdef extern from "unary.h":
    enum:
        UNARY_LEAKY

# The operands that every layer has, in this order. All but the first two may be omitted.
cdef enum:
    WEIGHTS, SUMS, ZEROS, SCALES, BIAS, A_SCALE, A_ZERO, LAYER_OPERANDS


cdef const IntegerMicrokernels* microkernels_for(Isa isa, int traits) except NULL:
    """For weights that have these of simd/integer.h's traits."""
    cdef const IntegerMicrokernels* microkernels = <const IntegerMicrokernels*>isa.microkernels("integer")
    return microkernels.paired if traits & WEIGHTS_PAIRED and microkernels.paired else microkernels


def tile_shape(Isa isa, int traits=0):
    """The columns in a vector, the activations in a word, and the vectors in the widest panel."""
    cdef const IntegerMicrokernels* microkernels = microkernels_for(isa, traits)
    return microkernels.lanes, microkernels.group, microkernels.vectors


def weight_order(Isa isa):
    """The taps of a depthwise column that lie together, and whether the vectors of other weights are halved."""
    cdef const IntegerMicrokernels* microkernels = microkernels_for(isa, 0)
    return microkernels.tap_group, bool(microkernels.halved)


cdef void start_call(IntegerCall* call, const Operand* layer, bint is_signed) noexcept nogil:
    cdef Quantization parameters = read_quantization(layer + A_SCALE, is_signed, False)
    memset(call, 0, sizeof(IntegerCall))
    call.a_scale, call.a_zero = parameters.scale, <int>-parameters.low


cdef void point_at_column(IntegerCall* call, const Operand* layer, Py_ssize_t column) noexcept nogil:
    cdef int32_t[::1] zeros = ints(layer[ZEROS])
    cdef float[::1] scales = floats(layer[SCALES]), bias = floats(layer[BIAS])
    call.b_zeros = &zeros[column] if layer[ZEROS].data else NULL
    call.b_scales = &scales[column] if layer[SCALES].data else NULL
    call.bias = &bias[column] if layer[BIAS].data else NULL


include "integer_conv.pxi"
include "integer_matmul.pxi"
include "integer_pool.pxi"
