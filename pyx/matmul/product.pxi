cdef enum:
    Y, A, B, ADDEND, BIAS, SCALES, ZEROS  # the operands; only packed.pxi has the last two

cdef enum:
    SLAB_BYTES = 100_000  # of a panel, at once
    LEAST_TASK = 50_000  # multiply-adds
    LEAST_ROW_TASK = 16_384  # bytes of B


cdef class MatMul(Kernel):
    """Y = affine(function(A B + addend + bias)). Operands: Y, A, B, and the addend and the bias or None.

    `shape` runs over the rows of all the matrices, and `strides` has the first four operands' along it. B's stride is 0
    where a matrix repeats, so whichever such axis is longest serves as the rows of a product. All rows are dense.
    B is in panels; or it has `b_strides`, and a task packs each slab of a panel as it comes to it.
    With `half`, all the operands are float16, and B is in panels.
    """

    cdef Microkernels microkernels
    cdef Nest outer
    cdef Axis rows
    cdef Blocking blocks
    cdef Py_ssize_t depth, columns, width, itemsize, b_down, b_across
    cdef Py_ssize_t slab, share
    cdef bint packed, rows_first
    cdef Epilogue epilogue
    cdef Activation function  # one that the epilogue cannot do
    # For one row, which takes several panels at once.
    cdef const RowTile* row_tile
    cdef Storage storage
    cdef Py_ssize_t apart, span, spans

    def __init__(
        self, Isa isa, tuple shape, tuple strides, Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t width,
        tuple b_strides, function, affine, bint half=False
    ):
        self.microkernels = find_microkernels(isa)
        self.microkernels.gemm = <const GemmMicrokernels*>float_microkernels(isa, "gemm", half)
        self.microkernels.unary = <const UnaryMicrokernels*>float_microkernels(isa, "unary", half)
        self.itemsize = self.microkernels.gemm.itemsize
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
        self.rows = take_rows(&self.outer, B)
        self.cost = self.outer.size * costs.float_product(isa.target, self.rows.size, depth, columns, self.itemsize)
        self.choose_blocks(isa.l2_bytes // 2 // self.itemsize)
        self.name = "matmul"
        self.flushes_subnormals = True
        cdef bint one_row = self.packed and not half and self.rows.size == 1
        if one_row and 3 * width < columns and width == EXPAND_VECTORS * isa.lanes:
            self.storage = make_storage((32, depth, depth * width * sizeof(float), 0), depth, width)
            self.choose_streams(&(<const ExpandMicrokernels*>isa.microkernels("expand")).row)

    cdef void choose_blocks(self, Py_ssize_t cached_floats) noexcept:
        cdef Py_ssize_t rows = self.rows.size, panels = ceil_div(self.columns, self.width)
        cdef Py_ssize_t tile = self.microkernels.gemm.rows[self.width // self.microkernels.gemm.lanes - 1]
        cdef Py_ssize_t slab_floats = min(SLAB_BYTES // self.itemsize, cached_floats // 2)
        self.slab = ceil_div(self.depth, ceil_div(self.depth, slab_floats // self.width))
        # The float16 tile cuts a deep product up by itself, and adds the parts in float32.
        self.slab = self.depth if self.itemsize == 2 else min(round_up(self.slab, 16), self.depth)
        # A block of rows is as long as it may be if the panels cannot stay in the cache.
        cdef bint cached = self.packed and <double>self.depth * self.columns <= cached_floats
        cdef Py_ssize_t cached_rows = 0 if cached else min(256, cached_floats // self.depth)
        self.blocks = choose_blocking(
            self.outer.size, rows, self.columns, tile, self.width, cached_rows, 3, <double>LEAST_TASK / self.depth,
            self.function.kind
        )
        self.rows_first = rows <= max(8 * tile, cached_rows)
        if cached and not self.rows_first and self.rows.strides[A] == self.depth:
            self.share = self.blocks.rows * self.depth // panels
        self.tasks = self.outer.size * self.blocks.down * self.blocks.across
        self.scratch_bytes = 0 if self.packed else self.slab * self.width * sizeof(float)

    @cython.final
    cdef void choose_streams(self, const RowTile* tile) noexcept:
        """The columns are cut into one part for each stream. A task takes the same few panels of every part."""
        cdef Py_ssize_t panels = ceil_div(self.columns, tile.streams * self.width)
        cdef Py_ssize_t span = ceil_div(LEAST_ROW_TASK, tile.streams * self.storage.panel_bytes)
        self.row_tile, self.apart, self.scratch_bytes = tile, panels * self.width, 0
        self.span, self.spans = span * self.width, ceil_div(panels, span)
        self.tasks = self.outer.size * self.spans

    @cython.final
    cdef void row_task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t start = index % self.spans * self.span, column = start, stream, first
        cdef Py_ssize_t stop = min(start + self.span, self.apart)
        cdef PackedPanel[MOST_STREAMS] panels
        cdef GemmCall g
        locate(&self.outer, index // self.spans, at)
        while column < stop:
            self.start_call(&g, call, at, 1, column)
            self.take_slab(&g, call, at, 0, self.depth)
            g.columns = self.columns - column
            for stream in range(self.row_tile.streams):
                first = column + stream * self.apart
                panels[stream] = self.packed_panel(call, at, first if first < self.columns else column)
            self.row_tile.product(&g, panels, self.apart)
            column += self.width
        while self.function.kind and start < self.columns:
            self.apply_function(call, at[Y], start, min(stop, self.columns))
            start, stop = start + self.apart, stop + self.apart

    @cython.final
    cdef PackedPanel packed_panel(self, const Call* call, const Py_ssize_t* at, Py_ssize_t column) noexcept nogil:
        cdef const char* codes = call.operands[B].data + at[B] * sizeof(float)
        if call.count <= SCALES:
            return panel_at(&self.storage, column, codes, NULL, NULL)
        return panel_at(&self.storage, column, codes, call.operands[SCALES].data, call.operands[ZEROS].data)

    @cython.final
    cdef void apply_function(self, const Call* call, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """To some columns of the row of Y at this offset."""
        cdef float* y = element(call.operands[Y], row + start, self.itemsize)
        cdef Activation f = self.function
        self.microkernels.unary.row(f.kind, y, y, stop - start, f.alpha, f.beta)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        if self.row_tile:
            self.row_task(call, index)
            return 0
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t operand, row, start, column
        if self.rows_first:
            row, start = index % self.blocks.down, index // self.blocks.down % self.blocks.across
        else:
            start, row = index % self.blocks.across, index // self.blocks.across % self.blocks.down
        row, start = row * self.blocks.rows, start * self.blocks.columns
        cdef Py_ssize_t rows = min(self.blocks.rows, self.rows.size - row)
        cdef Py_ssize_t stop = min(start + self.blocks.columns, self.columns)
        locate(&self.outer, index // (self.blocks.down * self.blocks.across), at)
        for operand in range(BIAS):
            at[operand] += row * self.rows.strides[operand]

        # Once B is in the cache, each panel fetches its share of the next block of A instead.
        cdef const float* next_rows = NULL
        if self.share and 0 < row <= self.rows.size - 2 * rows:
            next_rows = skip(<float*>call.operands[A].data, at[A] + rows * self.depth, self.itemsize)
        column = start
        while column < stop:
            self.panel(call, at, rows, column, next_rows)
            column += self.width
        for row in range(rows if self.function.kind else 0):
            self.apply_function(call, at[Y] + row * self.rows.strides[Y], start, stop)
        return 0

    @cython.final
    cdef void start_call(
        self, GemmCall* g, const Call* call, const Py_ssize_t* at, Py_ssize_t rows, Py_ssize_t column
    ) noexcept nogil:
        """All but A and B."""
        memset(g, 0, sizeof(GemmCall))
        g.rows, g.columns = rows, min(self.width, self.columns - column)
        g.a_stride, g.c_stride, g.addend_stride = self.rows.strides[A], self.rows.strides[Y], self.rows.strides[ADDEND]
        g.c = element(call.operands[Y], at[Y] + column, self.itemsize)
        g.bias = element(call.operands[BIAS], column, self.itemsize)
        g.addend = element(call.operands[ADDEND], at[ADDEND] + column, self.itemsize)

    @cython.final
    cdef void take_slab(
        self, GemmCall* g, const Call* call, const Py_ssize_t* at, Py_ssize_t done, Py_ssize_t most
    ) noexcept nogil:
        """Go on to the next columns of A. Their products are added to those so far, and the last are finished."""
        g.a, g.depth = element(call.operands[A], at[A] + done, self.itemsize), min(most, self.depth - done)
        if done:
            g.bias, g.addend, g.addend_stride = NULL, g.c, g.c_stride
        if done + g.depth == self.depth:
            g.epilogue = self.epilogue

    cdef void panel(
        self, const Call* call, const Py_ssize_t* at, Py_ssize_t rows, Py_ssize_t column, const float* next_rows
    ) noexcept nogil:
        cdef float[::1] b = floats(call.operands[B])
        cdef Py_ssize_t done = 0, size = self.itemsize
        cdef Block slab
        cdef GemmCall g
        self.start_call(&g, call, at, rows, column)
        while done < self.depth:
            self.take_slab(&g, call, at, done, self.slab)
            if self.packed:
                g.b = element(call.operands[B], at[B] + column * self.depth + done * self.width, size)
                g.b_stride = self.width
                g.ahead, g.ahead_bytes = skip(g.b, g.depth * self.width, size), self.slab * self.width * size
                if next_rows:
                    g.ahead, g.ahead_bytes = skip(next_rows, column // self.width * self.share, size), self.share * size
                self.microkernels.gemm.panel(&g)
            else:
                slab = Block(&b[at[B] + done * self.b_down + column * self.b_across], self.b_down, self.b_across)
                multiply_once(&self.microkernels, g, &slab, <float*>call.scratch.data, self.width)
            done += g.depth
