"""The stages of a chain that work on a link pixel by pixel: they load, combine, map, convert and store it."""

cimport cython
from libc.stdint cimport uint8_t, uint16_t
from libc.string cimport memcpy

from weebill._kernels.chain cimport FLOAT16, INT8, Band, Stage, address
from weebill._kernels.gemm cimport element, float_microkernels, skip
from weebill._kernels.pixels cimport CombineCall, PixelsMicrokernels
from weebill._kernels.stream cimport Isa, floats, uint8s
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.unary cimport UnaryMicrokernels


cdef extern from "pixels.h":
    cpdef enum:
        COMBINE_ASSIGN, COMBINE_ADD, COMBINE_MULTIPLY, COMBINE_DIVIDE

cdef extern from "rounding.h":
    cpdef enum:
        INT8_OFFSET


cdef enum:
    TENSOR, GATE  # the operands of a Load

cdef struct Line:
    Py_ssize_t row, depth, column  # where it starts
    Py_ssize_t pixels, channel, channels
    int axis  # along which it runs
    void* y


cdef void transpose(
    const TransposeMicrokernels* microkernels, Py_ssize_t itemsize, void* y, Py_ssize_t y_stride,
    const void* x, Py_ssize_t x_stride, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Transpose a block as simd/transpose.h does, for elements of any size."""
    cdef Py_ssize_t row, column
    if itemsize == sizeof(float):
        microkernels.block(<float*>y, y_stride, <const float*>x, x_stride, rows, columns)
        return
    for column in range(columns):
        if itemsize == 1:
            for row in range(rows):
                (<uint8_t*>y)[column * y_stride + row] = (<const uint8_t*>x)[row * x_stride + column]
        else:
            for row in range(rows):
                (<uint16_t*>y)[column * y_stride + row] = (<const uint16_t*>x)[row * x_stride + column]


cdef void copy_pixels(
    char* y, Py_ssize_t y_stride, const char* x, Py_ssize_t x_stride, Py_ssize_t pixels, Py_ssize_t repeat,
    Py_ssize_t nbytes
) noexcept nogil:
    """Copy each pixel of x to `repeat` pixels of y. Strides count bytes."""
    cdef Py_ssize_t pixel, left = repeat
    if repeat == 1 and x_stride == nbytes == y_stride:
        pixels, nbytes = 1, pixels * nbytes
    for pixel in range(pixels):
        memcpy(y + pixel * y_stride, x, nbytes)
        left -= 1
        if not left:
            left, x = repeat, x + x_stride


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
        cdef bint signal = self.y.size[1] == 1 == self.y.size[2] and not self.by_pixel
        cdef const Py_ssize_t* pitch = &self.y.pitch[0]
        cdef Py_ssize_t row, depth, corner
        cdef Line line
        line.channel = max(self.first, band.first)
        line.channels = min(self.last, band.last) - line.channel
        if line.channels <= 0:
            return
        corner, line.column = band.y.origin + band.left * pitch[2] + line.channel, band.left
        line.axis = 0 if signal else 2
        line.pixels = band.stop - band.start if signal else band.right - band.left
        for row in range(band.start, band.start + 1 if signal else band.stop):
            for depth in range(self.y.size[1]):
                line.row, line.depth = row, depth
                line.y = address(&band.y, &self.y, corner + row * pitch[0] + depth * pitch[1])
                self.visit(band, &line)

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        pass


@cython.final
cdef class Load(Lines):
    """Assigns, adds or multiplies a tensor, with each pixel repeated as in nearest upsampling, and an optional gate.

    The tensor's five strides are for image, space and channel. Either its channels are adjacent, or it is only
    assigned, as it is, and its pixels are adjacent. `spec.gate` is the gate's stride from image to image, or None. The
    tensor has the link's element type, and int8 is only assigned.
    """

    cdef const PixelsMicrokernels* microkernels
    cdef const TransposeMicrokernels* transpose
    cdef Py_ssize_t[5] strides
    cdef Py_ssize_t[3] repeat
    cdef Py_ssize_t gate_stride
    cdef int combination

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const PixelsMicrokernels*>float_microkernels(isa, "pixels", self.y.element == FLOAT16)
        self.strides = spec.strides
        self.repeat = spec.repeat
        self.combination = spec.combination
        self.name = ("load", "add", "multiply", "divide")[self.combination]
        self.gate_stride = spec.gate or 0
        self.operand_count = 2
        self.by_pixel, self.reach[2].granule = self.repeat[0] > 1, self.repeat[2]
        if self.strides[4] != 1:
            self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        elif spec.repeat == (1, 1, 1) and spec.gate is None and not (self.epilogue.kind or self.epilogue.affine):
            self.source = spec.strides[:4]

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef uint8_t[::1] source = uint8s(band.operands[TENSOR])
        cdef Py_ssize_t size = self.y.itemsize, pitch = self.y.pitch[line.axis], stride = self.strides[1 + line.axis]
        cdef Py_ssize_t repeat = self.repeat[line.axis]
        cdef const void* x = &source[size * (
            band.image * self.strides[0]
            + line.row // self.repeat[0] * self.strides[1]
            + line.depth // self.repeat[1] * self.strides[2]
            + line.column // self.repeat[2] * self.strides[3]
            + (line.channel - self.first) * self.strides[4]
        )]
        if self.transpose:
            transpose(self.transpose, size, line.y, pitch, x, self.strides[4], line.channels, line.pixels)
            return
        if self.y.element == INT8:
            copy_pixels(<char*>line.y, size * pitch, <char*>x, size * stride, line.pixels, repeat, size * line.channels)
            return
        cdef CombineCall call = CombineCall(
            <const float*>x,
            <float*>line.y,
            stride,
            pitch,
            line.pixels,
            repeat,
            line.channels,
            self.combination,
            self.epilogue,
            element(band.operands[GATE], band.image * self.gate_stride + line.channel - self.first, size),
        )
        self.microkernels.combine(&call)


@cython.final
cdef class Map(Lines):
    """Applies a function by its unary microkernel, if `spec.kind` is not 0, and then the epilogue."""

    cdef const PixelsMicrokernels* microkernels
    cdef const UnaryMicrokernels* unary
    cdef int kind
    cdef float alpha, beta

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const PixelsMicrokernels*>float_microkernels(isa, "pixels", self.y.element == FLOAT16)
        self.unary = <const UnaryMicrokernels*>float_microkernels(isa, "unary", self.y.element == FLOAT16)
        self.kind, self.alpha, self.beta = spec.kind, spec.alpha, spec.beta
        self.name = "unary"

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef Py_ssize_t _, pitch = self.y.pitch[line.axis]
        cdef float* y = <float*>line.y
        cdef CombineCall call = CombineCall(
            y, y, pitch, pitch, line.pixels, 1, line.channels, COMBINE_ASSIGN, self.epilogue, NULL
        )
        # The gaps between the pixels of a link in the scratch are nobody's, so one long row can run through them.
        # Between the rows of a picture that is one pixel wide, there may be borders instead.
        cdef bint gaps = self.y.in_scratch and pitch == self.y.pitch[2]
        cdef bint whole = line.channels == self.y.channels and (pitch == line.channels or gaps)
        if self.kind and whole:
            pitch = (line.pixels - 1) * pitch + line.channels
            self.unary.row(self.kind, y, y, pitch, self.alpha, self.beta)
        elif self.kind:
            for _ in range(line.pixels):
                self.unary.row(self.kind, y, y, line.channels, self.alpha, self.beta)
                y = skip(y, pitch, self.y.itemsize)
        if self.epilogue.kind or self.epilogue.affine:
            self.microkernels.combine(&call)


@cython.final
cdef class Store(Lines):
    """Stores a link in its operand, which has five strides like a Load's, and adjacent pixels."""

    cdef const TransposeMicrokernels* transpose
    cdef Py_ssize_t[5] strides

    def __init__(self, Isa isa, spec, epilogue):
        self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.strides = spec.strides
        self.name = "store"
        self.operand_count = 1

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef uint8_t[::1] destination = uint8s(band.operands[0])
        cdef Py_ssize_t size = self.y.itemsize, pitch = self.y.pitch[line.axis]
        cdef void* y = &destination[size * (
            band.image * self.strides[0]
            + line.row * self.strides[1]
            + line.depth * self.strides[2]
            + line.column * self.strides[3]
            + line.channel * self.strides[4]
        )]
        transpose(self.transpose, size, y, self.strides[4], line.y, pitch, line.pixels, line.channels)


include "conversions.pxi"
include "int8_arithmetic.pxi"
