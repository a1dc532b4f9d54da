# The GEMM tile, and the loop over panels that its users share. simd/gemm.h documents the fields.
#
# Float16 microkernels take the same calls. Their pointers are typed as floats here, and are moved only by `skip`.

from weebill._kernels.stream cimport Isa, Operand, octets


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
        int fold, resume
        float* c
        Py_ssize_t c_stride, c_line_stride, line, rows, columns
        const float* bias
        const float* addend
        Py_ssize_t addend_stride
        const void* ahead
        Py_ssize_t ahead_bytes
        Epilogue epilogue

    struct GemmMicrokernels "gemm_microkernels":
        int lanes, itemsize
        int[3] rows
        void (*panel)(const GemmCall* call) noexcept nogil


cdef enum:
    BLOCK_BYTES = 32768


cdef inline const void* float_microkernels(Isa isa, str family, bint half) except NULL:
    return isa.microkernels(family + "_float16" if half else family)


cdef inline float* skip(const float* pointer, Py_ssize_t count, Py_ssize_t itemsize) noexcept nogil:
    return <float*>(<char*>pointer + count * itemsize)


cdef inline float* element(Operand memory, Py_ssize_t index, Py_ssize_t itemsize) noexcept nogil:
    """NULL for an omitted operand."""
    return <float*>&octets(memory)[index * itemsize] if memory.data else NULL


cdef inline void multiply_in_blocks(const GemmMicrokernels* microkernels, GemmCall whole) noexcept nogil:
    """A deep panel of float32, some rows of B at a time, so that they and those fetched ahead stay in the cache.

    Each block resumes the sums where the last one left them, so the result is that of one call.
    """
    cdef GemmCall call = whole
    cdef Py_ssize_t rows = BLOCK_BYTES // sizeof(float) // whole.b_stride // 16 * 16
    cdef Py_ssize_t tap = 0, k = 0, tap_count = whole.tap_count if whole.taps else 1
    cdef bint last = False
    call.addend, call.epilogue.kind, call.epilogue.affine = NULL, 0, False
    while not last:
        call.a, call.taps = whole.a + k, whole.taps + tap if whole.taps else NULL
        call.depth = whole.depth - k if whole.depth - k < 2 * rows else rows
        call.tap_count = max(1, min(rows // whole.depth, tap_count - tap))
        call.ahead_bytes = call.tap_count * call.depth * call.b_stride * sizeof(float)
        k += call.depth
        if k == whole.depth:
            k, tap = 0, tap + call.tap_count
        last = tap == tap_count
        call.ahead = whole.ahead if last else <const void*>(<const char*>call.b + call.ahead_bytes)
        if last:
            call.addend, call.epilogue = whole.addend, whole.epilogue
        microkernels.panel(&call)
        call.b, call.resume = <const float*>call.ahead, True


cdef inline void multiply(
    const GemmMicrokernels* microkernels, const GemmCall* whole, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """`multiply_part`, for all of each panel's rows."""
    multiply_part(microkernels, whole, start, stop, whole.depth * (whole.tap_count if whole.taps else 1))


cdef inline void multiply_part(
    const GemmMicrokernels* microkernels, const GemmCall* whole, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t depth
) noexcept nogil:
    """Compute columns `start` to `stop` of a product whose B is in panels `depth` by `b_stride`.

    `whole` points at column 0, and `start` is at a panel's edge. Each panel fetches the next ahead; or, if `whole`
    names something to fetch, its share of that.
    """
    cdef GemmCall call = whole[0]
    cdef Py_ssize_t width = call.b_stride, size = microkernels.itemsize
    cdef Py_ssize_t panel_bytes = call.depth * (call.tap_count if call.taps else 1) * width * size
    cdef const char* ahead = <const char*>whole.ahead
    call.ahead_bytes = whole.ahead_bytes // max(1, (stop - start + width - 1) // width) if ahead else panel_bytes
    while start < stop:
        call.b = skip(whole.b, start * depth, size)
        call.c = skip(whole.c, start, size)
        call.bias = skip(whole.bias, start, size) if whole.bias else NULL
        call.addend = skip(whole.addend, start, size) if whole.addend else NULL
        call.columns = min(width, stop - start)
        if whole.ahead:
            call.ahead, ahead = ahead, ahead + call.ahead_bytes
        else:
            call.ahead = skip(call.b, depth * width, size)
        if panel_bytes > 3 * BLOCK_BYTES and call.rows > 1 and call.fold < 2 and call.addend != call.c and size == 4:
            multiply_in_blocks(microkernels, call)
        else:
            microkernels.panel(&call)
        start += width
