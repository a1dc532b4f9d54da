"""Resampling: by tables of taps, for Resize and `prepare_image`; at the points of a grid; and over boxes."""

cimport cython
from libc.math cimport ceilf
from libc.stdint cimport int64_t
from libc.string cimport memset

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, interrupted, longs, round_up, uint8s
from weebill._kernels.transpose cimport TransposeMicrokernels

from weebill import costs
from weebill.errors import InputError


cdef extern from "resample.h" nogil:
    enum:
        LINES "RESAMPLE_LINES"
        GRID_POINTS

    cpdef enum:
        ZEROS "GRID_ZEROS", BORDER "GRID_BORDER", REFLECTION "GRID_REFLECTION"
        EDGES "GRID_EDGES", CENTRES "GRID_CENTRES", PIXELS "GRID_PIXELS"

    struct Taps "taps":
        const int64_t* indices
        const float* weights
        const float* offsets
        Py_ssize_t count

    struct GridImage "grid_image":
        const float* data
        Py_ssize_t height, width, channels
        int taps, padding, unit

    struct ResampleMicrokernels "resample_microkernels":
        void (*blend_rows)(
            float* y, const void* x, int itemsize, Py_ssize_t stride, const Taps* taps, Py_ssize_t count
        ) noexcept nogil
        void (*blend_columns)(
            float* y, Py_ssize_t y_step, const float* x, Py_ssize_t origin, Py_ssize_t x_step, const Taps* taps,
            Py_ssize_t count, float scale, float shift,
        ) noexcept nogil
        void (*sample)(float* y, const GridImage* image, const float* points, Py_ssize_t count) noexcept nogil

cdef enum:
    # The operands. An axis has three tables: the indices and the weights of each output's taps, and its offset.
    Y = 0
    X = 1
    ROW_TABLES = 2
    COLUMN_TABLES = 5
    TILE_SPANS = 8

cdef enum:
    TASK_FLOATS = 8192

# Where a channel of the result comes from in a source pixel, and what is then done to it.
cdef struct Channel:
    Py_ssize_t offset
    float scale, shift


cdef inline Taps taps_of(const Call* call, int tables, Py_ssize_t output, Py_ssize_t count) noexcept nogil:
    """Return the taps of an axis, from one of its outputs on."""
    return Taps(
        &longs(call.operands[tables])[output * count],
        &floats(call.operands[tables + 1])[output * count],
        &floats(call.operands[tables + 2])[output],
        count,
    )


