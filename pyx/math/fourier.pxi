# The discrete Fourier transform, which serves DFT and STFT. It takes float32, and computes in float64.
#
# In float32 the upper bins of a steady frame cancel to exactly 0, and a model that divides them for a phase gets NaN.

cdef extern from "fourier.h" nogil:
    cpdef enum:
        LARGEST_RADIX

    struct Root "root":
        double real, imaginary

    struct FourierMicrokernels "fourier_microkernels":
        int lanes
        void (*split)(
            double* points, Py_ssize_t count, Py_ssize_t span, int radix, const Root* roots, Py_ssize_t root_step
        ) noexcept nogil
        void (*unpair)(double* points, Py_ssize_t count, const Py_ssize_t* places, const Root* roots) noexcept nogil

cdef enum:
    MOST_LANES = 8
    MOST_PASSES = 32

# One signal or one spectrum in an operand. Strides count elements.
cdef struct Signal:
    Py_ssize_t count, stride
    Py_ssize_t parts, part_stride  # a complex number has two parts


@cython.final
cdef class Fourier(Kernel):
    """Computes the discrete Fourier transform of each of a stack of signals.

    Operands: the result, the input, and a dense window of `length` floats or None.

    `shape` and `strides` lead from one signal to the next, in the result and in the input. `y_signal` and `x_signal`
    are the fields of a Signal. An input that is shorter than `length` is padded with zeros. With `is_half` it is a
    one-sided spectrum, whose other side is its conjugate. No prime factor of `length` is above LARGEST_RADIX.

    A task transforms as many signals as a vector has lanes. Real signals of even length are transformed as half as many
    complex points. The inverse transform is the forward one between two conjugations.
    """

    cdef const FourierMicrokernels* microkernels
    cdef Nest signals
    cdef Signal y, x
    cdef Root* roots
    cdef Py_ssize_t* places  # where the passes leave each bin
    cdef int[MOST_PASSES] radices  # followed by 0
    cdef Py_ssize_t length, points
    cdef bint inverse, is_half

    def __init__(
        self, Isa isa, Py_ssize_t length, bint inverse, bint is_half, tuple shape, tuple strides, tuple y_signal,
        tuple x_signal
    ):
        self.microkernels = <const FourierMicrokernels*>isa.microkernels("fourier")
        self.signals = make_nest(self, shape, strides, 0)
        self.y.count, self.y.stride, self.y.parts, self.y.part_stride = y_signal
        self.x.count, self.x.stride, self.x.parts, self.x.part_stride = x_signal
        self.length, self.inverse, self.is_half = length, inverse, is_half
        self.points = length // 2 if self.x.parts == 1 and length % 2 == 0 and not is_half else length
        self.roots = <Root*>self.table(length, sizeof(Root))
        self.places = <Py_ssize_t*>self.table(self.points + 1, sizeof(Py_ssize_t))
        self.name, self.tasks = "fourier", ceil_div(self.signals.size, self.microkernels.lanes)
        self.scratch_bytes = (self.points + 1) * 2 * self.microkernels.lanes * sizeof(double)
        self.flops = 2.5 * self.signals.size * self.points * self.factorize()
        self.cost = costs.ARITHMETIC * self.flops + 3 * costs.SCALAR * self.signals.size * length
        cdef Py_ssize_t k
        for k in range(length // 2 + 1):
            self.roots[k] = Root(cos(2 * M_PI * k / length), -sin(2 * M_PI * k / length))
            if 0 < k < length - k:
                self.roots[length - k] = Root(self.roots[k].real, -self.roots[k].imaginary)

    cdef Py_ssize_t factorize(self) except -1:
        """Choose the passes and fill in `places`, which reverses the digits of a bin. Return the sum of the radices."""
        cdef Py_ssize_t k, span = self.points, done = 1, total = 0
        cdef int radix, passes = 0
        self.places[0], self.places[self.points] = 0, self.points
        while span > 1:
            radix = 4 if span % 4 == 0 else 2
            while span % radix and radix <= LARGEST_RADIX:
                radix += 1
            if radix > LARGEST_RADIX or passes == MOST_PASSES - 1:
                raise ValueError("the length has too large a factor")
            span //= radix
            for k in range(done, done * radix):
                self.places[k] = self.places[k - done] + span
            self.radices[passes] = radix
            passes, done, total = passes + 1, done * radix, total + radix
        return total

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1])
        cdef double* points = <double*>call.scratch.data
        cdef Py_ssize_t[MOST_OPERANDS] offsets
        cdef float* results[MOST_LANES]
        cdef const float* inputs[MOST_LANES]
        cdef Py_ssize_t lane, span = self.points, first = index * self.microkernels.lanes
        cdef Py_ssize_t lanes = min(<Py_ssize_t>self.microkernels.lanes, self.signals.size - first)
        for lane in range(lanes):
            locate(&self.signals, first + lane, offsets)
            # Where a stride is negative, an input starts before the operand's first element.
            results[lane], inputs[lane] = &y[offsets[0]], &x[0] + offsets[1]
        if lanes < self.microkernels.lanes or self.x.count * self.x.parts < 2 * self.points:
            memset(points, 0, self.scratch_bytes)
        self.load(points, inputs, lanes, <const float*>call.operands[2].data)
        cdef const int* radix = self.radices
        while radix[0]:
            self.microkernels.split(points, self.points, span, radix[0], self.roots, self.length // span)
            if interrupted(call, <double>self.points * radix[0]):
                return 0
            span //= radix[0]
            radix += 1
        if self.points < self.length:
            self.microkernels.unpair(points, self.points, self.places, self.roots)
        self.store(results, points, lanes)
        return 0

    cdef void load(self, double* points, const float** x, Py_ssize_t lanes, const float* window) noexcept nogil:
        cdef Py_ssize_t i, lane, offset, width = self.microkernels.lanes
        # Where real samples are paired, the odd ones take the place of the imaginary parts.
        cdef Py_ssize_t step = width if self.points < self.length else 2 * width
        cdef double weight
        cdef double* point
        for i in range(self.x.count):
            point, offset, weight = points + i * step, i * self.x.stride, window[i] if window else 1
            for lane in range(lanes):
                point[lane] = weight * x[lane][offset]
            if self.x.parts == 2:
                offset, weight = offset + self.x.part_stride, -weight if self.inverse else weight
                for lane in range(lanes):
                    point[width + lane] = weight * x[lane][offset]
            if self.is_half and 0 < i < self.length - i:
                offset = (self.length - i) * step
                for lane in range(lanes):
                    points[offset + lane], points[offset + width + lane] = point[lane], -point[width + lane]

    cdef void store(self, float** y, const double* points, Py_ssize_t lanes) noexcept nogil:
        cdef Py_ssize_t k, lane, offset, width = self.microkernels.lanes, part_stride = self.y.part_stride
        cdef double scale = 1.0 / self.length if self.inverse else 1, imaginary_scale
        cdef const double* point
        cdef bint is_mirrored
        for k in range(self.y.count):
            is_mirrored = k > self.points
            point, offset = points + 2 * width * self.places[self.length - k if is_mirrored else k], k * self.y.stride
            imaginary_scale = -scale if is_mirrored != self.inverse else scale
            if self.y.parts == 1:
                for lane in range(lanes):
                    y[lane][offset] = scale * point[lane]
                continue
            for lane in range(lanes):
                y[lane][offset] = scale * point[lane]
                y[lane][offset + part_stride] = imaginary_scale * point[width + lane]
                if point[width + lane] == 0 and point[lane] < 0:  # `spectrum_parts` in ops/stft.py says why.
                    y[lane][offset + part_stride] = scale * point[lane] * -(0.5 ** 60)
