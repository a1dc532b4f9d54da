# The one driver of matrix products: it cuts C into tasks, and B into panels and slabs, for any GEMM configuration.

# The operands, as `Operands` in runtime/lowering/matmul.py names them. The loops step through those up to B.
cdef enum:
    Y, A, ADDEND, B
    BIAS = B + B_OPERANDS
    A_SCALE

cdef enum:
    SLAB_BYTES = 100_000  # the most of a float panel that is multiplied at once
    LEAST_TASK = 50_000  # multiply-adds over kr
    LEAST_ROW_TASK = 16_384  # bytes of B


@cython.final
cdef class MatMul(Kernel):
    """Y = affine(function(A B + addend + bias)), for stacks of matrices whose rows are dense.

    `shape` runs over the rows of all the matrices, and `strides` has those of Y, A, the addend and B along it. B's is 0
    where a matrix repeats, so whichever such axis is longest serves as the rows of a product. `b` is a `MatrixFormat`.
    A prepacked B's strides count its columns. Any other B is packed by the task, a slab of a panel at a time.
    """

    cdef Microkernels microkernels  # `gemm` is the one that multiplies panels
    cdef const GemmMicrokernels* format  # the same, unless B is first unpacked to float32
    cdef GemmCall form  # what all the calls have in common
    cdef ptrdiff_t no_offset
    cdef Nest outer
    cdef Axis rows
    cdef Blocking blocks
    cdef Py_ssize_t depth, columns, width, slab
    cdef double slab_cost
    cdef Py_ssize_t a_unit  # the bytes that A's strides count
    cdef Py_ssize_t b_down, b_across  # the strides of a B that is not prepacked
    cdef Py_ssize_t share  # the bytes of the next block of A that each panel prefetches
    cdef bint prepacked, rows_first, a_is_signed
    cdef Activation function  # one that the epilogue cannot do
    # One row takes several streams of panels at once, whose columns are `apart`. A task takes a `span` of each.
    cdef Py_ssize_t apart, span, spans
    cdef Py_ssize_t strip  # the columns of a B that is not prepacked, which one row takes at once where they lie; or 0

    def __init__(
        self, Isa isa, GemmConfig config, tuple shape, tuple strides, b, bint a_is_signed, function, affine
    ):
        self.format, self.a_is_signed = microkernels_of(config), a_is_signed
        self.microkernels = find_microkernels(isa, self.format.itemsize == 2)
        if not self.format.unpack_b:
            self.microkernels.gemm = self.format
        self.depth, self.columns, self.width, self.prepacked = b.depth, b.columns, b.width, b.strides is None
        if not self.prepacked:
            self.b_down, self.b_across = b.strides
        describe_weights(&self.form, b)
        if function[0] > UNARY_LEAKY:
            self.function.kind, self.function.alpha, self.function.beta = function
        else:
            self.form.epilogue.kind, self.form.epilogue.alpha, self.form.epilogue.beta = function
        if affine is not None:
            self.form.epilogue.affine = True
            self.form.epilogue.scale, self.form.epilogue.shift = affine

        self.outer = make_nest(self, shape, strides, Y)
        self.flops = 2.0 * self.outer.size * self.depth * self.columns
        self.rows = take_rows(&self.outer, B)
        self.a_unit = sizeof(int32_t) if self.format.pack_a else self.format.a_itemsize
        self.form.a_stride = self.rows.strides[A] * self.a_unit // self.format.a_itemsize
        self.form.c_stride, self.form.addend_stride = self.rows.strides[Y], self.rows.strides[ADDEND]
        if self.format.accumulates_integers:
            self.form.taps, self.form.tap_count = &self.no_offset, 1
        self.name, self.cost = b.name, self.outer.size * config.cost(self.rows.size, self.depth, self.columns)
        self.flushes_subnormals = not self.format.accumulates_integers

        # With three panels or fewer, most streams would be idle. That is still better than unpacking B.
        cdef bint has_streams = self.prepacked and self.format.row and self.width == config.nr
        # Block-scaled weights are those of language models, which come from memory. Where one stream of it is the
        # fastest, the microkernel for panels reads at that speed, since it prefetches the next panel in order.
        cdef bint in_order = machine.PREFERS_ONE_STREAM and self.form.block and self.format.accumulates_integers
        cdef bint streams_pay = self.columns > 3 * self.width and not in_order
        if self.rows.size == 1 and has_streams and (streams_pay or self.format.unpack_b):
            self.choose_streams()
        else:
            if self.rows.size == 1 and self.b_across == 1 and self.width == config.nr:
                self.strip = self.format.streams * self.width
            self.choose_blocks(isa.l2_bytes // 2)
            if self.slab < self.depth:
                self.slab_cost = config.cost(self.blocks.rows, self.slab, self.width)

    cdef void choose_blocks(self, Py_ssize_t cached_bytes) noexcept:
        cdef const GemmMicrokernels* gemm = self.microkernels.gemm
        cdef Py_ssize_t rows = self.rows.size, panels = ceil_div(self.columns, self.width)
        cdef Py_ssize_t mr = gemm.mr[self.width // gemm.lanes - 1], row_bytes = self.depth * gemm.a_itemsize
        cdef Py_ssize_t most_rows = min(SLAB_BYTES, cached_bytes // 2) // sizeof(float) // self.width
        self.slab = self.depth
        if gemm.resumes:
            self.slab = min(round_up(ceil_div(self.depth, ceil_div(self.depth, most_rows)), 16), self.depth)
        # A block of rows is as long as it may be if the panels cannot stay in the cache.
        cdef bint in_place = self.prepacked and not self.format.unpack_b
        cdef bint cached = in_place and <double>self.form.b_column_bytes * self.columns <= cached_bytes
        cdef Py_ssize_t cached_rows = 0 if cached else min(256, cached_bytes // row_bytes)
        cdef double least_accumulators = <double>LEAST_TASK * gemm.kr / self.depth
        cdef Py_ssize_t least_rows = <Py_ssize_t>(least_accumulators / (panels * self.width))
        self.blocks = choose_blocking(
            self.outer.size, rows, self.columns, mr, self.strip or self.width, max(cached_rows, least_rows), 3,
            least_accumulators, self.function.kind
        )
        self.rows_first = rows <= max(8 * mr, cached_rows)
        if cached and not self.rows_first and self.form.a_stride == self.depth:
            self.share = self.blocks.rows * row_bytes // panels
        self.tasks = self.outer.size * self.blocks.down * self.blocks.across
        self.scratch_bytes = 0 if in_place else self.slab * self.width * sizeof(float)

    cdef void choose_streams(self) noexcept:
        """Cut the columns into one part for each stream. A task takes the same few panels of every part."""
        cdef Py_ssize_t streams = self.format.streams, panels = ceil_div(self.columns, streams * self.width)
        cdef Py_ssize_t span = ceil_div(LEAST_ROW_TASK, streams * self.width * self.form.b_column_bytes)
        self.apart, self.span, self.spans = panels * self.width, span * self.width, ceil_div(panels, span)
        self.tasks = self.outer.size * self.spans

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef GemmCall g = self.form
        cdef Quantization quantization
        if self.format.accumulates_integers:
            quantization = read_quantization(call.operands + A_SCALE, self.a_is_signed, False)
            g.a_scale, g.a_zero = quantization.scale, <int>-quantization.low
        if self.apart:
            self.multiply_row(call, &g, index)
        else:
            self.multiply_block(call, &g, index)
        return 0

    cdef void multiply_row(self, const Call* call, GemmCall* g, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t start = index % self.spans * self.span, column = start
        cdef Py_ssize_t stop = min(start + self.span, self.apart)
        locate(&self.outer, index // self.spans, at)
        g.rows = 1
        while column < stop:
            self.point_at(call, g, at, column)
            g.columns = self.columns - column
            self.format.row(g, self.apart)
            column += self.width
        while self.function.kind and start < self.columns:
            self.apply_function(call, at[Y], start, min(stop, self.columns))
            start, stop = start + self.apart, stop + self.apart

    cdef void multiply_block(self, const Call* call, GemmCall* g, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t operand, row, start, column
        if self.rows_first:
            row, start = index % self.blocks.down, index // self.blocks.down % self.blocks.across
        else:
            start, row = index % self.blocks.across, index // self.blocks.across % self.blocks.down
        row, start = row * self.blocks.rows, start * self.blocks.columns
        cdef Py_ssize_t stop = min(start + self.blocks.columns, self.columns)
        g.rows = min(self.blocks.rows, self.rows.size - row)
        locate(&self.outer, index // (self.blocks.down * self.blocks.across), at)
        for operand in range(B):
            at[operand] += row * self.rows.strides[operand]

        # Once B is in the cache, each panel prefetches its share of the next block of A instead.
        cdef const char* next_rows = NULL
        if self.share and 0 < row <= self.rows.size - 2 * g.rows:
            next_rows = call.operands[A].data + (at[A] + g.rows * self.rows.strides[A]) * self.a_unit
        column = start
        while column < stop:
            self.point_at(call, g, at, column)
            if 0 < self.strip <= stop - column:
                self.multiply_strip(g[0])
                column += self.strip
                continue
            g.columns = min(self.width, self.columns - column)
            self.multiply_panel(call, g, next_rows + column // self.width * self.share if next_rows else NULL)
            column += self.width
        for row in range(g.rows if self.function.kind else 0):
            self.apply_function(call, at[Y] + row * self.rows.strides[Y], start, stop)

    cdef void multiply_strip(self, GemmCall g) noexcept nogil:
        """Neighbouring panels are the streams, so that each row of B is read in long pieces."""
        g.columns, g.b_stride, g.b_column_bytes = self.strip, self.b_down, sizeof(float)
        self.format.row(&g, self.width)

    cdef void point_at(self, const Call* call, GemmCall* g, const Py_ssize_t* at, Py_ssize_t column) noexcept nogil:
        """Give a call its operands, for the rows at these offsets and the panel that starts at `column`."""
        cdef Py_ssize_t size = self.format.itemsize
        g.a = element(call.operands[A], at[A], self.a_unit)
        g.c = element(call.operands[Y], at[Y] + column, size)
        g.bias = element(call.operands[BIAS], column, size)
        g.addend = element(call.operands[ADDEND], at[ADDEND] + column, size)
        if self.prepacked:
            point_at_panel(g, call.operands + B, at[B], column)
        else:
            g.b = element(call.operands[B], at[B] + column * self.b_across, size)

    cdef void multiply_panel(self, const Call* call, const GemmCall* whole, const char* next_rows) noexcept nogil:
        """Each slab resumes the accumulators where the last one left them, so the result is that of one call."""
        cdef GemmCall g = whole[0]
        cdef float* scratch = <float*>call.scratch.data
        cdef Py_ssize_t done = 0, panel_bytes = self.width * g.b_column_bytes
        cdef Py_ssize_t row_bytes = self.width * g.b_bits // 8
        cdef Block unpacked
        cdef bint is_last
        while done < self.depth:
            g.a, g.depth = skip(whole.a, done, sizeof(float)), min(self.slab, self.depth - done)
            g.resume, is_last = done > 0, done + g.depth == self.depth
            g.epilogue = whole.epilogue if is_last else Epilogue(0, 0, 0, 0, 0, 0)
            # An addend that is C itself must be read before the first slab overwrites it.
            g.addend = whole.addend if (not done if whole.addend == whole.c else is_last) else NULL
            if self.columns == 1 and self.b_down == 1 and g.depth >= 2 * self.width:
                multiply_by_column(&self.microkernels, g, skip(whole.b, done, sizeof(float)))
            elif not self.prepacked:
                unpacked = Block(skip(whole.b, done * self.b_down, sizeof(float)), self.b_down, self.b_across)
                multiply_once(&self.microkernels, g, &unpacked, scratch, self.width)
            else:
                # The next slab, or the start of the next panel, arrives while this one is multiplied.
                g.ahead = skip(whole.b, panel_bytes if is_last else (done + g.depth) * row_bytes, 1)
                g.ahead_bytes = self.slab * row_bytes
                if next_rows:
                    g.ahead, g.ahead_bytes = next_rows, self.share
                if self.format.unpack_b:
                    self.format.unpack_b(whole, done, g.depth, scratch)
                g.b = scratch if self.format.unpack_b else skip(whole.b, done, row_bytes)
                self.microkernels.gemm.panel(&g)
            done += g.depth
            if not is_last and interrupted(call, self.slab_cost):
                return

    cdef void apply_function(self, const Call* call, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Apply the function to some columns of the row of Y at this offset."""
        cdef float* y = element(call.operands[Y], row + start, self.format.itemsize)
        cdef Activation f = self.function
        self.microkernels.unary.row(f.kind, y, y, stop - start, f.alpha, f.beta)
