@cython.final
cdef class Int8MaxPool(WindowStage):
    """Max pooling of an int8 link. It has no epilogue."""

    cdef const Int8PixelsMicrokernels* microkernels

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const Int8PixelsMicrokernels*>isa.microkernels("int8_pixels")
        self.name, self.column_unit, self.fill, self.reads_vectors = "int8 max pool", 0, -INT8_OFFSET, True

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef Int8Rows rows = Int8Rows(NULL, NULL, sweep.x_stride, sweep.y_stride, sweep.pixels, self.y.channels)
        cdef Py_ssize_t line
        for line in range(sweep.lines):
            rows.x = address(&band.x, &self.x, sweep.x + line * sweep.x_line_stride)
            rows.y = address(&band.y, &self.y, sweep.y + line * sweep.y_line_stride)
            self.microkernels.largest(&rows, self.taps, self.tap_count)


cdef enum:
    MEAN_CHANNELS = 64  # in a task: a cache line of each pixel


@cython.final
cdef class Int8Mean(Kernel):
    """Takes each channel's mean over an image. Operands: the float32 result, and a dense channels-last int8 image."""

    cdef const Int8PixelsMicrokernels* microkernels
    cdef Py_ssize_t pixels, channels, blocks
    cdef int zero
    cdef float scale

    def __init__(self, Isa isa, Py_ssize_t batch, Py_ssize_t pixels, Py_ssize_t channels, double scale, int zero):
        self.microkernels = <const Int8PixelsMicrokernels*>isa.microkernels("int8_pixels")
        self.pixels, self.channels, self.zero, self.scale = pixels, channels, zero, scale / pixels
        self.blocks = ceil_div(channels, MEAN_CHANNELS)
        self.name, self.tasks, self.flops = "int8 mean", batch * self.blocks, <double>batch * pixels * channels
        self.cost = costs.COPY_BYTE * self.flops

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0])
        cdef uint8_t[::1] x = uint8s(call.operands[1])
        cdef Py_ssize_t image = index // self.blocks * self.channels, first = index % self.blocks * MEAN_CHANNELS
        cdef Int8Rows rows = Int8Rows(
            <int8_t*>&x[image * self.pixels + first], &y[image + first], self.channels, 0, self.pixels,
            min(MEAN_CHANNELS, self.channels - first)
        )
        self.microkernels.total(&rows, self.zero, self.scale)
        return 0
