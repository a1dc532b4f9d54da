# Kernels for any element type that work along one axis. A tensor is dense, and is seen as [outer, count, inner].

cdef enum:
    TASK_ELEMENTS = 16384
    PIECE_ELEMENTS = 1 << 18  # that a search takes between two looks for an interruption
    MOST_TASK_LINES = 512  # where each has LEAST_VECTOR_ROW elements or more
    LEAST_VECTOR_ROW = 32  # with a shorter inner axis, the lines are walked one element at a time


cdef class AlongAxis(Kernel):
    """Shares out the lines along the middle axis. A task has some that lie side by side, or else one after another."""

    cdef const TypedMicrokernels* typed
    cdef Py_ssize_t count, inner, itemsize
    cdef Py_ssize_t lines, task_lines, line_tasks  # the first and the last are for one index of the outer axis

    def __init__(self, Isa isa, Py_ssize_t itemsize, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner):
        self.typed = <const TypedMicrokernels*>isa.microkernels("typed")
        self.itemsize, self.count, self.inner = itemsize, count, inner
        self.lines = inner if inner > 1 else outer
        self.task_lines = round_up(ceil_div(TASK_ELEMENTS, count), MOST_TASK_LINES if inner > 1 else 4)
        self.line_tasks = ceil_div(self.lines, self.task_lines)
        self.tasks = self.line_tasks * (outer if inner > 1 else 1)
        self.flops = <double>outer * count * inner
        self.cost = (costs.SCAN if inner >= LEAST_VECTOR_ROW else costs.SCALAR) * self.flops

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t outer = index // self.line_tasks, first = index % self.line_tasks * self.task_lines
        cdef Lines lines = Lines(min(self.task_lines, self.lines - first), self.count, 1, 0, 1, self.inner)
        if self.inner > 1:
            self.run_lines(call, &lines, outer * self.count * self.inner + first, outer * self.inner + first)
        else:
            lines.x_stride = self.count
            self.run_lines(call, &lines, first * self.count, first)
        return 0

    cdef void run_lines(self, const Call* call, Lines* lines, Py_ssize_t x_offset, Py_ssize_t y_offset) noexcept nogil:
        """`lines` and `y_offset` describe a result that has one element for each line."""


