# simd/grid.h documents these.

from libc.stdint cimport int32_t, uint8_t

from weebill._kernels.stream cimport Operand


cdef extern from "grid.h" nogil:
    struct Grid "grid":
        float scale, low, high
        int on_grid

    struct GridRows "grid_rows":
        const float* x
        const float* factors
        Py_ssize_t x_stride, rows, count

    struct GridTiles "grid_tiles":
        void (*cells)(const Grid* grid, const GridRows* x, int32_t* y, Py_ssize_t y_stride) noexcept nogil
        void (*quantize)(
            const Grid* grid, const GridRows* x, uint8_t* y, Py_ssize_t y_stride, int is_signed
        ) noexcept nogil
        void (*dequantize)(const Grid* grid, float* y, const uint8_t* x, Py_ssize_t count, int is_signed) noexcept nogil
        void (*requantize)(const Grid* grid, const GridRows* x, float* y, const float* table) noexcept nogil
        void (*extent)(float* y, const float* x, Py_ssize_t count) noexcept nogil
        const GridTiles* paired


cdef inline Grid read_grid(const Operand* operands, bint is_signed, bint on_grid) noexcept nogil:
    """The grid of 8-bit codes that two operands give: a scale and a zero point. Either may be omitted."""
    cdef float scale = (<const float*>operands[0].data)[0] if operands[0].data else 1
    cdef int zero = ((<const uint8_t*>operands[1].data)[0] if operands[1].data else 0) ^ (0x80 if is_signed else 0)
    return Grid(scale, -zero, 255 - zero, on_grid)
