# Products by weights that stay packed. simd/packed.h says how they lie.

cdef enum:
    ROUNDING_TASK = 4096  # elements


def packed_width(Isa isa, bint rounded):
    """The columns in a panel."""
    return (<const RoundedMicrokernels*>isa.microkernels("rounded")).width if rounded else EXPAND_VECTORS * isa.lanes


cpdef Py_ssize_t rounded_words(Isa isa, Py_ssize_t depth, Py_ssize_t block):
    """The length of a rounded row."""
    cdef Py_ssize_t chunk = chunk_codes(block)
    cdef Py_ssize_t end_bytes = (<const RoundedMicrokernels*>isa.microkernels("rounded")).end_bytes
    return ceil_div(depth, chunk) * (chunk + end_bytes) // sizeof(float)


@cython.final
cdef class RoundRows(Kernel):
    """Operands, both dense: the rounded rows, and the floats."""

    cdef const RoundedMicrokernels* microkernels
    cdef Py_ssize_t rows, depth, block, words, task_rows
    cdef int bits

    def __init__(self, Isa isa, Py_ssize_t rows, Py_ssize_t depth, int bits, Py_ssize_t block):
        self.microkernels = <const RoundedMicrokernels*>isa.microkernels("rounded")
        self.rows, self.depth, self.bits, self.block = rows, depth, bits, block
        self.words, self.task_rows = rounded_words(isa, depth, block), ceil_div(ROUNDING_TASK, depth)
        self.name, self.tasks = "round rows", ceil_div(rows, self.task_rows)
        self.cost = (costs.SCAN + costs.CONVERT) * rows * depth

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0]), a = floats(call.operands[1])
        cdef Py_ssize_t row
        for row in range(index * self.task_rows, min((index + 1) * self.task_rows, self.rows)):
            self.microkernels.round(
                &a[row * self.depth], self.depth, self.block, self.bits, <int8_t*>&y[row * self.words]
            )
        return 0


@cython.final
cdef class PackedMatMul(MatMul):
    """B is the codes of one matrix. Its scales and its zero points, or None, follow the other operands.

    A `rounded` A is multiplied in integers. Otherwise B is expanded to floats: in registers for one row, and for more
    a slab at a time, in the scratch.
    """

    cdef const ExpandMicrokernels* expand
    cdef const RoundedMicrokernels* rounded

    def __init__(
        self, Isa isa, tuple shape, tuple strides, Py_ssize_t depth, Py_ssize_t columns, tuple storage, bint rounded,
        function, affine
    ):
        MatMul.__init__(self, isa, shape, strides, depth, columns, EXPAND_VECTORS * isa.lanes, (0, 0), function, affine)
        self.expand, self.width = <const ExpandMicrokernels*>isa.microkernels("expand"), packed_width(isa, rounded)
        self.storage = make_storage(storage, depth, self.width)
        self.name = "float16 matmul" if self.storage.form.bits == 16 else f"{self.storage.form.bits}-bit matmul"
        if rounded:
            self.rounded = <const RoundedMicrokernels*>isa.microkernels("rounded")
            self.choose_blocks(isa.l2_bytes // 2)
            self.scratch_bytes = 0
            self.cost = self.outer.size * costs.int8_product(isa.target, self.rows.size, depth, columns)
        if self.rows.size == 1:
            self.choose_streams(&self.rounded.row if rounded else &self.expand.row)

    cdef void panel(
        self, const Call* call, const Py_ssize_t* at, Py_ssize_t rows, Py_ssize_t column, const float* next_rows
    ) noexcept nogil:
        cdef PackedPanel b = self.packed_panel(call, at, column)
        cdef GemmCall g
        cdef Py_ssize_t done = 0, row_bytes = b.width * b.bits // 8
        self.start_call(&g, call, at, rows, column)
        if self.rounded:
            self.take_slab(&g, call, at, 0, self.depth)
            self.rounded.panel(&g, &b)
            return
        g.b, g.b_stride = <float*>call.scratch.data, self.width
        while done < self.depth:
            self.take_slab(&g, call, at, done, self.slab)
            self.expand.rows(&b, done, g.depth, <float*>call.scratch.data)
            # The codes of the next slab, or of the next panel, arrive while this one is multiplied.
            g.ahead, g.ahead_bytes = b.codes + (done + g.depth) * row_bytes, self.slab * row_bytes
            self.microkernels.gemm.panel(&g)
            done += g.depth


@cython.final
cdef class ExpandPanels(Kernel):
    """Operands: panels of floats, and the codes, the scales and the zero points that they come from."""

    cdef const ExpandMicrokernels* microkernels
    cdef Storage storage
    cdef Py_ssize_t depth

    def __init__(self, Isa isa, Py_ssize_t panels, Py_ssize_t depth, tuple storage):
        self.microkernels, self.depth = <const ExpandMicrokernels*>isa.microkernels("expand"), depth
        self.storage = make_storage(storage, depth, packed_width(isa, False))
        self.name, self.tasks = "expand weights", panels
        self.cost = costs.CONVERT * panels * depth * self.storage.form.width

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0])
        cdef Py_ssize_t column = index * self.storage.form.width
        cdef PackedPanel b = panel_at(
            &self.storage, column, call.operands[1].data, call.operands[2].data, call.operands[3].data
        )
        self.microkernels.rows(&b, 0, self.depth, &y[column * self.depth])
        return 0