@cython.final
cdef class Scan(AlongAxis):
    """Folds an operation of simd/typed.h along an axis. Operands: the result, the input, and a first value or None.

    A `cumulative` result keeps every partial value. With a first value it is exclusive: each leaves out its own input.
    """

    cdef const ScanEntry* along_lines
    cdef const MapEntry* across_lines
    cdef bint cumulative, reverse

    def __init__(self, Isa isa, str operation, bint cumulative, bint reverse, *geometry):
        AlongAxis.__init__(self, isa, *geometry)
        self.along_lines = <const ScanEntry*>find_entry(self.typed.scans, sizeof(ScanEntry), operation)
        self.across_lines = <const MapEntry*>find_entry(self.typed.maps, sizeof(MapEntry), operation)
        self.cumulative, self.reverse = cumulative, reverse
        self.name = "cumulative" if cumulative else "reduce"

    cdef void run_lines(self, const Call* call, Lines* lines, Py_ssize_t x_offset, Py_ssize_t y_offset) noexcept nogil:
        cdef Py_ssize_t size = self.itemsize, left = self.count - 1
        if self.reverse:
            x_offset, lines.x_step = x_offset + left * lines.x_step, -lines.x_step
        if self.cumulative:
            y_offset, lines.y_stride, lines.y_step = x_offset, lines.x_stride, lines.x_step
        cdef uint8_t* y = &uint8s(call.operands[0])[y_offset * size]
        cdef const uint8_t* x = &uint8s(call.operands[1])[x_offset * size]
        if call.operands[2].data:
            self.typed.move(y, lines.y_stride, call.operands[2].data, 0, lines.lines, size)
        else:
            self.typed.move(y, lines.y_stride, x, lines.x_stride, lines.lines, size)
            x += lines.x_step * size
        while left and not interrupted(call, self.cost / self.flops * TASK_ELEMENTS):
            if self.inner >= LEAST_VECTOR_ROW:
                lines.count = min(left, ceil_div(TASK_ELEMENTS, lines.lines))
                self.fold_rows(y, x, lines)
            else:
                # Lines that lie side by side take turns, while their part is in the first-level cache.
                lines.count = min(left, TASK_ELEMENTS // 4 // self.inner)
                self.along_lines.scan(y, x, lines)
            y += lines.count * lines.y_step * size
            x += lines.count * lines.x_step * size
            left -= lines.count

    cdef void fold_rows(self, uint8_t* y, const uint8_t* x, const Lines* lines) noexcept nogil:
        cdef Py_ssize_t row, y_bytes = lines.y_step * self.itemsize, x_bytes = lines.x_step * self.itemsize
        for row in range(lines.count):
            self.across_lines.map(y + (row + 1) * y_bytes, y + row * y_bytes, x + row * x_bytes, NULL, lines.lines)


@cython.final
cdef class ArgExtreme(AlongAxis):
    """Finds the first largest or smallest element along an axis, or the `last`. Operands: the positions, the input."""

    cdef const ArgEntry* entry
    cdef const TransposeMicrokernels* transpose
    cdef Py_ssize_t tile_lines  # if not 0, so many short rows at a time are transposed, for vectors to run across them
    cdef bint last

    def __init__(self, Isa isa, str operation, bint last, *geometry):
        AlongAxis.__init__(self, isa, *geometry)
        self.entry = <const ArgEntry*>find_entry(self.typed.args, sizeof(ArgEntry), operation)
        self.last, self.name = last, "arg " + operation.split()[0]
        if self.count >= LEAST_VECTOR_ROW:
            self.cost = costs.SCAN * self.flops
        if self.inner == 1 and self.itemsize == 4 and self.count <= 6 * isa.lanes and self.lines >= 16:
            self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
            self.tile_lines = 128 if self.count <= 32 else 64
            self.task_lines = round_up(self.task_lines, self.tile_lines)
            self.tasks = self.line_tasks = ceil_div(self.lines, self.task_lines)
            self.scratch_bytes = self.tile_lines * self.count * 4

    cdef void run_lines(self, const Call* call, Lines* lines, Py_ssize_t x_offset, Py_ssize_t y_offset) noexcept nogil:
        cdef int64_t[::1] positions = longs(call.operands[0])
        cdef const uint8_t* x = &uint8s(call.operands[1])[x_offset * self.itemsize]
        cdef Py_ssize_t first = 0, count = self.count
        cdef Lines tile = Lines(0, count, 1, 0, 1, self.tile_lines)
        if not self.tile_lines:
            self.find(call, &positions[y_offset], x, lines[0])
            return
        while first < lines.lines:
            tile.lines = min(self.tile_lines, lines.lines - first)
            self.transpose.block(
                &floats(call.scratch)[0], self.tile_lines, <const float*>x + first * count, count, tile.lines, count
            )
            self.find(call, &positions[y_offset + first], <const uint8_t*>call.scratch.data, tile)
            first += tile.lines

    cdef void find(self, const Call* call, int64_t* positions, const uint8_t* x, Lines lines) noexcept nogil:
        cdef Py_ssize_t line
        if self.last:
            x += (self.count - 1) * lines.x_step * self.itemsize
            lines.x_step = -lines.x_step
        if self.count * lines.lines > PIECE_ELEMENTS:
            self.find_in_pieces(call, positions, x, lines)
        else:
            self.entry.find(positions, x, &lines)
        if self.last:
            for line in range(lines.lines):
                positions[line] = self.count - 1 - positions[line]

    cdef void find_in_pieces(self, const Call* call, int64_t* positions, const uint8_t* x, Lines lines) noexcept nogil:
        """Search long lines a piece at a time, and let each piece's winner meet the best element so far."""
        cdef int64_t[MOST_TASK_LINES] found
        cdef Lines pair = lines
        cdef Py_ssize_t line, first = 0, size = self.itemsize, step = lines.x_step
        cdef int64_t winner
        pair.lines, pair.count, lines.count = 1, 2, PIECE_ELEMENTS // lines.lines
        self.entry.find(positions, x, &lines)
        while first + lines.count < self.count and not interrupted(call, self.cost / self.flops * PIECE_ELEMENTS):
            first += lines.count
            lines.count = min(lines.count, self.count - first)
            self.entry.find(found, x + first * step * size, &lines)
            for line in range(lines.lines):
                pair.x_step = (first + found[line] - positions[line]) * step
                self.entry.find(&winner, x + (line * lines.x_stride + positions[line] * step) * size, &pair)
                if winner:
                    positions[line] = first + found[line]


@cython.final
cdef class TypedMatMul(Kernel):
    """Y = A B in float64, int32 or int64. The operands are those three, each a dense stack of `matrices`."""

    cdef const ProductEntry* entry
    cdef Py_ssize_t rows, depth, columns, itemsize
    cdef Blocking blocks

    def __init__(self, Isa isa, str dtype, Py_ssize_t itemsize, Py_ssize_t matrices, rows, depth, columns):
        cdef const TypedMicrokernels* typed = <const TypedMicrokernels*>isa.microkernels("typed")
        self.entry = <const ProductEntry*>find_entry(typed.products, sizeof(ProductEntry), dtype)
        self.rows, self.depth, self.columns, self.itemsize = rows, depth, columns, itemsize
        self.blocks = choose_blocking(matrices, rows, columns, 4, 32, 0, 1, <double>TASK_ELEMENTS * 4 / depth, False)
        self.tasks = matrices * self.blocks.down * self.blocks.across
        self.flops = 2.0 * matrices * rows * depth * columns
        self.cost = costs.float_product(isa.target, <double>matrices * rows, depth, columns) * itemsize / 4
        self.name, self.flushes_subnormals = dtype + " matmul", True

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t column = index % self.blocks.across * self.blocks.columns
        cdef Py_ssize_t row = index // self.blocks.across % self.blocks.down * self.blocks.rows
        cdef Py_ssize_t matrix = index // self.blocks.across // self.blocks.down, line = matrix * self.rows + row
        self.entry.multiply(
            &uint8s(call.operands[0])[(line * self.columns + column) * self.itemsize],
            &uint8s(call.operands[1])[line * self.depth * self.itemsize],
            &uint8s(call.operands[2])[(matrix * self.depth * self.columns + column) * self.itemsize],
            min(self.blocks.rows, self.rows - row),
            self.depth,
            min(self.blocks.columns, self.columns - column),
            self.columns,
        )
        return 0
