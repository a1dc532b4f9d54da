from weebill._kernels.linear cimport Grid, GridRows, GridTiles


@cython.final
cdef class RequantizeStage(Lines):
    """Rounds to `spec.grid`, and then applies the epilogue. Operands: a table, and a factor for each channel.

    Either may be omitted; simd/grid.h says what they do.
    """

    cdef const GridTiles* tiles
    cdef const PixelsTiles* pixels
    cdef Grid grid

    def __init__(self, Isa isa, spec, epilogue):
        self.tiles = <const GridTiles*>isa.tiles("grid")
        self.pixels = <const PixelsTiles*>isa.tiles("pixels")
        self.grid.scale, self.grid.low, self.grid.high = spec.grid
        self.name, self.operand_count = "requantize", 2

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef float[::1] factors = floats(band.operands[1])
        cdef Py_ssize_t pitch = self.y.pitch[line.axis]
        cdef float* y = <float*>line.y
        cdef GridRows rows = GridRows(y, NULL, pitch, line.pixels, line.channels)
        cdef CombineCall call = CombineCall(
            y, y, pitch, pitch, line.pixels, 1, line.channels, COMBINE_ASSIGN, self.epilogue, NULL
        )
        if band.operands[1].data:
            rows.factors = &factors[line.channel - self.first]
        self.tiles.requantize(&self.grid, &rows, y, <const float*>band.operands[0].data)
        if self.epilogue.kind or self.epilogue.affine:
            self.pixels.combine(&call)
