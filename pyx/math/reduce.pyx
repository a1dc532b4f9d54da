"""Reductions over any axes, and the functions of whole rows: softmax, layer normalization and Fourier transforms."""

cimport cython
from libc.math cimport INFINITY, M_PI, cos, sin, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from weebill._kernels.nest cimport MOST_OPERANDS, Axis, Blocking, Nest, choose_blocking, locate, make_nest, take_axis
from weebill._kernels.reductions cimport ReduceBlock, ReduceMicrokernels, Standard
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, interrupted, longs, round_up, uint8s
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.typed cimport ArgEntry, Lines, MapEntry, ProductEntry, ScanEntry, TypedMicrokernels, find_entry

from weebill import costs


cdef extern from "reduce.h":
    cpdef enum:
        REDUCE_SUM, REDUCE_SQUARES, REDUCE_SIZES, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN

cdef enum:
    TASK_FLOATS = 4096
    # A microkernel reduces at most so many rows and columns at once, which bounds the rounding error of a long sum.
    BLOCK_ROWS = 64
    BLOCK_COLUMNS = 16384


@cython.final
cdef class Reduce(Kernel):
    """Reduces a float32 tensor over some of its axes.

    Operands: result, input, and the centre of a sum of squares (laid out like the result) or None.

    The input's smallest stride is 1, and the result's axes lie in the input's order. It is divided by `divisor`.
    With `root`, it is the square root of a sum of squares.
    """

    cdef const ReduceMicrokernels* microkernels
    cdef Nest kept, reduced  # each without the axes below
    cdef Axis results  # a task computes `span` results along this axis
    cdef Axis rows
    cdef Py_ssize_t run  # the length of the innermost axis if it is reduced, else 0
    cdef Py_ssize_t span, spans
    cdef int kind
    cdef float divisor
    cdef double element_cost
    cdef bint root

    def __init__(
        self, Isa isa, int kind, float divisor, bint root, tuple shape, tuple y_shape, tuple y_strides, tuple x_strides
    ):
        self.microkernels = <const ReduceMicrokernels*>isa.microkernels("reduce")
        self.kind, self.divisor, self.root = kind, divisor, root
        self.kept = make_nest(self, y_shape, (y_strides, x_strides), 1)
        self.reduced = make_nest(self, tuple([size // y for size, y in zip(shape, y_shape)]), (x_strides,), 0)
        cdef Py_ssize_t each = self.reduced.size
        self.flops = <double>self.kept.size * each
        self.element_cost = costs.SCAN
        self.cost = self.element_cost * self.flops
        self.results = take_axis(&self.kept, 0)
        if self.reduced.axes[0].strides[0] == 1:
            self.run = take_axis(&self.reduced, 0).size
        self.rows = take_axis(&self.reduced, 0)
        if self.run:
            self.span = round_up(TASK_FLOATS // each, 16) or 1
        else:
            self.span = max(512 if self.kept.size > 3 else 64, TASK_FLOATS // each // 16 * 16)
        self.spans = ceil_div(self.results.size, self.span)
        self.tasks = self.kept.size * self.spans
        self.name = "reduce"

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1]), centre = floats(call.operands[2])
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t first = index % self.spans * self.span, count = min(self.span, self.results.size - first)
        locate(&self.kept, index // self.spans, at)
        cdef Py_ssize_t row, column, to = at[0] + first, start = at[1] + first * self.results.strides[1]
        cdef Py_ssize_t columns = self.run or count
        cdef ReduceBlock block = ReduceBlock(
            NULL, 0, self.rows.strides[0], 0, count, self.results.strides[1], NULL, self.kind, True
        )
        if call.operands[2].data:
            block.centre = &centre[to]
        for index in range(self.reduced.size):
            locate(&self.reduced, index, at)
            row = 0
            while row < self.rows.size:
                block.rows = min(BLOCK_ROWS, self.rows.size - row)
                column = 0
                while column < columns:
                    block.count = min(BLOCK_COLUMNS, columns - column)
                    block.x = &x[start + at[0] + row * block.stride + column]
                    if self.run:
                        self.microkernels.whole(&y[to], &block)
                    else:
                        self.microkernels.columns(&y[to], &block)
                    if interrupted(call, self.element_cost * block.rows * block.count):
                        return 0
                    block.fresh = False
                    column += block.count
                row += block.rows
        if self.divisor != 1:
            for index in range(to, to + count):
                y[index] /= self.divisor
        for index in range(count if self.root else 0):
            if 1e-24 < y[to + index] < INFINITY:
                y[to + index] = sqrt(y[to + index])
            else:
                y[to + index] = sqrt(self.wide_squares(x, start + index * self.results.strides[1]))
        return 0

    cdef double wide_squares(self, const float[::1] x, Py_ssize_t start) noexcept nogil:
        """Compute one result again in float64, for squares that are too small or too large for float32."""
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t index, row, column
        cdef double value, total = 0
        for index in range(self.reduced.size):
            locate(&self.reduced, index, at)
            for row in range(self.rows.size):
                for column in range(self.run or 1):
                    value = x[start + at[0] + row * self.rows.strides[0] + column]
                    total += value * value
        return total


cdef class Rows(Kernel):
    """Maps each dense row of `count` floats to another. `shape` and `strides` give where the rows start."""

    cdef const ReduceMicrokernels* microkernels
    cdef Nest outer
    cdef Axis rows
    cdef Py_ssize_t count, span, spans

    def __init__(self, Isa isa, Py_ssize_t count, tuple shape, tuple strides):
        self.microkernels = <const ReduceMicrokernels*>isa.microkernels("reduce")
        self.count = count
        self.outer = make_nest(self, shape, strides, 0)
        self.flops = 6.0 * self.outer.size * count
        self.cost = (costs.ROW_STATISTIC + costs.NORMALIZE * count) * self.outer.size
        self.rows = take_axis(&self.outer, 0)
        self.span = round_up(TASK_FLOATS // count, 16) if count <= 256 else max(1, TASK_FLOATS // count)
        self.spans = ceil_div(self.rows.size, self.span)
        self.tasks = self.outer.size * self.spans

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), x = floats(call.operands[1])
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t first = index % self.spans * self.span, rows = min(self.span, self.rows.size - first)
        locate(&self.outer, index // self.spans, at)
        self.map(call, &y[at[0] + first * self.rows.strides[0]], &x[at[1] + first * self.rows.strides[1]], rows)
        return 0

    cdef void map(self, const Call* call, float* y, const float* x, Py_ssize_t rows) noexcept nogil:
        pass


@cython.final
cdef class Softmax(Rows):
    """Computes the softmax of each row, or its logarithm. The operands are the result and the input."""

    cdef bint logarithm

    def __init__(self, Isa isa, bint logarithm, *rows):
        Rows.__init__(self, isa, *rows)
        self.name, self.logarithm = "softmax", logarithm

    cdef void map(self, const Call* call, float* y, const float* x, Py_ssize_t rows) noexcept nogil:
        if self.logarithm:
            self.microkernels.log_softmax(y, self.rows.strides[0], x, self.rows.strides[1], rows, self.count)
        else:
            self.microkernels.softmax(y, self.rows.strides[0], x, self.rows.strides[1], rows, self.count)


@cython.final
cdef class Normalize(Rows):
    """Normalizes each row, as a layer norm or an RMS norm does.

    Operands: result, input, and a row or None each for scale and bias.
    """

    cdef bint centred
    cdef float epsilon

    def __init__(self, Isa isa, bint centred, float epsilon, *rows):
        Rows.__init__(self, isa, *rows)
        self.name, self.centred, self.epsilon = "normalize", centred, epsilon

    cdef void map(self, const Call* call, float* y, const float* x, Py_ssize_t rows) noexcept nogil:
        cdef Standard how = Standard(
            self.centred, self.epsilon, <float*>call.operands[2].data, <float*>call.operands[3].data
        )
        self.microkernels.normalize(y, self.rows.strides[0], x, self.rows.strides[1], rows, self.count, &how)


include "along_axis.pxi"
include "fourier.pxi"
