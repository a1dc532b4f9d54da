# simd/int8_pixels.h and rounding.h document these.

from libc.stdint cimport uint8_t


cdef extern from "int8_pixels.h" nogil:
    struct Rounding "rounding":
        float reciprocal
        int zero, least, most

    struct Int8Rows "int8_rows":
        const void* x
        void* y
        Py_ssize_t x_stride, y_stride, pixels, channels

    struct Int8Operation "int8_operation":
        int multiplies, y_zero, x_zero
        float y_factor, x_factor
        Rounding rounding

    struct Int8PixelsMicrokernels "int8_pixels_microkernels":
        void (*look_up)(const Int8Rows* rows, const uint8_t* table) noexcept nogil
        void (*combine)(const Int8Rows* rows, const Int8Operation* arithmetic) noexcept nogil
        void (*largest)(const Int8Rows* rows, const ptrdiff_t* taps, Py_ssize_t tap_count) noexcept nogil
        void (*dequantize)(const Int8Rows* rows, int zero, float scale, int is_signed) noexcept nogil
        void (*total)(const Int8Rows* rows, int zero, float scale) noexcept nogil