cdef class ResampleRows(Kernel):
    """Makes each row of float32 from a few rows of a source of float32 or uint8. The tables' indices are in range.

    `rows` is a lowering.resample.Rows. A line is one row of one image of the result.
    """

    cdef const ResampleMicrokernels* microkernels
    cdef Py_ssize_t lines, height, row_taps, image_stride, row_stride, row_elements, task_lines, pieces
    cdef int itemsize

    def __init__(self, Isa isa, rows, Py_ssize_t row_elements):
        self.microkernels = <const ResampleMicrokernels*>isa.microkernels("resample")
        self.lines, self.height, self.row_taps = rows.images * rows.height, rows.height, rows.taps
        self.itemsize, self.image_stride, self.row_stride = rows.itemsize, rows.image_stride, rows.row_stride
        self.row_elements = row_elements
        self.task_lines, self.pieces = ceil_div(TASK_FLOATS, row_elements), ceil_div(row_elements, TASK_FLOATS)
        self.tasks = ceil_div(self.lines, self.task_lines) * self.pieces
        self.name = "resample"
        self.flops = 2.0 * self.lines * row_elements * self.row_taps
        self.cost = <double>self.lines * (costs.ROW + costs.SCAN * row_elements * self.row_taps)

    @cython.final
    cdef void blend_line(
        self, const Call* call, float* y, Py_ssize_t line, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        """Make `count` elements of a line, from those that lie `start` elements into the source's rows."""
        cdef Taps taps = taps_of(call, ROW_TABLES, line % self.height, self.row_taps)
        # With negative strides, this lies before the operand's first element.
        cdef Py_ssize_t offset = (line // self.height * self.image_stride + start) * self.itemsize
        self.microkernels.blend_rows(
            y, &uint8s(call.operands[X])[0] + offset, self.itemsize, self.row_stride, &taps, count
        )

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[Y])
        cdef Py_ssize_t line, first = index // self.pieces * self.task_lines, start = index % self.pieces * TASK_FLOATS
        cdef Py_ssize_t count = min(TASK_FLOATS, self.row_elements - start)
        for line in range(first, min(first + self.task_lines, self.lines)):
            self.blend_line(call, &y[line * self.row_elements + start], line, start, count)
        return 0


@cython.final
cdef class ResampleImage(ResampleRows):
    """Resamples the rows and the columns of images with few channels. `columns` is a lowering.resample.Columns.

    A task makes one tile of LINES lines. It blends their rows and transposes them, so that a vector holds one element
    of several lines. The columns are then blended with whole vectors too, and transposed back.
    """

    cdef const TransposeMicrokernels* transpose
    cdef Channel* channels
    cdef Py_ssize_t channel_count, width, column_taps, pixel_stride, tile_width, tiles, buffer_floats
    cdef Py_ssize_t y_line_stride, y_channel_stride, lowest_offset, highest_offset

    def __init__(self, Isa isa, rows, columns):
        self.channel_count, self.width, self.column_taps = len(columns.channels), columns.width, columns.taps
        ResampleRows.__init__(self, isa, rows, self.width * self.channel_count)
        self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.channels = <Channel*>self.table(self.channel_count, sizeof(Channel))
        for index, (offset, scale, shift) in enumerate(columns.channels):
            self.channels[index] = Channel(offset, scale, shift)
        offsets = [channel[0] for channel in columns.channels]
        self.lowest_offset, self.highest_offset = min(offsets), max(offsets)
        self.pixel_stride, self.tile_width = columns.pixel_stride, columns.tile_width
        self.y_line_stride, self.y_channel_stride = columns.y_line_stride, columns.y_channel_stride
        self.tiles = ceil_div(self.width, self.tile_width)
        self.tasks = ceil_div(self.lines, LINES) * self.tiles
        source_elements = (columns.widest_span - 1) * abs(columns.pixel_stride) + max(offsets) - min(offsets) + 1
        self.scratch_bytes = 2 * LINES * sizeof(float) * (max(source_elements, columns.tile_width * len(offsets)) + 32)
        self.buffer_floats = self.scratch_bytes // sizeof(float) // 2
        products = <double>self.tiles * source_elements * self.row_taps + <double>self.row_elements * self.column_taps
        self.flops, self.cost = 2 * products * self.lines, costs.SCAN * products * round_up(self.lines, LINES)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[Y]), scratch = floats(call.scratch)
        cdef int64_t[::1] spans = longs(call.operands[TILE_SPANS])
        cdef Py_ssize_t tile = index % self.tiles, first_line = index // self.tiles * LINES, line, channel
        cdef Py_ssize_t lines = min(<Py_ssize_t>LINES, self.lines - first_line)
        cdef Py_ssize_t column = tile * self.tile_width, pixels = min(self.tile_width, self.width - column)
        cdef Py_ssize_t one_end = spans[2 * tile] * self.pixel_stride
        cdef Py_ssize_t other_end = spans[2 * tile + 1] * self.pixel_stride
        cdef Py_ssize_t start = min(one_end, other_end) + self.lowest_offset
        cdef Py_ssize_t count = max(one_end, other_end) + self.highest_offset + 1 - start
        # An odd number of cache lines spreads the lines over the sets of the cache.
        cdef Py_ssize_t pitch = round_up(count, 16) | 16
        cdef float* rows = &scratch[0]
        cdef float* transposed = &scratch[self.buffer_floats]
        for line in range(lines):
            self.blend_line(call, &scratch[line * pitch], first_line + line, start, count)
        if lines < LINES:
            memset(transposed, 0, count * LINES * sizeof(float))
        self.transpose.block(transposed, LINES, rows, pitch, lines, count)

        cdef Taps taps = taps_of(call, COLUMN_TABLES, column, self.column_taps)
        cdef bint is_planar = self.y_channel_stride != 1
        cdef Py_ssize_t y_step = 1 if is_planar else self.channel_count
        cdef Py_ssize_t corner = first_line * self.y_line_stride + column * y_step
        cdef const Channel* own
        for channel in range(self.channel_count):
            own = &self.channels[channel]
            self.microkernels.blend_columns(
                rows if is_planar else rows + channel * LINES, y_step, transposed, own.offset - start,
                self.pixel_stride, &taps, pixels, own.scale, own.shift,
            )
            if is_planar or channel == self.channel_count - 1:
                self.transpose.block(&y[corner], self.y_line_stride, rows, LINES, pixels * y_step, lines)
                corner += self.y_channel_stride
        return 0


@cython.final
cdef class GridSample(Kernel):
    """Operands, all dense: y [image, point, channel], x [image, row, column, channel], and a grid [image, point, 2]."""

    cdef const ResampleMicrokernels* microkernels
    cdef GridImage image
    cdef Py_ssize_t points, image_tasks

    def __init__(self, Isa isa, tuple shape, Py_ssize_t points, int taps, int padding, int unit):
        images, channels, height, width = shape
        self.microkernels = <const ResampleMicrokernels*>isa.microkernels("resample")
        self.image = GridImage(NULL, height, width, channels, taps, padding, unit)
        self.points, self.image_tasks = points, ceil_div(points, GRID_POINTS)
        self.name, self.tasks = "grid sample", images * self.image_tasks
        self.flops = 2.0 * images * points * channels * taps * taps
        self.cost = images * points * taps * taps * (2 * costs.SCALAR + costs.SCAN * channels)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1]), grid = floats(call.operands[2])
        cdef Py_ssize_t number = index // self.image_tasks, first = index % self.image_tasks * GRID_POINTS
        cdef Py_ssize_t point = number * self.points + first, count = min(<Py_ssize_t>GRID_POINTS, self.points - first)
        cdef GridImage image = self.image
        image.data = &x[number * image.height * image.width * image.channels]
        self.microkernels.sample(&y[point * image.channels], &image, &grid[2 * point], count)
        return 0


include "regions.pxi"
