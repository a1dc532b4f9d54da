# The stages that make, change and read links of codes, pixel by pixel. simd/rounding.h says how a code is held.

from weebill._kernels.code_pixels cimport CodeArithmetic, CodePixelsMicrokernels, CodeRows
from weebill._kernels.linear cimport read_quantization


cdef class CodeLines(Lines):
    cdef const CodePixelsMicrokernels* microkernels

    def __cinit__(self, Isa isa, spec, epilogue):
        self.microkernels = <const CodePixelsMicrokernels*>isa.microkernels("code_pixels")

    cdef inline const void* before(self, const Band* band, const Line* line) noexcept nogil:
        """The same line of the link before."""
        cdef const Py_ssize_t* pitch = &self.x.pitch[0]
        cdef Py_ssize_t corner = band.x.origin + line.column * pitch[2] + line.channel
        return address(&band.x, &self.x, corner + line.row * pitch[0] + line.depth * pitch[1])

    cdef inline CodeRows rows(self, const Line* line, const void* x, Py_ssize_t x_stride) noexcept nogil:
        return CodeRows(x, line.y, x_stride, self.y.pitch[line.axis], line.pixels, line.channels)


@cython.final
cdef class QuantizeStage(CodeLines):
    """Makes codes of a link of floats. Operands: the scale, the zero point, and a factor for each channel or none."""

    cdef const LinearMicrokernels* linear
    cdef bint is_signed

    def __init__(self, Isa isa, spec, epilogue):
        self.linear = <const LinearMicrokernels*>isa.microkernels("linear")
        self.is_signed = spec.is_signed
        self.name, self.operand_count = "quantize", 3

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef float[::1] factors = floats(band.operands[2])
        cdef Quantization parameters = read_quantization(band.operands, self.is_signed, False)
        cdef const float* x = <const float*>self.before(band, line)
        cdef ScaledRows rows = ScaledRows(x, NULL, self.x.pitch[line.axis], line.pixels, line.channels)
        if band.operands[2].data:
            rows.factors = &factors[line.channel]
        self.linear.quantize(&parameters, &rows, <uint8_t*>line.y, self.y.pitch[line.axis], CODE_OFFSET)


@cython.final
cdef class DequantizeStage(CodeLines):
    """Makes floats of a link of codes. It has no epilogue."""

    cdef int zero
    cdef float scale

    def __init__(self, Isa isa, spec, epilogue):
        self.name, self.scale, self.zero = "dequantize", spec.scale, spec.zero

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef CodeRows rows = self.rows(line, self.before(band, line), self.x.pitch[line.axis])
        self.microkernels.dequantize(&rows, self.zero, self.scale)


@cython.final
cdef class LookUp(CodeLines):
    """Replaces each code by its entry in the operand, a table of 256."""

    def __init__(self, Isa isa, spec, epilogue):
        self.name, self.operand_count = "table", 1

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef CodeRows rows = self.rows(line, line.y, self.y.pitch[line.axis])
        self.microkernels.look_up(&rows, &octets(band.operands[0])[0])


@cython.final
cdef class CombineCodes(CodeLines):
    """Adds or multiplies the operand's codes, which have four strides and adjacent channels, and rounds the result."""

    cdef CodeArithmetic arithmetic
    cdef Py_ssize_t[4] strides

    def __init__(self, Isa isa, spec, epilogue):
        cdef CodeArithmetic* c = &self.arithmetic
        self.strides = spec.strides[:4]
        c.multiplies = spec.combination == COMBINE_MULTIPLY
        c.y_zero, c.x_zero = spec.zeros
        c.y_factor, c.x_factor = spec.factors
        c.rounding.reciprocal, c.rounding.zero, c.rounding.least, c.rounding.most = spec.rounding
        self.name, self.operand_count = "int8 multiply" if c.multiplies else "int8 add", 1

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef Py_ssize_t at = band.image * self.strides[0] + line.row * self.strides[1] + line.depth * self.strides[2]
        cdef const void* x = &octets(band.operands[0])[at + line.column * self.strides[3] + line.channel - self.first]
        cdef CodeRows rows = self.rows(line, x, self.strides[1 + line.axis])
        self.microkernels.combine(&rows, &self.arithmetic)
