"""Per-tensor quantization: floats to the 8-bit codes of one scale and zero point, and back.

A task converts a run of elements or a block of rows of its own. The stream's OpenMP threads share out the tasks
(stream/threads.pxi). A minimum and a maximum take two steps, one for each run and one over the runs.
"""

cimport cython
from libc.math cimport rintf

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, octets
from weebill._kernels.views cimport float_rows, int_rows

from weebill import costs


cdef extern from "integer.h":
    enum:
        WEIGHTS_PAIRED

cdef enum:
    PIECE = 8192  # elements in a task


cdef class Pieces(Kernel):
    """A kernel on `count` adjacent elements, whose subclass gives `piece`."""

    cdef const LinearMicrokernels* microkernels
    cdef Py_ssize_t count

    def __cinit__(self, Isa isa, Py_ssize_t count, *_):
        self.microkernels = <const LinearMicrokernels*>isa.microkernels("linear")
        self.count, self.tasks = count, ceil_div(count, PIECE)
        self.cost, self.flops = costs.CONVERT * count, count

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        self.piece(call.operands, index * PIECE, min(PIECE, self.count - index * PIECE))
        return 0

    cdef void piece(self, const Operand* operands, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        pass


@cython.final
cdef class Coding(Pieces):
    """Floats to 8-bit codes, or back. Operands: the result, the input, the scale and the zero point."""

    cdef bint to_codes, is_signed

    def __init__(self, isa, count, bint to_codes, bint is_signed):
        self.to_codes, self.is_signed = to_codes, is_signed
        self.name = "quantize" if to_codes else "dequantize"

    cdef void piece(self, const Operand* operands, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef uint8_t[::1] codes = octets(operands[not self.to_codes])
        cdef float[::1] values = floats(operands[self.to_codes])
        cdef Quantization parameters = read_quantization(operands + 2, self.is_signed, False)
        cdef ScaledRows row = ScaledRows(&values[start], NULL, count, 1, count)
        if self.to_codes:
            self.microkernels.quantize(&parameters, &row, &codes[start], count, self.is_signed)
        else:
            self.microkernels.dequantize(&parameters, &values[start], &codes[start], count, self.is_signed)


@cython.final
cdef class RequantizeKernel(Pieces):
    """Floats to steps and back, by (scale, low, high). Operands: the result, the input, and a table or None."""

    cdef Quantization parameters

    def __init__(self, isa, count, tuple parameters):
        self.parameters.scale, self.parameters.low, self.parameters.high = parameters
        self.name = "requantize"

    cdef void piece(self, const Operand* operands, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef float[::1] y = floats(operands[0])
        cdef const float[::1] x = floats(operands[1])
        cdef ScaledRows row = ScaledRows(&x[start], NULL, count, 1, count)
        self.microkernels.requantize(&self.parameters, &row, &y[start], <const float*>operands[2].data)


@cython.final
cdef class Extents(Pieces):
    """Operands: room for the least and the greatest float of each task, and the floats."""

    def __init__(self, isa, count):
        self.name, self.cost = "extents", costs.SCAN * self.count

    cdef void piece(self, const Operand* operands, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef float[:, ::1] y = float_rows(operands[0], self.tasks, 2, 2)
        cdef const float[::1] x = floats(operands[1])
        self.microkernels.extent(&y[start // PIECE, 0], &x[start], count)


@cython.final
cdef class FitRange(Kernel):
    """The scale and the zero point of uint8 that just hold `count` floats. Operands: those two, and the floats."""

    cdef const LinearMicrokernels* microkernels
    cdef Py_ssize_t count

    def __init__(self, Isa isa, Py_ssize_t count):
        self.microkernels = <const LinearMicrokernels*>isa.microkernels("linear")
        self.name, self.count, self.tasks, self.cost = "fit range", count, 1, costs.SCAN * count

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] scale = floats(call.operands[0])
        cdef const float[::1] x = floats(call.operands[2])
        cdef uint8_t[::1] zero_point = octets(call.operands[1])
        cdef float[2] extent
        self.microkernels.extent(extent, &x[0], self.count)
        scale[0] = (extent[1] - extent[0]) / <float>255
        if scale[0] == 0:
            scale[0] = 1
        cdef float zero = rintf(-extent[0] / scale[0])
        zero_point[0] = <uint8_t>min(zero, <float>255) if zero > 0 else 0
        return 0


@cython.final
cdef class PackActivations(Kernel):
    """Quantizes the rows of a matrix for the integer microkernels, `words` to a row.

    Operands: the packed activations, the floats, the scale, the zero point, and a factor for each column or None.
    """

    cdef const LinearMicrokernels* microkernels
    cdef Py_ssize_t rows, count, words, block
    cdef bint is_signed, already_quantized

    def __init__(
        self, Isa isa, Py_ssize_t rows, Py_ssize_t count, Py_ssize_t words, bint is_signed, bint already_quantized,
        int traits
    ):
        self.microkernels = <const LinearMicrokernels*>isa.microkernels("linear")
        if traits & WEIGHTS_PAIRED and self.microkernels.paired:
            self.microkernels = self.microkernels.paired
        self.rows, self.count, self.words = rows, count, words
        self.is_signed, self.already_quantized = is_signed, already_quantized
        self.block = ceil_div(PIECE // 2, count)
        self.name, self.tasks = "quantize", ceil_div(rows, self.block)
        self.flops = <double>rows * count
        self.cost = costs.CONVERT * self.flops

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef int32_t[:, ::1] y = int_rows(call.operands[0], self.rows, self.words, self.words)
        cdef const float[:, ::1] x = float_rows(call.operands[1], self.rows, self.count, self.count)
        cdef Py_ssize_t first = index * self.block, count = min(self.block, self.rows - first)
        cdef Quantization parameters = read_quantization(call.operands + 2, self.is_signed, self.already_quantized)
        cdef const float* factors = <const float*>call.operands[4].data
        cdef ScaledRows rows = ScaledRows(&x[first, 0], factors, self.count, count, self.count)
        self.microkernels.pack(&parameters, &rows, &y[first, 0], self.words)
        return 0
