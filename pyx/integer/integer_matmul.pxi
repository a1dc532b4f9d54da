cdef enum:
    Y, A, ADDEND, MATRIX  # what the loops step through; the first three are also the first operands

cdef enum:
    LEAST_TASK = 200_000  # multiply-adds
    ENOUGH_TASKS = 8


@cython.final
cdef class IntegerMatMul(Kernel):
    """Y = affine(function(A B + addend + bias)). Operands: Y, A's cells, the addend or None, and then a layer's.

    `shape` runs over the rows of all the matrices. `strides` has those along it of Y, of A in words, of the addend, and
    of B in matrices. Whichever axis is longest of those along which B repeats serves as the rows of a product.
    """

    cdef const IntegerTiles* tiles
    cdef const UnaryTiles* unary
    cdef Nest outer
    cdef Axis rows
    cdef Py_ssize_t words, columns, width, block_rows, block_columns, down, across
    cdef Py_ssize_t part  # the columns that the tasks share out: all, or for one row those of the first stream
    cdef bint is_signed
    cdef int traits
    cdef Epilogue epilogue
    cdef int function  # one that the epilogue cannot do
    cdef float alpha, beta

    def __init__(
        self, Isa isa, tuple shape, tuple strides, Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t width,
        bint is_signed, int traits, function, affine
    ):
        cdef Py_ssize_t index, longest = -1
        self.tiles, self.traits = tiles_for(isa, traits), traits
        self.unary = <const UnaryTiles*>isa.tiles("unary")
        self.words, self.columns, self.width = ceil_div(depth, self.tiles.group), columns, width
        self.is_signed = is_signed
        if function[0] > UNARY_LEAKY:
            self.function, self.alpha, self.beta = function
        else:
            self.epilogue.kind, self.epilogue.alpha, self.epilogue.beta = function
        if affine is not None:
            self.epilogue.affine = True
            self.epilogue.scale, self.epilogue.shift = affine

        self.outer = make_nest(self, shape, strides, Y)
        self.flops = 2.0 * self.outer.size * depth * columns
        for index in range(self.outer.count):
            if not self.outer.axes[index].strides[MATRIX]:
                if longest < 0 or self.outer.axes[index].size > self.outer.axes[longest].size:
                    longest = index
        self.rows = self.outer.axes[self.outer.count] if longest < 0 else take_axis(&self.outer, longest)
        # With few rows, the time goes into reading B.
        self.cost = (self.rows.size + 8.0) * self.outer.size * self.words * ceil_div(columns, self.tiles.lanes) / 4
        self.part = columns
        if self.rows.size == 1 and width == self.tiles.vectors * self.tiles.lanes and columns > 3 * width:
            self.part = ceil_div(columns, ROW_STREAMS * width) * width
        self.choose_blocks(isa.l2_bytes // 2 // sizeof(int32_t))
        self.name = "int8 matmul"

    cdef void choose_blocks(self, Py_ssize_t cached_words) noexcept:
        """A block of rows stays in the cache while the panels pass. More blocks give threads more to share."""
        cdef Py_ssize_t rows = self.rows.size, panels = ceil_div(self.part, self.width), tile = self.tiles.rows
        self.down = ceil_div(rows, max(8 * tile, min(cached_words // self.words, 256)))
        if self.outer.size * panels * self.down < ENOUGH_TASKS:
            self.down = max(self.down, min(ceil_div(ENOUGH_TASKS, self.outer.size * panels), rows // (2 * tile)))
        self.block_rows = min(round_up(ceil_div(rows, self.down), tile), rows)
        self.down = ceil_div(rows, self.block_rows)
        cdef Py_ssize_t span = <Py_ssize_t>(LEAST_TASK / ((self.block_rows + 8.0) * 4 * self.words * self.width))
        if self.function:
            span = max(span, min(4, panels * self.down // ENOUGH_TASKS))  # its tile is at its best on long rows
        self.block_columns = self.width * ceil_div(panels, ceil_div(panels, max(span, 1)))
        self.across = ceil_div(self.part, self.block_columns)
        self.tasks = self.outer.size * self.down * self.across

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef const Operand* layer = call.operands + MATRIX
        cdef float[::1] y = floats(call.operands[Y]), addend = floats(call.operands[ADDEND])
        cdef int32_t[::1] cells = ints(call.operands[A]), sums = ints(layer[SUMS])
        cdef uint8_t[::1] weights = octets(layer[WEIGHTS])
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t operand, row = index // self.across % self.down * self.block_rows
        cdef Py_ssize_t start = index % self.across * self.block_columns, column = start, packed
        cdef Py_ssize_t stop = min(start + self.block_columns, self.part)
        cdef ptrdiff_t tap = 0
        locate(&self.outer, index // (self.down * self.across), at)
        for operand in range(MATRIX):
            at[operand] += row * self.rows.strides[operand]

        cdef IntegerCall g
        start_call(&g, layer, self.is_signed)
        g.a, g.taps, g.tap_count, g.depth, g.width = &cells[at[A]], &tap, 1, self.words, self.width
        g.b_traits = self.traits
        g.a_stride, g.c_stride, g.addend_stride = self.rows.strides[A], self.rows.strides[Y], self.rows.strides[ADDEND]
        g.rows, g.epilogue = min(self.block_rows, self.rows.size - row), self.epilogue
        g.depth, g.a_stride = g.depth * self.tiles.group, g.a_stride * self.tiles.group
        g.ahead_bytes = g.depth * self.width
        while column < stop:
            packed = at[MATRIX] * round_up(self.columns, self.width) + column
            g.b, g.b_sums = <const int8_t*>&weights[packed * self.words * self.tiles.group], &sums[packed]
            g.c, g.columns = &y[at[Y] + column], min(self.width, stop - column)
            if call.operands[ADDEND].data:
                g.addend = &addend[at[ADDEND] + column]
            point_at_column(&g, layer, column)
            if self.part < self.columns:
                g.columns = self.columns - column
                self.tiles.row(&g, self.part)
            else:
                self.tiles.panel(&g)
            column += self.width
        cdef float* line
        while self.function and start < self.columns:
            for row in range(g.rows):
                line = &y[at[Y] + row * g.c_stride + start]
                self.unary.row(self.function, line, line, min(stop, self.columns) - start, self.alpha, self.beta)
            start, stop = start + self.part, stop + self.part
        return 0
