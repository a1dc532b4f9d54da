# The microkernels for packed weights, and the way to a panel of those. simd/packed.h documents the fields.

from libc.stdint cimport int8_t, uint8_t

from weebill._kernels.gemm cimport GemmCall


cdef extern from "packed.h" nogil:
    struct PackedPanel "packed_panel":
        const uint8_t* codes
        const float* scales
        const uint8_t* zeros
        Py_ssize_t width, block
        int bits, zero_bytes

    enum:
        EXPAND_VECTORS
        MOST_STREAMS

    struct RowTile "row_tile":
        int streams
        void (*product)(const GemmCall* call, const PackedPanel* b, Py_ssize_t apart) noexcept nogil

    struct ExpandMicrokernels "expand_microkernels":
        void (*rows)(const PackedPanel* b, Py_ssize_t first, Py_ssize_t count, float* to) noexcept nogil
        void (*column)(const PackedPanel* b, Py_ssize_t depth, int flip, float* to) noexcept nogil
        RowTile row

    Py_ssize_t chunk_codes(Py_ssize_t block)

    struct RoundedMicrokernels "rounded_microkernels":
        int width, rows, end_bytes
        void (*round)(const float* a, Py_ssize_t depth, Py_ssize_t block, int bits, int8_t* chunks) noexcept nogil
        void (*panel)(const GemmCall* call, const PackedPanel* b) noexcept nogil
        RowTile row


cdef struct Storage:
    PackedPanel form  # without its addresses
    Py_ssize_t panel_bytes, panel_scales


cdef inline Storage make_storage(tuple storage, Py_ssize_t depth, Py_ssize_t width) except *:
    """`storage` has the bits of a code, the rows in a block, and the bytes of a panel's codes and of a zero point."""
    cdef Storage result
    result.form.bits, result.form.block, result.panel_bytes, result.form.zero_bytes = storage
    result.form.width, result.panel_scales = width, (depth + result.form.block - 1) // result.form.block * width
    return result


cdef inline PackedPanel panel_at(
    const Storage* storage, Py_ssize_t column, const char* codes, const char* scales, const char* zeros
) noexcept nogil:
    """The panel that holds a column, from that column on."""
    cdef PackedPanel b = storage.form
    cdef Py_ssize_t panel = column // b.width, within = column % b.width, at = panel * storage.panel_scales + within
    b.codes = <const uint8_t*>codes + panel * storage.panel_bytes + within * (2 if b.bits == 16 else 4)
    b.scales = <const float*>scales + at if scales else NULL
    b.zeros = <const uint8_t*>zeros + at * b.zero_bytes if zeros else NULL
    return b
