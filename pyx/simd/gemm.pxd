# The GEMM configurations, and the loops over panels that their users share. simd/gemm.h documents the fields.

from libc.stdint cimport int32_t

from weebill._kernels.linear cimport Quantization, ScaledRows
from weebill._kernels.stream cimport GemmConfig, Isa, Operand, ceil_div, uint8s


cdef extern from "gemm.h" nogil:
    enum:
        MOST_NARROW_PANELS

    struct Epilogue "epilogue":
        int kind, affine
        float alpha, beta, scale, shift

    struct GemmCall "gemm_call":
        const void* a
        const ptrdiff_t* taps
        Py_ssize_t a_stride, a_line_stride, tap_count, depth
        const void* b
        Py_ssize_t b_stride
        int fold, resume
        void* c
        Py_ssize_t c_stride, c_line_stride, line, rows, columns
        const void* bias
        const void* addend
        Py_ssize_t addend_stride
        const void* ahead
        Py_ssize_t ahead_bytes
        Epilogue epilogue
        Py_ssize_t b_column_bytes, block, blocks
        int b_bits, b_zero_bytes, b_traits, b_half_scales
        const void* b_scales
        const void* b_zeros
        const int32_t* b_sums
        float a_scale
        int a_zero
        const void* rounding
        const float* c_factors

    struct GemmActivations "gemm_activations":
        ScaledRows rows
        Quantization quantization
        Py_ssize_t block
        int b_bits

    struct NarrowPanel "narrow_panel":
        int width, kr

    struct GemmMicrokernels "gemm_microkernels":
        int a_itemsize, itemsize, accumulates_integers, lanes, kr
        int[4] mr
        NarrowPanel[3] narrow
        int signed_bytes, halved, resumes, streams
        void (*unpack_b)(const GemmCall* call, Py_ssize_t first, Py_ssize_t count, float* to) noexcept nogil
        void (*unpack_column)(const GemmCall* call, int flip, float* to) noexcept nogil
        Py_ssize_t (*packed_row_bytes)(Py_ssize_t depth, Py_ssize_t block, int b_bits) noexcept nogil
        void (*pack_a)(const GemmActivations* x, void* to) noexcept nogil
        void (*widen)(void* to, const void* x, Py_ssize_t count) noexcept nogil
        void (*panel)(const GemmCall* call) noexcept nogil
        void (*row)(const GemmCall* call, Py_ssize_t apart) noexcept nogil
        const GemmMicrokernels* reduced_range

    Py_ssize_t gemm_panel_width(const GemmMicrokernels* gemm, Py_ssize_t columns)


# The operands that hold a prepacked B, in this order. All but the first may be omitted.
cdef enum:
    B_VALUES, B_SCALES, B_ZEROS, B_SUMS, B_OPERANDS

cdef enum:
    BLOCK_BYTES = 32768


cdef inline const GemmMicrokernels* microkernels_of(GemmConfig config) noexcept:
    return <const GemmMicrokernels*>config.microkernels


cdef inline const GemmMicrokernels* float_gemm(Isa isa, bint half) except NULL:
    return <const GemmMicrokernels*>isa.microkernels("gemm_float16" if half else "gemm_float32")


cdef inline const void* float_microkernels(Isa isa, str family, bint half) except NULL:
    return isa.microkernels(family + "_float16" if half else family)


cdef inline float* skip(const void* pointer, Py_ssize_t count, Py_ssize_t itemsize) noexcept nogil:
    return <float*>(<char*>pointer + count * itemsize)


cdef inline float* element(Operand memory, Py_ssize_t index, Py_ssize_t itemsize) noexcept nogil:
    """Return the address of an element, or NULL for an omitted operand."""
    return <float*>&uint8s(memory)[index * itemsize] if memory.data else NULL


cdef inline int describe_weights(GemmCall* call, b) except -1:
    """Fill in what a `MatrixFormat` of runtime/lowering/gemm.py says of B."""
    call.depth, call.b_stride, call.b_column_bytes, call.block = b.depth, b.width, b.column_bytes, b.block
    call.b_bits, call.b_zero_bytes, call.b_traits = b.bits, b.zero_bytes, b.traits
    call.b_half_scales = b.half_scales
    call.blocks = ceil_div(call.depth, call.block) if call.block else 1
    return 0


cdef inline Py_ssize_t scale_bytes(const GemmCall* call) noexcept nogil:
    return 2 if call.b_half_scales else sizeof(float)


cdef inline void point_at_panel(GemmCall* call, const Operand* b, Py_ssize_t matrix, Py_ssize_t column) noexcept nogil:
    """Point a call at the panel that starts at `column`. In a stack, `matrix` columns lie before its matrix."""
    call.b = element(b[B_VALUES], matrix + column, call.b_column_bytes)
    call.b_scales = element(b[B_SCALES], column * call.blocks, scale_bytes(call))
    call.b_zeros = element(b[B_ZEROS], column * call.blocks, call.b_zero_bytes)
    call.b_sums = <const int32_t*>element(b[B_SUMS], matrix + column, sizeof(int32_t))


cdef inline void multiply_in_blocks(const GemmMicrokernels* microkernels, GemmCall whole) noexcept nogil:
    """Multiply by a deep float32 panel some rows at a time, so that they and those prefetched stay in the cache.

    Each block resumes the accumulators where the last one left them, so the result is that of one call.
    """
    cdef GemmCall call = whole
    cdef Py_ssize_t rows = BLOCK_BYTES // sizeof(float) // whole.b_stride // 16 * 16
    cdef Py_ssize_t tap = 0, k = 0, tap_count = whole.tap_count if whole.taps else 1
    cdef bint last = False
    call.addend, call.epilogue.kind, call.epilogue.affine = NULL, 0, False
    while not last:
        call.a, call.taps = skip(whole.a, k, sizeof(float)), whole.taps + tap if whole.taps else NULL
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
        call.b, call.resume = call.ahead, True


cdef inline void multiply(
    const GemmMicrokernels* microkernels, const GemmCall* whole, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Call `multiply_part` for all of each panel's rows."""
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
    cdef bint resumes = microkernels.resumes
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
        if panel_bytes > 3 * BLOCK_BYTES and call.rows > 1 and call.fold < 2 and call.addend != call.c and resumes:
            multiply_in_blocks(microkernels, call)
        else:
            microkernels.panel(&call)
        start += width
