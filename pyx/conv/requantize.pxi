from weebill._kernels.linear cimport LinearMicrokernels, Quantization, ScaledRows


@cython.final
cdef class RequantizeStage(Lines):
    """Rounds to `spec.parameters`, and then applies the epilogue. Operands: a table, and a factor for each channel.

    Either may be omitted; simd/linear.h says what they do.
    """

    cdef const LinearMicrokernels* microkernels
    cdef const PixelsMicrokernels* pixels
    cdef Quantization parameters

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const LinearMicrokernels*>isa.microkernels("linear")
        self.pixels = <const PixelsMicrokernels*>isa.microkernels("pixels")
        self.parameters.scale, self.parameters.low, self.parameters.high = spec.parameters
        self.name, self.operand_count = "requantize", 2

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef float[::1] factors = floats(band.operands[1])
        cdef Py_ssize_t pitch = self.y.pitch[line.axis]
        cdef float* y = <float*>line.y
        cdef ScaledRows rows = ScaledRows(y, NULL, pitch, line.pixels, line.channels)
        cdef CombineCall call = CombineCall(
            y, y, pitch, pitch, line.pixels, 1, line.channels, COMBINE_ASSIGN, self.epilogue, NULL
        )
        if band.operands[1].data:
            rows.factors = &factors[line.channel - self.first]
        self.microkernels.requantize(&self.parameters, &rows, y, <const float*>band.operands[0].data)
        if self.epilogue.kind or self.epilogue.affine:
            self.pixels.combine(&call)
