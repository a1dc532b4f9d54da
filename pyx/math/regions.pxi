# RoiAlign, which averages bilinear samples over each bin of a box.
#
# The samples of a bin lie on a grid, so their weights are the product of one weight for each row and one for each
# column. A pixel is read once, however many samples touch it.

cpdef enum:
    FARTHEST = 16384  # the pixels by which a box may be larger than its image, where its samples grow with its size

cdef enum:
    NO_SUCH_IMAGE = 1
    TOO_LARGE_A_BOX = 2

# The bins of a box along one axis.
cdef struct Bins:
    float start, step
    Py_ssize_t samples, size  # in a bin, and the pixels of the image


@cython.final
cdef class RoiAlign(Kernel):
    """Operands, all dense: y [box, row, column, channel], x [image, row, column, channel], the boxes, and their images.

    The images' numbers are int64. With no `samples` a bin, each has as many as it is long. A task makes a row of bins.
    """

    cdef const ResampleMicrokernels* microkernels
    cdef int64_t* positions  # 0, 1, 2 and so on
    cdef Py_ssize_t images, channels, height, width, rows, columns, samples
    cdef float scale
    cdef bint centred

    def __init__(self, Isa isa, tuple x_shape, tuple y_shape, Py_ssize_t samples, float scale, bint centred):
        self.microkernels = <const ResampleMicrokernels*>isa.microkernels("resample")
        self.images, self.channels, self.height, self.width = x_shape
        boxes, _, self.rows, self.columns = y_shape
        self.samples, self.scale, self.centred = samples, scale, centred
        cdef Py_ssize_t index, longest = max(self.height, self.width)
        self.positions = <int64_t*>self.table(longest, sizeof(int64_t))
        for index in range(longest):
            self.positions[index] = index
        self.name, self.tasks = "align regions", boxes * self.rows
        self.scratch_bytes = (self.height + self.width + self.height * self.channels) * sizeof(float)
        cdef double bins = <double>self.tasks * self.columns
        cdef double pixels = 4 * bins + <double>boxes * self.height * self.width
        if samples:
            pixels = min(pixels, 4 * bins * samples * samples)
        self.flops = 2 * pixels * self.channels
        self.cost = bins * (4 * costs.ROW + 2 * costs.INDEX * samples) + costs.SCAN * pixels * self.channels

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1]), boxes = floats(call.operands[2])
        cdef float[::1] scratch = floats(call.scratch)
        cdef Py_ssize_t box = index // self.rows, channels = self.channels, column, row
        cdef int64_t image = longs(call.operands[3])[box]
        cdef Bins down, across
        if not 0 <= image < self.images:
            return NO_SUCH_IMAGE
        if not (
            self.divide(&down, boxes[4 * box + 1], boxes[4 * box + 3], self.rows, self.height)
            and self.divide(&across, boxes[4 * box], boxes[4 * box + 2], self.columns, self.width)
        ):
            return TOO_LARGE_A_BOX
        cdef float* blended = &scratch[self.height + self.width]
        cdef const float* pixels = &x[image * self.height * self.width * channels]
        cdef float zero = 0
        cdef Taps rows = Taps(NULL, NULL, &zero, 0), columns = rows
        self.weigh(&rows, &scratch[0], &down, index % self.rows)
        for column in range(self.columns):
            self.weigh(&columns, &scratch[self.height], &across, column)
            for row in range(rows.count):
                if rows.weights[row] != 0:
                    self.microkernels.blend_rows(
                        blended + rows.indices[row] * channels, pixels + rows.indices[row] * self.width * channels,
                        sizeof(float), channels, &columns, channels,
                    )
            self.microkernels.blend_rows(
                &y[(index * self.columns + column) * channels], blended, sizeof(float), channels, &rows, channels
            )
            if interrupted(call, 0.1 * rows.count * (columns.count + 1) * channels + across.samples + 20):
                break
        return 0

    cdef bint divide(self, Bins* bins, float start, float stop, Py_ssize_t count, Py_ssize_t size) noexcept nogil:
        """Cut one side of a box into `count` bins, and return whether its samples are few enough."""
        cdef float shift = 0.5 * self.centred
        start, stop = start * self.scale - shift, stop * self.scale - shift
        cdef float length = 1 if stop - start < 1 and not self.centred else stop - start
        bins[0] = Bins(start, length / count, self.samples, size)
        if not self.samples:
            if not length <= size + FARTHEST:
                return False
            bins.samples = <Py_ssize_t>ceilf(bins.step) if bins.step > 0 else 0
        return True

    cdef void weigh(self, Taps* taps, float* weights, const Bins* bins, Py_ssize_t number) noexcept nogil:
        """Find the run of pixels that a bin reads along one axis, and leave their weights in `weights`."""
        cdef Py_ssize_t i, pixel, first = 0, stop = 0
        cdef float at, fraction, half = 0.5, start = bins.start + number * bins.step
        cdef float share = 1.0 / bins.samples if bins.samples else 0
        for i in range(bins.samples):
            at = start + (i + half) * bins.step / bins.samples
            if not -1 <= at <= bins.size:
                continue
            at = min(max(at, <float>0), <float>(bins.size - 1))
            pixel = min(<Py_ssize_t>at, bins.size - 1)
            fraction = at - pixel
            if first == stop:
                first = stop = pixel
            while first > pixel:
                first -= 1
                weights[first] = 0
            while stop < min(pixel + 2, bins.size):
                weights[stop] = 0
                stop += 1
            weights[pixel] += share - share * fraction
            weights[min(pixel + 1, bins.size - 1)] += share * fraction
        taps.indices, taps.weights, taps.count = self.positions + first, weights + first, stop - first

    def error(self, code):
        if code == NO_SUCH_IMAGE:
            return InputError(f"a box is in an image that the batch of {self.images} does not have")
        return InputError(f"a box is too large for an image of {self.height}x{self.width} pixels")
