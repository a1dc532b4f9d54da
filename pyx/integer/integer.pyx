"""Convolutions and matrix products on 8-bit codes. Weights are as runtime/ops/quantized/operands.py packs them."""

cimport cython
from libc.stdint cimport int8_t, int32_t, uint8_t
from libc.string cimport memset

from weebill._kernels.chain cimport Band, Held, Image, Reach, floor_div
from weebill._kernels.gemm cimport Epilogue
from weebill._kernels.linear cimport Grid, GridRows, GridTiles, read_grid
from weebill._kernels.stream cimport Call, Isa, Kernel, Operand, ceil_div, floats, ints, octets, round_up
from weebill._kernels.unary cimport UnaryTiles
from weebill._kernels.window cimport Sweep, WindowStage


cdef extern from "integer.h" nogil:
    struct IntegerCall "integer_call":
        const int32_t* a
        const ptrdiff_t* taps
        Py_ssize_t a_stride, a_line_stride, tap_count, depth
        int a_zero
        float a_scale
        const int8_t* b
        Py_ssize_t width
        const int32_t* b_sums
        const int32_t* b_zeros
        const float* b_scales
        float* c
        Py_ssize_t c_stride, c_line_stride, line, rows, columns
        const float* bias
        const float* addend
        Py_ssize_t addend_stride, ahead_bytes
        Epilogue epilogue

    struct IntegerTiles "integer_tiles":
        int lanes, group, rows, vectors
        float speed
        void (*panel)(const IntegerCall* call) noexcept nogil
        void (*depthwise)(const IntegerCall* call) noexcept nogil
        const IntegerTiles* paired

cdef extern from "unary.h":
    enum:
        UNARY_LEAKY

# The operands that every layer has, in this order. All but the first two may be omitted.
cdef enum:
    WEIGHTS, SUMS, ZEROS, SCALES, BIAS, A_SCALE, A_ZERO, LAYER_OPERANDS


cdef const IntegerTiles* tiles_for(Isa isa, bint paired) except NULL:
    """`paired` says that the weights suit simd/paired.c."""
    cdef const IntegerTiles* tiles = <const IntegerTiles*>isa.tiles("integer")
    return tiles.paired if paired and tiles.paired else tiles


def tile_shape(Isa isa, bint paired=False):
    """The columns in a vector, the cells in a word, and the vectors in the widest panel."""
    cdef const IntegerTiles* tiles = tiles_for(isa, paired)
    return tiles.lanes, tiles.group, tiles.vectors


def tile_speed(Isa isa):
    """The products that a lane takes in the time of one float multiply-add."""
    return tiles_for(isa, False).speed


cdef void start_call(IntegerCall* call, const Operand* layer, bint is_signed) noexcept nogil:
    cdef Grid grid = read_grid(layer + A_SCALE, is_signed, False)
    memset(call, 0, sizeof(IntegerCall))
    call.a_scale, call.a_zero = grid.scale, <int>-grid.low


cdef void point_at_column(IntegerCall* call, const Operand* layer, Py_ssize_t column) noexcept nogil:
    cdef int32_t[::1] zeros = ints(layer[ZEROS])
    cdef float[::1] scales = floats(layer[SCALES]), bias = floats(layer[BIAS])
    call.b_zeros = &zeros[column] if layer[ZEROS].data else NULL
    call.b_scales = &scales[column] if layer[SCALES].data else NULL
    call.bias = &bias[column] if layer[BIAS].data else NULL


include "../stream/axes.pxi"
include "integer_conv.pxi"
include "integer_matmul.pxi"
