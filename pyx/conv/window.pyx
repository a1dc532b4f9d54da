"""Convolution, deconvolution and pooling, as stages of a chain."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

from weebill._kernels.chain cimport FLOAT16, Reach
from weebill._kernels.gemm cimport (
    GemmCall, element, float_gemm, float_microkernels, multiply_part, skip
)
from weebill._kernels.phases cimport phase_series
from weebill._kernels.pixels cimport PixelsMicrokernels, WindowCall
from weebill._kernels.stream cimport Isa, Kernel, ceil_div, round_up


cdef extern from "pixels.h":
    cpdef enum:
        WINDOW_WEIGHTED, WINDOW_SUM, WINDOW_MAX


# The operands of a convolution.
cdef enum:
    WEIGHTS, BIAS, ADDEND


cdef class WindowStage(Stage):
    """Finds the phases and their taps from `spec.window`; a subclass gives `sweep`.

    Weights are ordered by phase, then by position in the kernel; a tap's phase is position * dilation % stride.
    """

    def __cinit__(self, isa, spec, epilogue):
        cdef Py_ssize_t axis, span, stride, pad
        window = spec.window
        self.kernel = window.kernel
        self.strides = window.strides
        self.dilations = window.dilations
        self.pads = window.pads
        self.transposed = window.transposed
        self.phase_count = self.tap_count = 1
        for axis in range(3):
            span, stride, pad = (self.kernel[axis] - 1) * self.dilations[axis], self.strides[axis], self.pads[axis]
            self.tap_count *= self.kernel[axis]
            if self.transposed:
                self.phase_count *= stride
                self.reach[axis] = Reach(1, pad - span + stride - 1, pad, stride, 1)
            else:
                self.reach[axis] = Reach(stride, -pad, span - pad, 1, 1)

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef Py_ssize_t index, first_tap = 0
        cdef Phase* phase
        self.phases = <Phase*>owner.table(self.phase_count, sizeof(Phase))
        self.taps = <ptrdiff_t*>owner.table(self.tap_count, sizeof(ptrdiff_t))
        for index in range(self.phase_count):
            phase = &self.phases[index]
            phase.axes[0] = self.series(0, index // self.strides[2] // self.strides[1])
            phase.axes[1] = self.series(1, index // self.strides[2] % self.strides[1])
            phase.axes[2] = self.series(2, index % self.strides[2])
            phase.first_tap, phase.tap_count = first_tap, phase.axes[0].taps * phase.axes[1].taps * phase.axes[2].taps
            self.list_taps(phase)
            first_tap += phase.tap_count
        return 0

    cdef Series series(self, int axis, Py_ssize_t phase) noexcept:
        cdef Py_ssize_t outputs = self.y.size[axis], kernel = self.kernel[axis], stride = self.strides[axis]
        if self.transposed:
            return phase_series(phase, outputs, kernel, stride, self.dilations[axis], self.pads[axis])
        return Series(0, 1, outputs, -self.pads[axis], stride, kernel, self.dilations[axis])

    cdef void list_taps(self, const Phase* phase) noexcept:
        cdef ptrdiff_t* taps = self.taps + phase.first_tap
        cdef Py_ssize_t axis, tap, inner = 1
        # The taps so far, of the inner axes, repeat for each of this axis.
        for axis in range(2 if phase.tap_count else -1, -1, -1):
            for tap in range(inner, inner * phase.axes[axis].taps):
                taps[tap] = taps[tap - inner] + phase.axes[axis].tap_step * self.x.pitch[axis]
            inner *= phase.axes[axis].taps

    cdef void run(self, const Band* band) noexcept nogil:
        cdef const Series* axes
        cdef Py_ssize_t index, axis, first, rows, row, left, columns
        # The two axes that one sweep covers; of three real ones, the rows are left to the loop below.
        cdef int inner = 0 if self.y.size[1] == 1 == self.y.size[2] else 2
        cdef int outer = 0 if inner == 2 and self.y.size[1] == 1 else 1
        cdef Sweep sweep
        for index in range(self.phase_count):
            sweep.phase = &self.phases[index]
            axes = &sweep.phase.axes[0]
            first = max(0, ceil_div(band.start - axes[0].start, axes[0].step))
            rows = max(0, ceil_div(band.stop - axes[0].start, axes[0].step)) - first
            left = max(0, ceil_div(band.left - axes[2].start, axes[2].step))
            columns = max(0, ceil_div(band.right - axes[2].start, axes[2].step)) - left
            if rows <= 0 or axes[1].count == 0 or columns <= 0:
                continue
            sweep.pixels = rows if inner == 0 else columns
            sweep.lines = rows if outer == 0 else axes[1].count
            sweep.x_stride = axes[inner].stride * self.x.pitch[inner]
            sweep.y_stride = axes[inner].step * self.y.pitch[inner]
            sweep.x_line_stride = axes[outer].stride * self.x.pitch[outer]
            sweep.y_line_stride = axes[outer].step * self.y.pitch[outer]
            for row in range(first, first + (1 if inner == 0 or outer == 0 else rows)):
                sweep.index = row * self.y.size[1] * self.y.size[2] + left
                sweep.x = band.x.origin + row * axes[0].stride * self.x.pitch[0] + left * sweep.x_stride
                sweep.y = band.y.origin + row * axes[0].step * self.y.pitch[0] + left * sweep.y_stride
                for axis in range(3):
                    sweep.x += axes[axis].origin * self.x.pitch[axis]
                    sweep.y += axes[axis].start * self.y.pitch[axis]
                if sweep.phase.tap_count == 0:
                    sweep.x = sweep.x_stride = sweep.x_line_stride = 0
                self.sweep(band, &sweep)

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        pass


cdef class GemmConv(WindowStage):
    """A dense or grouped float convolution or deconvolution, as an indirect GEMM that reads the windows in place.

    The weights are a matrix for each group, in panels of `spec.width` and `spec.fold`. The bias and the addend may be
    omitted. `spec.addend` holds the addend's strides from image to image and from pixel to pixel.
    """

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = float_gemm(isa, self.y.element == FLOAT16)
        self.groups, self.width, self.fold, self.weight_bytes = spec.groups, spec.width, spec.fold, spec.weight_bytes
        self.addend_image, self.addend_pixel = spec.addend
        self.name = "deconvolution" if self.transposed else "gemm"
        self.flushes_subnormals = True
        self.operand_count = 3
        self.is_light = self.groups == 1 and self.weight_bytes < isa.l2_bytes // 6
        self.column_unit = self.width if self.groups == 1 else 0
        self.least_pixels = self.phase_count * (192 if self.weight_bytes > isa.l2_bytes // 2 else 32)

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        WindowStage.bind(self, owner, most_rows)
        cdef Py_ssize_t tap, depth = self.x.channels // self.groups
        self.joined = 1
        if not self.transposed:
            while self.joined < self.tap_count and self.taps[self.joined] == self.joined * depth:
                self.joined += 1
            for tap in range(self.tap_count):
                if self.tap_count % self.joined or tap % self.joined and self.taps[tap] != self.taps[tap - 1] + depth:
                    self.joined = 1
            for tap in range(self.tap_count // self.joined):
                self.taps[tap] = self.taps[tap * self.joined]
        return 0

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        """The microkernel takes the pixels of an addend as one run, which the lines of a strip are not."""
        cdef Sweep line = sweep[0]
        cdef Py_ssize_t _
        line.lines = 1 if band.operands[ADDEND].data and band.right - band.left < self.y.size[2] else sweep.lines
        for _ in range(sweep.lines // line.lines):
            self.multiply(band, &line)
            line.x, line.y = line.x + line.x_line_stride, line.y + line.y_line_stride
            line.index += self.y.size[2]

    cdef void multiply(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef bint fetches_rows = self.is_light and band.right - band.left == self.y.size[2]
        cdef Py_ssize_t size = self.y.itemsize
        cdef Py_ssize_t group, depth = self.x.channels // self.groups, columns = self.y.channels // self.groups
        cdef Py_ssize_t panel_depth = self.tap_count * depth, matrix = panel_depth * round_up(columns, self.width)
        cdef Py_ssize_t first_addend = band.image * self.addend_image + sweep.index * self.addend_pixel
        cdef GemmCall call
        memset(&call, 0, sizeof(call))
        if sweep.phase.tap_count:
            call.taps, call.tap_count = self.taps + sweep.phase.first_tap, sweep.phase.tap_count // self.joined
            call.depth = depth * self.joined
        call.a_stride, call.a_line_stride = sweep.x_stride, sweep.x_line_stride
        call.c_stride, call.c_line_stride = sweep.y_stride, sweep.y_line_stride
        call.line, call.rows = sweep.pixels, sweep.lines * sweep.pixels
        call.b_stride, call.fold = self.width, self.fold
        call.addend_stride, call.epilogue = self.addend_pixel, self.epilogue
        # Weights that stay in the cache need no fetching, so the next band's rows outside the scratch get it instead.
        if fetches_rows and not self.y.in_scratch and (self.x.in_scratch or columns >= depth):
            call.ahead_bytes = (band.stop - band.start) * self.y.pitch[0] * size
            call.ahead = <const char*>element(band.y.memory, sweep.y, size) + call.ahead_bytes
        elif fetches_rows and not self.x.in_scratch:
            call.ahead_bytes = (band.stop - band.start) * self.x.pitch[0] * size
            call.ahead = <const char*>element(band.x.memory, sweep.x, size) + call.ahead_bytes
        for group in range(self.groups):
            call.a = element(band.x.memory, sweep.x + group * depth, size)
            call.b = element(band.operands[WEIGHTS], group * matrix, size)
            call.b = skip(call.b, sweep.phase.first_tap * depth * self.width, size)
            call.c = element(band.y.memory, sweep.y + group * columns, size)
            call.bias = element(band.operands[BIAS], group * columns, size)
            call.addend = element(band.operands[ADDEND], first_addend + group * columns, size)
            multiply_part(self.microkernels, &call, band.first, min(band.last, columns), panel_depth)


@cython.final
cdef class Depthwise(WindowStage):
    """Depthwise convolution and pooling. Operands: the weights, as one panel, and the bias; either may be omitted.

    Where a few channels would leave most lanes empty, a `group` of adjacent pixels is taken as one pixel with all their
    channels. The weights and the bias are then repeated in the scratch.
    """

    cdef const PixelsMicrokernels* microkernels
    cdef int reduction
    cdef Py_ssize_t vector_bytes, group
    cdef bint is_low  # a picture of so few rows that many taps meet its border

    def __init__(self, Isa isa, spec, epilogue):
        self.microkernels = <const PixelsMicrokernels*>float_microkernels(isa, "pixels", self.y.element == FLOAT16)
        self.reduction, self.vector_bytes = spec.reduction, isa.lanes * sizeof(float)
        self.name = ("depthwise", "average pool", "max pool")[self.reduction]
        self.flushes_subnormals = self.name == "depthwise"
        self.operand_count = 2
        self.column_unit = 0
        self.fill = -INFINITY if self.reduction == WINDOW_MAX else 0
        self.reads_vectors = (
            self.reduction == WINDOW_WEIGHTED
            and not self.transposed
            and 1 < self.kernel[2] < 8
            and self.dilations[2] == 1
            and self.strides[2] <= 2
        )

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        cdef bint flat = self.kernel[1] == self.y.size[1] == self.dilations[0] == 1
        self.is_low = flat and self.x.size[0] + self.y.size[0] * self.strides[0] + self.pads[0] < 256
        cdef Py_ssize_t channels = self.y.channels, lanes = self.vector_bytes // self.y.itemsize
        cdef int axis = 0 if self.y.size[1] == 1 == self.y.size[2] else 2
        self.group = 1
        if 3 * channels <= lanes and self.strides[axis] == 1 and self.x.pitch[axis] == channels == self.y.pitch[axis]:
            while self.group * channels % lanes:
                self.group += 1
        if self.group > 1 and self.reduction == WINDOW_WEIGHTED:
            self.scratch_bytes = (self.tap_count + 1) * self.group * channels * self.y.itemsize
        return WindowStage.bind(self, owner, most_rows)

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t size = self.y.itemsize
        cdef WindowCall call
        call.x, call.y = element(band.x.memory, sweep.x, size), element(band.y.memory, sweep.y, size)
        call.x_stride, call.x_line_stride = sweep.x_stride, sweep.x_line_stride
        call.y_stride, call.y_line_stride = sweep.y_stride, sweep.y_line_stride
        call.lines, call.pixels, call.channels = sweep.lines, sweep.pixels, self.y.channels
        call.taps, call.tap_count = self.taps + sweep.phase.first_tap, sweep.phase.tap_count
        call.weights, call.bias = <const float*>band.operands[WEIGHTS].data, <const float*>band.operands[BIAS].data
        if call.weights:
            call.weights = skip(call.weights, sweep.phase.first_tap, round_up(call.channels * size, self.vector_bytes))
        call.reduction, call.epilogue = self.reduction, self.epilogue
        call.row, call.row_step, call.rows = 0, 0, self.tap_count
        if self.is_low:
            call.row = sweep.index // self.y.size[2] * self.strides[0] - self.pads[0]
            call.row_step, call.rows = self.strides[0], self.x.size[0]
        cdef bint may_slide = self.reads_vectors and self.y.size[2] > 1 and self.group == 1
        if self.group > 1 and sweep.pixels >= self.group:
            self.sweep_in_groups(band, call)
        elif not (may_slide and self.microkernels.slide(&call, self.kernel[2], self.strides[2])):
            self.microkernels.window(&call)

    cdef void sweep_in_groups(self, const Band* band, WindowCall call) noexcept nogil:
        cdef Py_ssize_t tap, size = self.y.itemsize, channels = self.group * call.channels
        cdef Py_ssize_t left_over = call.pixels % self.group, last = (call.pixels - self.group) * call.channels
        if call.weights:
            for tap in range(call.tap_count):
                self.repeat(element(band.scratch, tap * channels, size), skip(call.weights, tap, self.vector_bytes))
            call.weights = element(band.scratch, 0, size)
        if call.bias:
            call.bias = self.repeat(element(band.scratch, call.tap_count * channels, size), call.bias)
        call.pixels //= self.group
        call.channels = call.x_stride = call.y_stride = channels
        self.microkernels.window(&call)
        if left_over:  # The last group overlaps the one before it.
            call.x, call.y, call.pixels = skip(call.x, last, size), skip(call.y, last, size), 1
            self.microkernels.window(&call)

    cdef inline float* repeat(self, float* to, const float* values) noexcept nogil:
        """Write the values of one pixel's channels for each pixel of a group, and return where."""
        cdef Py_ssize_t pixel, nbytes = self.y.channels * self.y.itemsize
        for pixel in range(self.group):
            memcpy(skip(to, pixel, nbytes), values, nbytes)
        return to


@cython.final
cdef class Spread(WindowStage):
    """Deals a pixel's channels out to the phases of a deconvolution whose kernel is its stride. It has no epilogue."""

    def __init__(self, Isa isa, spec, epilogue):
        self.name = "spread"
        self.column_unit = 0

    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t line, channel, pixel, source, x_stride = sweep.x_stride, y_stride = sweep.y_stride
        cdef float* x
        cdef float* y
        for line in range(sweep.lines):
            for channel in range(self.y.channels):
                source = sweep.x + line * sweep.x_line_stride + sweep.phase.first_tap * self.y.channels + channel
                x = element(band.x.memory, source, self.y.itemsize)
                y = element(band.y.memory, sweep.y + line * sweep.y_line_stride + channel, self.y.itemsize)
                if self.y.element == FLOAT16:
                    for pixel in range(sweep.pixels):
                        (<uint16_t*>y)[pixel * y_stride] = (<uint16_t*>x)[pixel * x_stride]
                else:
                    for pixel in range(sweep.pixels):
                        y[pixel * y_stride] = x[pixel * x_stride]
