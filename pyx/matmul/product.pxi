cdef enum:
    Y, A, B, ADDEND, BIAS  # the operands

cdef enum:
    SLAB_BYTES = 100_000  # of a panel, at once
    LEAST_TASK = 50_000  # multiply-adds
    ENOUGH_TASKS = 8


@cython.final
cdef class MatMul(Kernel):
    """Y = affine(function(A B + addend + bias)). Operands: Y, A, B, and the addend and the bias or None.

    `shape` runs over the rows of all the matrices, and `strides` has the first four operands' along it. B's stride is 0
    where a matrix repeats, so whichever such axis is longest serves as the rows of a product. All rows are dense.
    B is in panels; or it has `b_strides`, and a task packs each slab of a panel as it comes to it.
    """

    cdef Tiles tiles
    cdef Nest outer
    cdef Axis rows
    cdef Py_ssize_t depth, columns, width, b_down, b_across
    cdef Py_ssize_t slab, block_rows, block_columns, down, across, share
    cdef bint packed, rows_first
    cdef Epilogue epilogue
    cdef Activation function  # one that the epilogue cannot do

    def __init__(
        self, Isa isa, tuple shape, tuple strides, Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t width,
        tuple b_strides, function, affine
    ):
        cdef Py_ssize_t index, longest = -1
        self.tiles = find_tiles(isa)
        self.depth, self.columns, self.width, self.packed = depth, columns, width, b_strides is None
        if not self.packed:
            self.b_down, self.b_across = b_strides
        if function[0] > UNARY_LEAKY:
            self.function.kind, self.function.alpha, self.function.beta = function
        else:
            self.epilogue.kind, self.epilogue.alpha, self.epilogue.beta = function
        if affine is not None:
            self.epilogue.affine = True
            self.epilogue.scale, self.epilogue.shift = affine

        self.outer = make_nest(self, shape, strides, Y)
        self.flops = 2.0 * self.outer.size * depth * columns
        for index in range(self.outer.count):
            if not self.outer.axes[index].strides[B]:
                if longest < 0 or self.outer.axes[index].size > self.outer.axes[longest].size:
                    longest = index
        self.rows = self.outer.axes[self.outer.count] if longest < 0 else take_axis(&self.outer, longest)
        # With few rows, the time goes into reading B.
        self.cost = <double>self.outer.size * (self.rows.size + 3) * depth * round_up(columns, isa.lanes) / isa.lanes / 4
        self.choose_blocks(isa.l2_bytes // 2 // sizeof(float))
        self.name = "matmul"

    cdef void choose_blocks(self, Py_ssize_t cached_floats) noexcept:
        cdef Py_ssize_t rows = self.rows.size, panels = ceil_div(self.columns, self.width)
        cdef Py_ssize_t tile = self.tiles.gemm.rows[self.width // self.tiles.gemm.lanes - 1]
        self.slab = ceil_div(self.depth, ceil_div(self.depth, SLAB_BYTES // sizeof(float) // self.width))
        self.slab = min(round_up(self.slab, 16), self.depth)
        # A block of rows stays in the cache while the panels pass, and is as long as it may be if they cannot stay.
        # More blocks give threads more to share.
        cdef bint cached = self.packed and <double>self.depth * self.columns <= cached_floats
        self.down = ceil_div(rows, max(8 * tile, 0 if cached else min(256, cached_floats // self.depth)))
        self.rows_first = self.down == 1
        if self.outer.size * panels * self.down < ENOUGH_TASKS:
            self.down = max(self.down, min(ceil_div(ENOUGH_TASKS, self.outer.size * panels), rows // (2 * tile)))
        self.block_rows = min(round_up(ceil_div(rows, self.down), tile), rows)
        self.down = ceil_div(rows, self.block_rows)
        if cached and not self.rows_first and self.rows.strides[A] == self.depth:
            self.share = self.block_rows * self.depth // panels

        cdef Py_ssize_t span = <Py_ssize_t>(LEAST_TASK / ((self.block_rows + 3.0) * self.depth * self.width))
        if self.function.kind:
            span = max(span, min(4, panels * self.down // ENOUGH_TASKS))  # its tile is at its best on long rows
        self.block_columns = self.width * ceil_div(panels, ceil_div(panels, max(span, 1)))
        self.across = ceil_div(self.columns, self.block_columns)
        self.tasks = self.outer.size * self.down * self.across
        self.scratch_bytes = 0 if self.packed else self.slab * self.width * sizeof(float)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[Y])
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t operand, row, start, column
        if self.rows_first:
            row, start = index % self.down, index // self.down % self.across
        else:
            start, row = index % self.across, index // self.across % self.down
        row, start = row * self.block_rows, start * self.block_columns
        cdef Py_ssize_t rows = min(self.block_rows, self.rows.size - row)
        cdef Py_ssize_t stop = min(start + self.block_columns, self.columns)
        locate(&self.outer, index // (self.down * self.across), at)
        for operand in range(BIAS):
            at[operand] += row * self.rows.strides[operand]

        # Once B is in the cache, each panel fetches its share of the next block of A instead.
        cdef const float* next_rows = NULL
        if self.share and 0 < row <= self.rows.size - 2 * rows:
            next_rows = <float*>call.operands[A].data + at[A] + rows * self.depth
        column = start
        while column < stop:
            self.panel(call, at, rows, column, next_rows)
            column += self.width
        cdef Activation function = self.function
        cdef float* line
        if function.kind:
            for row in range(rows):
                line = &y[at[Y] + row * self.rows.strides[Y] + start]
                self.tiles.unary.row(function.kind, line, line, stop - start, function.alpha, function.beta)
        return 0

    cdef void panel(
        self, const Call* call, const Py_ssize_t* at, Py_ssize_t rows, Py_ssize_t column, const float* next_rows
    ) noexcept nogil:
        cdef float[::1] y = floats(call.operands[Y]), a = floats(call.operands[A]), b = floats(call.operands[B])
        cdef float[::1] addend = floats(call.operands[ADDEND]), bias = floats(call.operands[BIAS])
        cdef Py_ssize_t done = 0
        cdef Block slab
        cdef GemmCall g
        memset(&g, 0, sizeof(g))
        g.rows, g.columns = rows, min(self.width, self.columns - column)
        g.a_stride, g.c_stride, g.c = self.rows.strides[A], self.rows.strides[Y], &y[at[Y] + column]
        if call.operands[BIAS].data:
            g.bias = &bias[column]
        if call.operands[ADDEND].data:
            g.addend, g.addend_stride = &addend[at[ADDEND] + column], self.rows.strides[ADDEND]
        while done < self.depth:
            g.a, g.depth = &a[at[A] + done], min(self.slab, self.depth - done)
            if done + g.depth == self.depth:
                g.epilogue = self.epilogue
            if self.packed:
                g.b, g.b_stride = &b[at[B] + column * self.depth + done * self.width], self.width
                g.ahead, g.ahead_bytes = g.b + g.depth * self.width, self.slab * self.width * sizeof(float)
                if next_rows:
                    g.ahead, g.ahead_bytes = next_rows + column // self.width * self.share, self.share * sizeof(float)
                self.tiles.gemm.panel(&g)
            else:
                slab = Block(&b[at[B] + done * self.b_down + column * self.b_across], self.b_down, self.b_across)
                multiply_once(&self.tiles, g, &slab, <float*>call.scratch.data, self.width)
            done += g.depth
            g.bias, g.addend, g.addend_stride = NULL, g.c, g.c_stride
