# simd/pixels.h documents these.

from weebill._kernels.gemm cimport Epilogue


cdef extern from "pixels.h" nogil:
    struct CombineCall "combine_call":
        const float* x
        float* y
        Py_ssize_t x_stride, y_stride, pixels, repeat, channels
        int combination
        Epilogue epilogue
        const float* gate

    struct WindowCall "window_call":
        const float* x
        float* y
        Py_ssize_t x_stride, y_stride, x_line_stride, y_line_stride, lines, pixels, channels
        const ptrdiff_t* taps
        Py_ssize_t tap_count
        const float* weights
        const float* bias
        int reduction
        Epilogue epilogue
        Py_ssize_t row, row_step, rows

    struct PixelsMicrokernels "pixels_microkernels":
        void (*combine)(const CombineCall* call) noexcept nogil
        void (*window)(const WindowCall* call) noexcept nogil
        bint (*slide)(const WindowCall* call, int width, int step) noexcept nogil
