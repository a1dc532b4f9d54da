# The GEMM tile, and the loop over panels that its users share. simd/gemm.h documents the fields.

from libc.stdint cimport int32_t


cdef extern from "gemm.h" nogil:
    struct Epilogue "epilogue":
        int kind, affine
        float alpha, beta, scale, shift

    struct GemmCall "gemm_call":
        const float* a
        const int32_t* a_rows
        const int32_t* taps
        Py_ssize_t a_stride, tap_count, depth
        const float* b
        Py_ssize_t b_stride
        float* c
        const int32_t* c_rows
        Py_ssize_t c_stride, rows, columns
        const float* bias
        const float* addend
        Py_ssize_t addend_stride
        const void* ahead
        Py_ssize_t ahead_bytes
        Epilogue epilogue

    struct GemmTiles "gemm_tiles":
        int lanes
        int[3] rows
        void (*panel)(const GemmCall* call) noexcept nogil


cdef inline void multiply(
    const GemmTiles* tiles, const GemmCall* whole, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Compute columns `start` to `stop` of a product whose B is packed in panels, `b_stride` wide.

    `whole` points at column 0, and `start` is at a panel's edge. Each panel fetches the memory that follows it.
    """
    cdef GemmCall call = whole[0]
    cdef Py_ssize_t width = call.b_stride
    cdef Py_ssize_t depth = call.depth * (call.tap_count if call.taps else 1)
    call.ahead_bytes = depth * width * sizeof(float)
    while start < stop:
        call.b = whole.b + start * depth
        call.c = whole.c + start
        call.bias = whole.bias + start if whole.bias else NULL
        call.addend = whole.addend + start if whole.addend else NULL
        call.columns = min(width, stop - start)
        call.ahead = call.b + depth * width
        tiles.panel(&call)
        start += width
