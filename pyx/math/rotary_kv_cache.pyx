"""Rotary position embedding (RoPE), and writing into a KV cache. Both read the tokens' positions at run time."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from weebill._kernels.nest cimport MOST_OPERANDS, Axis, Nest, locate, make_nest, take_axis
from weebill._kernels.stream cimport Call, Isa, Kernel, Operand, ceil_div, floats, ints, longs, uint8s

from weebill import costs
from weebill.errors import InputError

# What an operand says about where each sequence of new tokens starts.
cpdef enum:
    AT_ZERO  # There is no such operand.
    FIRST_POSITIONS  # It is the position of the first token, as int64.
    LAST_POSITIONS  # It is that of the last, as int32. If the tokens are more, they begin at 0 and end in padding.

cdef enum:
    TASK_BYTES = 32768


cdef inline int64_t read_start(int starts, Operand operand, Py_ssize_t index, Py_ssize_t tokens) noexcept nogil:
    """Return the position of a sequence's first new token. It is negative if the operand's number is."""
    cdef int64_t last
    if starts != LAST_POSITIONS:
        return longs(operand)[index] if starts == FIRST_POSITIONS else 0
    last = ints(operand)[index]
    return last if last < 0 else max(0, last + 1 - tokens)


cdef enum:
    ROTATED, X, COSINES, SINES, STARTS, TOKEN  # the operands, but for the last, which has only strides


@cython.final
cdef class Rotate(Kernel):
    """Rotates `pairs` pairs of floats in each dense row of `size`, and copies the rest.

    `shape` and `strides` give where the rows start. With `starts`, the cosines and the sines are dense tables of
    `positions` rows, and a row's position is its start plus its offset in TOKEN. A pair's second float lies next to
    its first if `interleaved`, else `pairs` further on. Its cosine and sine lie `second_angle` after the first's.
    """

    cdef Nest outer
    cdef Axis rows
    cdef Py_ssize_t size, pairs, second_angle, positions, tokens, task_rows, row_tasks
    cdef bint interleaved
    cdef int starts

    def __init__(self, Isa isa, tuple shape, tuple strides, tuple sizes, bint interleaved, int starts):
        self.size, self.pairs, self.second_angle, self.positions, self.tokens = sizes
        self.interleaved, self.starts = interleaved, starts
        self.outer = make_nest(self, shape, strides, ROTATED)
        self.flops = 6.0 * self.outer.size * self.pairs
        self.cost = (costs.ROW + costs.SCALAR * self.size) * self.outer.size
        self.rows = take_axis(&self.outer, 0)
        self.task_rows = ceil_div(TASK_BYTES // sizeof(float), self.size)
        self.row_tasks = ceil_div(self.rows.size, self.task_rows)
        self.tasks = self.outer.size * self.row_tasks
        self.name = "rotary"

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[ROTATED]), x = floats(call.operands[X])
        cdef float[::1] cosines = floats(call.operands[COSINES]), sines = floats(call.operands[SINES])
        cdef Py_ssize_t[MOST_OPERANDS] first, at
        cdef Py_ssize_t row, operand, begin = index % self.row_tasks * self.task_rows
        cdef int64_t start
        locate(&self.outer, index // self.row_tasks, first)
        for row in range(begin, min(begin + self.task_rows, self.rows.size)):
            for operand in range(self.outer.operands):
                at[operand] = first[operand] + row * self.rows.strides[operand]
            if self.starts:
                start = read_start(self.starts, call.operands[STARTS], at[STARTS], self.tokens)
                if not 0 <= start < self.positions - at[TOKEN]:
                    return 1
                at[COSINES] = at[SINES] = (start + at[TOKEN]) * self.pairs
            self.rotate(&y[at[ROTATED]], &x[at[X]], &cosines[at[COSINES]], &sines[at[SINES]])
        return 0

    cdef void rotate(self, float* y, const float* x, const float* cosines, const float* sines) noexcept nogil:
        cdef Py_ssize_t i, pairs = self.pairs, second_angle = self.second_angle
        cdef Py_ssize_t step = 2 if self.interleaved else 1, second = 1 if self.interleaved else pairs
        cdef float a, b
        for i in range(pairs):
            a, b = x[i * step], x[i * step + second]
            y[i * step] = a * cosines[i] - b * sines[i]
            y[i * step + second] = b * cosines[i + second_angle] + a * sines[i + second_angle]
        memcpy(y + 2 * pairs, x + 2 * pairs, (self.size - 2 * pairs) * sizeof(float))

    def error(self, code):
        return InputError(f"a position is out of range for the {self.positions} rows of the cosines and sines")


cdef enum:
    PRESENT, PAST, NEW, NEW_STARTS, OVERWRITTEN  # the operands


@cython.final
cdef class WriteCache(Kernel):
    """Makes a cache of `length` rows from one of `held`, with `tokens` new rows from each sequence's start on.

    `shape` and `strides` give where the sequences lie, in bytes but for the starts'. Rows are `row` bytes, and only the
    new ones may have gaps between them. If `circular`, the new rows wrap around.

    If it `appends`, zeros follow the new rows. But `in_place`, where the present lies on the past, only the new rows
    are written, and the int32 OVERWRITTEN is set before any of the `held` rows changes.
    """

    cdef Nest sequences
    cdef Py_ssize_t row, held, length, tokens, new_stride, task_rows, row_tasks
    cdef bint appends, circular, in_place
    cdef int starts

    def __init__(
        self, Isa isa, tuple shape, tuple strides, tuple sizes, bint appends, bint circular, bint in_place, int starts
    ):
        self.row, self.held, self.length, self.tokens, self.new_stride = sizes
        self.appends, self.circular, self.in_place, self.starts = appends, circular, in_place, starts
        self.sequences = make_nest(self, shape, strides, PRESENT)
        cdef Py_ssize_t written = self.tokens if in_place else self.length
        self.task_rows = ceil_div(TASK_BYTES, self.row)
        self.row_tasks = max(1, ceil_div(written, self.task_rows))
        self.tasks = self.sequences.size * self.row_tasks
        self.cost = costs.SCAN * self.sequences.size * written * self.row
        self.name = "cache"

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] present = uint8s(call.operands[PRESENT]), past = uint8s(call.operands[PAST])
        cdef uint8_t[::1] new = uint8s(call.operands[NEW])
        cdef int32_t[::1] overwritten = ints(call.operands[OVERWRITTEN])
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t place, token, row = self.row, first = index % self.row_tasks * self.task_rows
        locate(&self.sequences, index // self.row_tasks, at)
        cdef int64_t start = read_start(self.starts, call.operands[NEW_STARTS], at[NEW_STARTS], self.tokens)
        if self.circular and start >= 0:
            start %= self.length
        elif not 0 <= start <= min(self.held, self.length - self.tokens):
            return 1 + at[NEW_STARTS]

        if self.in_place:
            if start < self.held:
                overwritten[0] = True
            for token in range(first, min(first + self.task_rows, self.tokens)):
                place = (start + token) % self.length
                memcpy(&present[at[PRESENT] + place * row], &new[at[NEW] + token * self.new_stride], row)
            return 0

        cdef Py_ssize_t stop = min(first + self.task_rows, self.length)
        cdef Py_ssize_t kept = max(first, min(stop, start if self.appends else self.held))
        if first < kept:
            memcpy(&present[at[PRESENT] + first * row], &past[at[PAST] + first * row], (kept - first) * row)
        if kept < stop:
            memset(&present[at[PRESENT] + kept * row], 0, (stop - kept) * row)
        for place in range(first, stop):
            token = place - start + (self.length if place < start else 0)
            if token < self.tokens:
                memcpy(&present[at[PRESENT] + place * row], &new[at[NEW] + token * self.new_stride], row)
        return 0

    def error(self, code):
        return InputError(
            f"the position of sequence {code - 1} is out of range: {self.tokens} new rows must follow at most "
            f"{self.held} past ones, in a cache of {self.length}"
        )
