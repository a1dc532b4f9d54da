from libc.stdint cimport uint8_t


cdef extern from "transpose.h" nogil:
    struct TransposeMicrokernels "transpose_microkernels":
        void (*block)(
            float* y, Py_ssize_t y_stride, const float* x, Py_ssize_t x_stride, Py_ssize_t rows, Py_ssize_t columns
        ) noexcept nogil
        void (*interleave_bytes)(
            uint8_t* y, const uint8_t* x, Py_ssize_t x_stride, Py_ssize_t count, int planes
        ) noexcept nogil
