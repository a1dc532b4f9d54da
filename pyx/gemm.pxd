# The GEMM tile, and the loop over panels that its users share. simd/gemm.h documents the fields.

cdef extern from "gemm.h" nogil:
    struct Epilogue "epilogue":
        int kind, affine
        float alpha, beta, scale, shift

    struct GemmCall "gemm_call":
        const float* a
        const ptrdiff_t* taps
        Py_ssize_t a_stride, a_line_stride, tap_count, depth
        const float* b
        Py_ssize_t b_stride
        float* c
        Py_ssize_t c_stride, c_line_stride, line, rows, columns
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
    """`multiply_part`, for all of each panel's rows."""
    multiply_part(tiles, whole, start, stop, whole.depth * (whole.tap_count if whole.taps else 1))


cdef inline void multiply_part(
    const GemmTiles* tiles, const GemmCall* whole, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t depth
) noexcept nogil:
    """Compute columns `start` to `stop` of a product whose B is in panels `depth` by `b_stride`.

    `whole` points at column 0, and `start` is at a panel's edge. Each panel fetches the next ahead.
    """
    cdef GemmCall call = whole[0]
    cdef Py_ssize_t width = call.b_stride
    call.ahead_bytes = call.depth * (call.tap_count if call.taps else 1) * width * sizeof(float)
    while start < stop:
        call.b = whole.b + start * depth
        call.c = whole.c + start
        call.bias = whole.bias + start if whole.bias else NULL
        call.addend = whole.addend + start if whole.addend else NULL
        call.columns = min(width, stop - start)
        call.ahead = call.b + depth * width
        tiles.panel(&call)
        start += width
