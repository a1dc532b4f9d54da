# What both forms of Winograd's method share: the direct sum, to which they give way where simd/winograd_guard.h says.

cdef extern from "winograd_guard.h" nogil:
    struct Inputs "winograd_inputs":
        Py_ssize_t[2] stride, extent, window, outputs
        Py_ssize_t channels
    struct Guard "winograd_guard":
        int (*is_level)(const float* x, const Inputs* inputs) noexcept nogil
        int (*is_trained)(const float* weights, Py_ssize_t count) noexcept nogil

# A stage's operands.
cdef enum:
    WEIGHTS, BIAS, DIRECT_WEIGHTS

# Some outputs of a band: `rows` by `pixels`, with the rows `step` apart.
cdef struct Patch:
    Py_ssize_t row, pixel, rows, pixels, step


cdef class WinogradStage(Stage):
    """This is the base class of the stages that convolve by Winograd's method.

    Operands: the weights as the subclass wants them; the bias, or none; the weights in the direct method's panels.

    `spec.direct` is the direct method's own spec. A subclass sets `guard` and `inputs.extent`, and gives `run_tiles`.
    """

    cdef const GemmMicrokernels* gemm
    cdef const Guard* guard
    cdef Inputs inputs
    cdef ptrdiff_t* direct_taps
    cdef Py_ssize_t direct_width, fold, dilation
    cdef Py_ssize_t[2] pads

    def __cinit__(self, isa, spec, epilogue):
        window = spec.direct.window
        self.gemm = float_gemm(isa, self.y.element == FLOAT16)
        self.direct_width, self.fold, self.dilation = spec.direct.width, spec.direct.fold, window.dilations[0]
        self.inputs.window, self.pads = window.kernel[::2], window.pads[::2]
        self.weight_bytes = spec.weight_bytes
        self.operand_count = 3
        self.reads_vectors = self.flushes_subnormals = True

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef Py_ssize_t tap, across = self.inputs.window[1], count = self.inputs.window[0] * across
        self.inputs.stride = [self.dilation * self.x.pitch[0], self.x.pitch[2]]
        self.inputs.channels = self.x.channels
        self.direct_taps = <ptrdiff_t*>owner.table(count, sizeof(ptrdiff_t))
        for tap in range(count):
            self.direct_taps[tap] = tap // across * self.inputs.stride[0] + tap % across * self.inputs.stride[1]
        return 0

    cdef void run(self, const Band* band) noexcept nogil:
        cdef Py_ssize_t count = self.inputs.window[0] * self.inputs.window[1] * self.x.channels
        cdef Patch whole = Patch(band.start, band.left, band.stop - band.start, band.right - band.left, 1)
        count *= round_up(self.y.channels, self.direct_width)
        if self.guard.is_trained(element(band.operands[DIRECT_WEIGHTS], 0, self.x.itemsize), count):
            self.run_tiles(band)
        else:
            self.convolve_directly(band, whole)

    cdef void run_tiles(self, const Band* band) noexcept nogil:
        pass

    cdef inline float* first_window(self, const Band* band, const Patch* patch) noexcept nogil:
        cdef Py_ssize_t row = patch.row - self.pads[0], pixel = patch.pixel - self.pads[1]
        return element(band.x.memory, band.x.origin + row * self.x.pitch[0] + pixel * self.x.pitch[2], self.x.itemsize)

    cdef inline float* first_output(self, const Band* band, const Patch* patch, Py_ssize_t channel) noexcept nogil:
        cdef Py_ssize_t offset = patch.row * self.y.pitch[0] + patch.pixel * self.y.pitch[2] + channel
        return element(band.y.memory, band.y.origin + offset, self.y.itemsize)

    cdef inline bint is_level(self, const Band* band, Patch tile) noexcept nogil:
        """Whether the transforms give this tile about as exactly as the direct sum would."""
        cdef Inputs inputs = self.inputs
        inputs.outputs[0], inputs.outputs[1] = tile.rows, tile.pixels
        return self.guard.is_level(self.first_window(band, &tile), &inputs)

    cdef void convolve_directly(self, const Band* band, Patch patch) noexcept nogil:
        cdef GemmCall call
        memset(&call, 0, sizeof(call))
        call.a, call.c = self.first_window(band, &patch), self.first_output(band, &patch, 0)
        call.taps, call.tap_count = self.direct_taps, self.inputs.window[0] * self.inputs.window[1]
        call.depth, call.rows = self.x.channels, patch.rows * patch.pixels
        if patch.pixels == 1:
            call.a_stride, call.c_stride = patch.step * self.x.pitch[0], patch.step * self.y.pitch[0]
        else:
            call.line, call.a_stride, call.c_stride = patch.pixels, self.x.pitch[2], self.y.pitch[2]
            call.a_line_stride, call.c_line_stride = self.x.pitch[0], self.y.pitch[0]
        call.b = element(band.operands[DIRECT_WEIGHTS], 0, self.x.itemsize)
        call.b_stride, call.fold = self.direct_width, self.fold
        call.bias, call.epilogue = element(band.operands[BIAS], 0, self.y.itemsize), self.epilogue
        multiply(self.gemm, &call, band.first, band.last)
