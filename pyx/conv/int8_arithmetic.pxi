from weebill._kernels.int8_pixels cimport Int8Operation, Int8PixelsMicrokernels, Int8Rows


@cython.final
cdef class Int8Arithmetic(Lines):
    """Adds the operand to an int8 link, or multiplies the link by it, and quantizes the result.

    The operand is int8 too, and has four strides and adjacent channels.
    """

    cdef const Int8PixelsMicrokernels* microkernels
    cdef Int8Operation arithmetic
    cdef Py_ssize_t[4] strides

    def __init__(self, Isa isa, spec, epilogue):
        cdef Int8Operation* c = &self.arithmetic
        self.microkernels = <const Int8PixelsMicrokernels*>isa.microkernels("int8_pixels")
        self.strides = spec.strides[:4]
        c.multiplies = spec.combination == COMBINE_MULTIPLY
        c.y_zero, c.x_zero = spec.zero_points
        c.y_factor, c.x_factor = spec.factors
        c.rounding.reciprocal, c.rounding.zero, c.rounding.least, c.rounding.most = spec.rounding
        self.name, self.operand_count = "int8 multiply" if c.multiplies else "int8 add", 1

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef Py_ssize_t at = band.image * self.strides[0] + line.row * self.strides[1] + line.depth * self.strides[2]
        cdef const void* x = &uint8s(band.operands[0])[at + line.column * self.strides[3] + line.channel - self.first]
        cdef Int8Rows rows = Int8Rows(
            x, line.y, self.strides[1 + line.axis], self.y.pitch[line.axis], line.pixels, line.channels
        )
        self.microkernels.combine(&rows, &self.arithmetic)
