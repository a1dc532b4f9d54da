"""Matrix products, and the attention and recurrent layers that are built on them."""

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from weebill._kernels.binary cimport BINARY_ADD, BINARY_MUL, BINARY_SUB, BinaryTiles, Block
from weebill._kernels.gemm cimport Epilogue, GemmCall, GemmTiles, multiply
from weebill._kernels.reduce_tiles cimport ReduceTiles
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, ints, round_up
from weebill._kernels.transpose cimport TransposeTiles
from weebill._kernels.unary cimport UnaryTiles

from weebill.errors import InputError


cdef extern from "unary.h":
    enum:
        UNARY_CLAMP
        UNARY_LEAKY

cdef struct Function:
    int kind
    float alpha, beta


cdef inline bint use_in_place(GemmCall* g, const Block* b, Py_ssize_t lanes) noexcept nogil:
    """Give a call its panel of B where it lies, if its rows are whole vectors and it is small or hardly reused."""
    g.b, g.b_stride = b.data, b.stride
    return b.step == 1 and g.columns % lanes == 0 and (g.rows <= 16 or g.depth <= 64)


cdef void pack_panel(
    GemmCall* g, const Block* b, float* room, Py_ssize_t width, const TransposeTiles* transpose
) noexcept nogil:
    """Give a call a copy of its panel of B, whose rows or columns are dense."""
    cdef Py_ssize_t row
    g.b, g.b_stride = room, width
    if b.step != 1:
        transpose.block(room, width, b.data, b.step, g.columns, g.depth)
        return
    for row in range(g.depth):
        memcpy(room + row * width, b.data + row * b.stride, g.columns * sizeof(float))


include "axes.pxi"
include "attention.pxi"
include "matmul.pxi"
include "recurrent.pxi"
