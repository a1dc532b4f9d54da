# simd/linear.h documents these.

from libc.math cimport rintf
from libc.stdint cimport int32_t, uint8_t

from weebill._kernels.stream cimport Operand


cdef extern from "linear.h" nogil:
    struct Quantization "quantization":
        float scale, low, high
        int already_quantized

    struct ScaledRows "scaled_rows":
        const float* x
        const float* factors
        Py_ssize_t x_stride, rows, count

    struct LinearMicrokernels "linear_microkernels":
        void (*quantize)(
            const Quantization* q, const ScaledRows* x, uint8_t* y, Py_ssize_t y_stride, int is_signed
        ) noexcept nogil
        void (*requantize)(const Quantization* q, const ScaledRows* x, float* y, const float* table) noexcept nogil
        void (*extent)(float* y, const float* x, Py_ssize_t count) noexcept nogil


cdef inline Quantization read_quantization(
    const Operand* operands, bint is_signed, bint already_quantized
) noexcept nogil:
    """Return the quantization of 8-bit values, from two operands: a scale and a zero point. Either may be omitted."""
    cdef float scale = (<const float*>operands[0].data)[0] if operands[0].data else 1
    cdef int zero = ((<const uint8_t*>operands[1].data)[0] if operands[1].data else 0) ^ (0x80 if is_signed else 0)
    return Quantization(scale, -zero, 255 - zero, already_quantized)


cdef inline Quantization fit_quantization(
    const LinearMicrokernels* microkernels, const float* x, Py_ssize_t count
) noexcept nogil:
    """Return the quantization to uint8 that just holds some floats and 0, as DynamicQuantizeLinear finds it."""
    cdef float[2] extent
    microkernels.extent(extent, x, count)
    cdef float scale = (extent[1] - extent[0]) / <float>255
    if scale == 0:
        scale = 1
    cdef float zero = rintf(-extent[0] / scale)
    zero = min(zero, <float>255) if zero > 0 else 0
    return Quantization(scale, -zero, 255 - zero, False)
