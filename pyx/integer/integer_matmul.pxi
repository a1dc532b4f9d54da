cdef enum:
    Y, A, ADDEND, MATRIX  # what the loops step through; the first three are also the first operands

cdef enum:
    LEAST_TASK = 200_000  # multiply-adds


@cython.final
cdef class IntegerMatMul(Kernel):
    """Y = affine(function(A B + addend + bias)). Operands: Y, A packed, the addend or None, and then a layer's.

    `shape` runs over the rows of all the matrices. `strides` has those along it of Y, of A in words, of the addend, and
    of B in matrices. Whichever axis is longest of those along which B repeats serves as the rows of a product.
    """

    cdef const IntegerMicrokernels* microkernels
    cdef const UnaryMicrokernels* unary
    cdef Nest outer
    cdef Axis rows
    cdef Blocking blocks
    cdef Py_ssize_t words, columns, width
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
        self.microkernels, self.traits = microkernels_for(isa, traits), traits
        self.unary = <const UnaryMicrokernels*>isa.microkernels("unary")
        self.words, self.columns, self.width = ceil_div(depth, self.microkernels.group), columns, width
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
        self.rows = take_rows(&self.outer, MATRIX)
        cdef Py_ssize_t vectors = ceil_div(columns, self.microkernels.lanes)
        self.cost = self.outer.size * costs.int8_product(isa.target, self.rows.size, depth, columns)
        self.part = columns
        if self.rows.size == 1 and width == self.microkernels.vectors * self.microkernels.lanes and columns > 3 * width:
            self.part = ceil_div(columns, ROW_STREAMS * width) * width
        self.blocks = choose_blocking(
            self.outer.size, self.rows.size, self.part, self.microkernels.rows, width,
            min(256, isa.l2_bytes // 8 // self.words), 8, LEAST_TASK / (4.0 * self.words), self.function
        )
        self.name, self.tasks = "int8 matmul", self.outer.size * self.blocks.down * self.blocks.across

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef const Operand* layer = call.operands + MATRIX
        cdef float[::1] y = floats(call.operands[Y]), addend = floats(call.operands[ADDEND])
        cdef int32_t[::1] a = ints(call.operands[A]), sums = ints(layer[SUMS])
        cdef uint8_t[::1] weights = octets(layer[WEIGHTS])
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t operand, row = index // self.blocks.across % self.blocks.down * self.blocks.rows
        cdef Py_ssize_t start = index % self.blocks.across * self.blocks.columns, column = start, packed
        cdef Py_ssize_t stop = min(start + self.blocks.columns, self.part)
        cdef ptrdiff_t tap = 0
        locate(&self.outer, index // (self.blocks.down * self.blocks.across), at)
        for operand in range(MATRIX):
            at[operand] += row * self.rows.strides[operand]

        cdef IntegerCall g
        start_call(&g, layer, self.is_signed)
        g.a, g.taps, g.tap_count, g.depth, g.width = &a[at[A]], &tap, 1, self.words, self.width
        g.b_traits = self.traits
        g.a_stride, g.c_stride, g.addend_stride = self.rows.strides[A], self.rows.strides[Y], self.rows.strides[ADDEND]
        g.rows, g.epilogue = min(self.blocks.rows, self.rows.size - row), self.epilogue
        g.depth, g.a_stride = g.depth * self.microkernels.group, g.a_stride * self.microkernels.group
        g.ahead_bytes = g.depth * self.width
        while column < stop:
            packed = at[MATRIX] * round_up(self.columns, self.width) + column
            g.b, g.b_sums = <const int8_t*>&weights[packed * self.words * self.microkernels.group], &sums[packed]
            g.c, g.columns = &y[at[Y] + column], min(self.width, stop - column)
            if call.operands[ADDEND].data:
                g.addend = &addend[at[ADDEND] + column]
            point_at_column(&g, layer, column)
            if self.part < self.columns:
                g.columns = self.columns - column
                self.microkernels.row(&g, self.part)
            else:
                self.microkernels.panel(&g)
            column += self.width
        cdef float* line
        while self.function and start < self.columns:
            for row in range(g.rows):
                line = &y[at[Y] + row * g.c_stride + start]
                self.unary.row(self.function, line, line, min(stop, self.columns) - start, self.alpha, self.beta)
            start, stop = start + self.part, stop + self.part
        return 0
