"""The stages of a chain that work on a link pixel by pixel: loading, combining, mapping and storing it."""

cimport cython

from weebill._kernels.chain cimport Band, Stage
from weebill._kernels.pixels cimport CombineCall, PixelsTiles
from weebill._kernels.stream cimport Isa, floats
from weebill._kernels.transpose cimport TransposeTiles
from weebill._kernels.unary cimport UnaryTiles


cdef extern from "pixels.h":
    cpdef enum:
        COMBINE_ASSIGN, COMBINE_ADD, COMBINE_MULTIPLY


cdef struct Line:
    Py_ssize_t row, depth  # where it starts
    Py_ssize_t pixels, channel, channels
    int axis  # along which it runs
    float* y


cdef class Lines(Stage):
    """A stage that visits the lines of a band, in the channels from `spec.first` to `spec.last`.

    A line runs along the width, or along the rows of a signal.
    """

    cdef Py_ssize_t first, last
    cdef bint by_pixel  # the rows of a signal must not be taken as one line
    cdef readonly object source  # the strides of a channels-last operand that the link merely copies, or None

    def __cinit__(self, isa, spec, epilogue):
        self.first, self.last = spec.first, spec.last

    cdef void run(self, const Band* band) noexcept nogil:
        cdef float[::1] y = floats(band.y.memory)
        cdef bint signal = self.y.size[1] == 1 == self.y.size[2] and not self.by_pixel
        cdef Py_ssize_t row, depth
        cdef Line line
        line.channel = max(self.first, band.first)
        line.channels = min(self.last, band.last) - line.channel
        if line.channels <= 0:
            return
        line.axis = 0 if signal else 2
        line.pixels = band.stop - band.start if signal else self.y.size[2]
        for row in range(band.start, band.start + 1 if signal else band.stop):
            for depth in range(self.y.size[1]):
                line.row, line.depth = row, depth
                line.y = &y[band.y.origin + row * self.y.pitch[0] + depth * self.y.pitch[1] + line.channel]
                self.visit(band, &line)

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        pass


@cython.final
cdef class Load(Lines):
    """Operands: a tensor to assign, add or multiply, with each pixel repeated as in nearest upsampling; a gate or none.

    Its five strides are for image, space and channel. Either its channels are adjacent, or it is only assigned, as it
    is, and its pixels are adjacent. `spec.gate` is the gate's stride from image to image, or None.
    """

    cdef const PixelsTiles* tiles
    cdef const TransposeTiles* transpose
    cdef Py_ssize_t[5] strides
    cdef Py_ssize_t[3] repeat
    cdef Py_ssize_t gate_stride
    cdef int combination

    def __init__(self, Isa isa, spec, epilogue):
        self.tiles = <const PixelsTiles*>isa.tiles("pixels")
        self.strides = spec.strides
        self.repeat = spec.repeat
        self.combination = spec.combination
        self.name = ("load", "add", "multiply")[self.combination]
        self.gate_stride = spec.gate or 0
        self.operand_count = 2
        self.by_pixel = self.repeat[0] > 1
        if self.strides[4] != 1:
            self.transpose = <const TransposeTiles*>isa.tiles("transpose")
        elif spec.repeat == (1, 1, 1) and spec.gate is None and not (self.epilogue.kind or self.epilogue.affine):
            self.source = spec.strides[:4]

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef float[::1] source = floats(band.operands[0]), gate = floats(band.operands[1])
        cdef const float* x = &source[
            band.image * self.strides[0]
            + line.row // self.repeat[0] * self.strides[1]
            + line.depth // self.repeat[1] * self.strides[2]
            + (line.channel - self.first) * self.strides[4]
        ]
        if self.transpose:
            self.transpose.block(line.y, self.y.pitch[line.axis], x, self.strides[4], line.channels, line.pixels)
            return
        cdef CombineCall call = CombineCall(
            x,
            line.y,
            self.strides[1 + line.axis],
            self.y.pitch[line.axis],
            line.pixels,
            self.repeat[line.axis],
            line.channels,
            self.combination,
            self.epilogue,
            NULL,
        )
        if band.operands[1].data:
            call.gate = &gate[band.image * self.gate_stride + line.channel - self.first]
        self.tiles.combine(&call)


@cython.final
cdef class Map(Lines):
    """Applies a function of the unary tile, if `spec.kind` is not 0, and then the epilogue."""

    cdef const PixelsTiles* tiles
    cdef const UnaryTiles* unary
    cdef int kind
    cdef float alpha, beta

    def __init__(self, Isa isa, spec, epilogue):
        self.tiles = <const PixelsTiles*>isa.tiles("pixels")
        self.unary = <const UnaryTiles*>isa.tiles("unary")
        self.kind, self.alpha, self.beta = spec.kind, spec.alpha, spec.beta
        self.name = "unary"

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef Py_ssize_t pixel, pitch = self.y.pitch[line.axis]
        cdef CombineCall call = CombineCall(
            line.y, line.y, pitch, pitch, line.pixels, 1, line.channels, COMBINE_ASSIGN, self.epilogue, NULL
        )
        # The gaps between the pixels of a link in the scratch are nobody's, so one long row can run through them.
        # Between the rows of a picture that is one pixel wide, there may be borders instead.
        cdef bint gaps = self.y.in_scratch and pitch == self.y.pitch[2]
        cdef bint whole = line.channels == self.y.channels and (pitch == line.channels or gaps)
        if self.kind and whole:
            pitch = (line.pixels - 1) * pitch + line.channels
            self.unary.row(self.kind, line.y, line.y, pitch, self.alpha, self.beta)
        elif self.kind:
            for pixel in range(line.pixels):
                self.unary.row(
                    self.kind, line.y + pixel * pitch, line.y + pixel * pitch, line.channels, self.alpha, self.beta
                )
        if self.epilogue.kind or self.epilogue.affine:
            self.tiles.combine(&call)


@cython.final
cdef class Store(Lines):
    """Operand: the destination, with five strides like a Load's, and adjacent pixels."""

    cdef const TransposeTiles* transpose
    cdef Py_ssize_t[5] strides

    def __init__(self, Isa isa, spec, epilogue):
        self.transpose = <const TransposeTiles*>isa.tiles("transpose")
        self.strides = spec.strides
        self.name = "store"
        self.operand_count = 1

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef float[::1] destination = floats(band.operands[0])
        cdef float* y = &destination[
            band.image * self.strides[0]
            + line.row * self.strides[1]
            + line.depth * self.strides[2]
            + line.channel * self.strides[4]
        ]
        self.transpose.block(y, self.strides[4], line.y, self.y.pitch[line.axis], line.pixels, line.channels)


include "requantize.pxi"
