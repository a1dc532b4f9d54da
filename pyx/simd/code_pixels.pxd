# simd/code_pixels.h and rounding.h document these.

from libc.stdint cimport uint8_t


cdef extern from "code_pixels.h" nogil:
    struct Rounding "rounding":
        float reciprocal
        int zero, least, most

    struct CodeRows "code_rows":
        const void* x
        void* y
        Py_ssize_t x_stride, y_stride, pixels, channels

    struct CodeArithmetic "code_arithmetic":
        int multiplies, y_zero, x_zero
        float y_factor, x_factor
        Rounding rounding

    struct CodePixelsMicrokernels "code_pixels_microkernels":
        void (*look_up)(const CodeRows* rows, const uint8_t* table) noexcept nogil
        void (*combine)(const CodeRows* rows, const CodeArithmetic* arithmetic) noexcept nogil
        void (*largest)(const CodeRows* rows, const ptrdiff_t* taps, Py_ssize_t tap_count) noexcept nogil
        void (*dequantize)(const CodeRows* rows, int zero, float scale, int is_signed) noexcept nogil
        void (*total)(const CodeRows* rows, int zero, float scale) noexcept nogil
