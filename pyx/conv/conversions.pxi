# Conversions between element types. Each kind runs as a stage of a chain, or as a step of its own.

from weebill._kernels.int8_pixels cimport Int8PixelsMicrokernels, Int8Rows
from weebill._kernels.linear cimport LinearMicrokernels, Quantization, ScaledRows, read_quantization
from weebill._kernels.stream cimport Call, Kernel, Operand, ceil_div

from weebill import costs


cdef extern from "convert.h" nogil:
    struct CastMicrokernels "convert_microkernels":
        void (*narrow)(void* y, const void* x, ptrdiff_t count) noexcept nogil
        void (*widen)(void* y, const void* x, ptrdiff_t count) noexcept nogil

cpdef enum:
    QUANTIZE, DEQUANTIZE, REQUANTIZE, LOOK_UP, NARROW, WIDEN

# For each kind: its name in a profile, and the bytes in an element of its input and of its result.
cdef tuple CONVERSIONS = (
    ("quantize", 4, 1), ("dequantize", 1, 4), ("requantize", 4, 4), ("table", 1, 1), ("to float16", 4, 2),
    ("to float32", 2, 4),
)

# The operands of a conversion. All may be omitted, but for the table of LOOK_UP.
cdef enum:
    SCALE, ZERO_POINT  # computed in the run, for a spec without `params`
    FACTORS  # one for each channel, by which floats are multiplied before they are rounded
    TABLE  # an entry for each quantized value: a byte for LOOK_UP, and a float for REQUANTIZE
    CONVERSION_OPERANDS

cdef enum:
    CONVERTED_IN_A_TASK = 8192

cdef struct Converter:
    int kind
    bint is_signed, zero_point_is_signed, is_static
    Quantization params
    Py_ssize_t x_itemsize, y_itemsize
    const LinearMicrokernels* linear
    const Int8PixelsMicrokernels* int8
    const CastMicrokernels* casts


cdef str prepare_converter(Converter* converter, Isa isa, spec):
    """Fill in a converter from a `Conversion` of runtime/lowering/conversions.py, and return its name."""
    converter.kind, converter.is_signed, converter.is_static = spec.kind, spec.is_signed, spec.params is not None
    converter.zero_point_is_signed = spec.zero_point_is_signed
    if converter.is_static:
        scale, zero_point, highest = spec.params
        converter.params = Quantization(scale, -zero_point, highest - zero_point, False)
    converter.linear = <const LinearMicrokernels*>isa.microkernels("linear")
    converter.int8 = <const Int8PixelsMicrokernels*>isa.microkernels("int8_pixels")
    converter.casts = <const CastMicrokernels*>isa.microkernels("convert")
    name, converter.x_itemsize, converter.y_itemsize = CONVERSIONS[converter.kind]
    return name


cdef void convert(const Converter* self, const Operand* operands, Int8Rows rows, Py_ssize_t channel) noexcept nogil:
    """Convert some pixels, whose first channel has the factor at position `channel`."""
    cdef Quantization params = self.params
    cdef ScaledRows scaled = ScaledRows(<const float*>rows.x, NULL, rows.x_stride, rows.pixels, rows.channels)
    cdef Py_ssize_t pixel
    if not self.is_static:
        params = read_quantization(operands + SCALE, self.zero_point_is_signed, False)
    if operands[FACTORS].data:
        scaled.factors = &floats(operands[FACTORS])[channel]
    if self.kind == QUANTIZE:
        self.linear.quantize(&params, &scaled, <uint8_t*>rows.y, rows.y_stride, self.is_signed)
    elif self.kind == DEQUANTIZE:
        self.int8.dequantize(&rows, <int>-params.low, params.scale, self.is_signed)
    elif self.kind == REQUANTIZE:
        self.linear.requantize(&params, &scaled, <float*>rows.y, <const float*>operands[TABLE].data)
    elif self.kind == LOOK_UP:
        self.int8.look_up(&rows, &uint8s(operands[TABLE])[0])
    else:
        if rows.x_stride == rows.channels == rows.y_stride:
            rows.pixels, rows.channels = 1, rows.pixels * rows.channels
        for pixel in range(rows.pixels):
            (self.casts.narrow if self.kind == NARROW else self.casts.widen)(
                <char*>rows.y + pixel * rows.y_stride * self.y_itemsize,
                <const char*>rows.x + pixel * rows.x_stride * self.x_itemsize,
                rows.channels,
            )


@cython.final
cdef class ConvertStage(Lines):
    """REQUANTIZE and LOOK_UP change a link in place, and the other kinds make a new one. It has no epilogue.

    The factors are repeated for `spec.run` pixels. So many adjacent pixels are converted as one, to fill the vectors.
    """

    cdef Converter converter
    cdef Py_ssize_t pixels_in_run

    def __init__(self, Isa isa, spec, epilogue):
        self.name, self.operand_count = prepare_converter(&self.converter, isa, spec), CONVERSION_OPERANDS
        self.pixels_in_run = spec.run

    cdef void visit(self, const Band* band, const Line* line) noexcept nogil:
        cdef const Py_ssize_t* x_pitch = &self.x.pitch[0]
        cdef Py_ssize_t corner, y_stride = self.y.pitch[line.axis]
        cdef Int8Rows rows = Int8Rows(line.y, line.y, y_stride, y_stride, line.pixels, line.channels)
        if self.converter.kind not in (REQUANTIZE, LOOK_UP):
            corner = band.x.origin + line.row * x_pitch[0] + line.depth * x_pitch[1] + line.column * x_pitch[2]
            rows.x, rows.x_stride = address(&band.x, &self.x, corner + line.channel), x_pitch[line.axis]
        if self.pixels_in_run > 1 and rows.x_stride == rows.channels == y_stride:
            self.convert_runs(band.operands, rows)
        else:
            convert(&self.converter, band.operands, rows, line.channel - self.first)

    cdef void convert_runs(self, const Operand* operands, Int8Rows rows) noexcept nogil:
        cdef Py_ssize_t count = rows.pixels * rows.channels, run = self.pixels_in_run * rows.channels
        cdef Py_ssize_t rest = count % run
        convert(&self.converter, operands, Int8Rows(rows.x, rows.y, run, run, count // run, run), 0)
        if rest:
            rows.x = <const char*>rows.x + (count - rest) * self.converter.x_itemsize
            rows.y = <char*>rows.y + (count - rest) * self.converter.y_itemsize
            convert(&self.converter, operands, Int8Rows(rows.x, rows.y, rest, rest, 1, rest), 0)


@cython.final
cdef class ConvertStep(Kernel):
    """Converts `count` adjacent elements. Operands: the result, the input, and those of a conversion but factors."""

    cdef Converter converter
    cdef Py_ssize_t count

    def __init__(self, Isa isa, spec, Py_ssize_t count):
        self.name = prepare_converter(&self.converter, isa, spec)
        self.count, self.tasks = count, ceil_div(count, CONVERTED_IN_A_TASK)
        self.cost, self.flops = costs.CONVERT * count, count

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] y = uint8s(call.operands[0]), x = uint8s(call.operands[1])
        cdef Py_ssize_t start = index * CONVERTED_IN_A_TASK
        cdef Py_ssize_t count = min(<Py_ssize_t>CONVERTED_IN_A_TASK, self.count - start)
        cdef Int8Rows row = Int8Rows(
            &x[start * self.converter.x_itemsize], &y[start * self.converter.y_itemsize], count, count, 1, count
        )
        convert(&self.converter, call.operands + 2, row, 0)
        return 0
