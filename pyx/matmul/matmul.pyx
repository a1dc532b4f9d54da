"""Matrix products, and the attention and recurrent layers that are built on them."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from weebill._kernels.binary cimport BinaryMicrokernels, Block
from weebill._kernels.gemm cimport (
    B_OPERANDS, B_SCALES, B_ZEROS, Epilogue, GemmActivations, GemmCall, GemmMicrokernels, describe_weights, element,
    float_gemm, float_microkernels, gemm_panel_width, microkernels_of,
    point_at_panel, skip
)
from weebill._kernels.linear cimport LinearMicrokernels, Quantization, ScaledRows, fit_quantization, read_quantization
from weebill._kernels.nest cimport (
    MOST_OPERANDS, Axis, Blocking, Nest, choose_blocking, locate, make_nest, take_axis, take_rows
)
from weebill._kernels.reductions cimport ReduceMicrokernels
from weebill._kernels.stream cimport Call, GemmConfig, Isa, Kernel, ceil_div, floats, interrupted, ints, longs, round_up
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.unary cimport UnaryMicrokernels
from weebill._kernels.views cimport float_rows, int_rows

from weebill import costs
from weebill._kernels import stream as machine
from weebill.errors import InputError


cdef extern from "unary.h":
    enum:
        UNARY_LEAKY
        UNARY_AFFINE
        UNARY_TANH

cdef enum:
    COLUMN_ROWS = 64
    MOST_LANES = 16

cdef struct Activation:
    int kind
    float alpha, beta

cdef struct Microkernels:
    const GemmMicrokernels* gemm
    const UnaryMicrokernels* unary
    const BinaryMicrokernels* binary
    const ReduceMicrokernels* reduce
    const TransposeMicrokernels* transpose


cdef Microkernels find_microkernels(Isa isa, bint half=False) except *:
    return Microkernels(
        float_gemm(isa, half),
        <const UnaryMicrokernels*>float_microkernels(isa, "unary", half),
        <const BinaryMicrokernels*>isa.microkernels("binary"),
        <const ReduceMicrokernels*>isa.microkernels("reduce"),
        <const TransposeMicrokernels*>isa.microkernels("transpose"),
    )


cdef void pack_panel(
    const Microkernels* microkernels, GemmCall* g, const Block* b, float* room, Py_ssize_t width
) noexcept nogil:
    """Give a call a copy of its panel of B, whose rows or columns are dense."""
    cdef Py_ssize_t row
    g.b, g.b_stride = room, width
    if b.step != 1:
        microkernels.transpose.block(room, width, b.data, b.step, g.columns, g.depth)
        return
    for row in range(g.depth):
        memcpy(room + row * width, b.data + row * b.stride, g.columns * sizeof(float))


cdef void multiply_by_column(const Microkernels* microkernels, GemmCall g, const float* column) noexcept nogil:
    """Multiply by one dense column in dot products, which fill the lanes. The GEMM microkernel only finishes them."""
    cdef float[COLUMN_ROWS] dots
    cdef float[MOST_LANES] one
    cdef GemmCall part = g
    cdef Py_ssize_t row = 0
    memset(one, 0, sizeof(one))
    one[0] = 1
    part.a, part.a_stride, part.depth, part.b = dots, 1, 1, one
    while row < g.rows:
        part.rows = min(<Py_ssize_t>COLUMN_ROWS, g.rows - row)
        microkernels.reduce.dots(dots, <const float*>g.a + row * g.a_stride, g.a_stride, part.rows, column, g.depth)
        part.c = skip(g.c, row * g.c_stride, sizeof(float))
        part.addend = skip(g.addend, row * g.addend_stride, sizeof(float)) if g.addend else NULL
        microkernels.gemm.panel(&part)
        row += part.rows


cdef void multiply_once(
    const Microkernels* microkernels, GemmCall g, const Block* b, float* room, Py_ssize_t width
) noexcept nogil:
    """Multiply by a panel of B that nothing else will want, and that is packed only if that pays."""
    cdef float one = 1
    if b.step == 1 and g.columns % microkernels.gemm.lanes == 0 and (g.rows <= 16 or g.depth <= 64):
        g.b, g.b_stride = b.data, b.stride
    elif b.step != 1 and g.rows == 1:
        # The GEMM microkernel only finishes these dot products, as their product with 1.
        microkernels.reduce.dots(room, b.data, b.step, g.columns, <const float*>g.a, g.depth)
        g.a, g.depth, g.b = &one, 1, room
    else:
        pack_panel(microkernels, &g, b, room, width)
    microkernels.gemm.panel(&g)


include "attention.pxi"
include "decode_attention.pxi"
include "product.pxi"
include "packing.pxi"
include "recurrent.pxi"
