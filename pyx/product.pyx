"""Matrix products, and the recurrent layers that are built on them."""

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from weebill._kernels.binary cimport BINARY_ADD, BINARY_MUL, BINARY_SUB, BinaryTiles, Block
from weebill._kernels.gemm cimport Epilogue, GemmCall, GemmTiles, multiply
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

include "axes.pxi"
include "matmul.pxi"
include "recurrent.pxi"
