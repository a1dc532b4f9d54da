# Products of queries with a table of row-wise quantized rows.

cdef extern from "formats.h" nogil:
    enum: GROUP_QUERIES

    struct RowProducts "row_products":
        float* y
        float* scratch
        const float* x
        const uint8_t* table
        Py_ssize_t y_stride, queries, rows, stride, columns, ahead
        int bits

    struct RowwiseMatMulMicrokernels "rowwise_matmul_microkernels":
        Py_ssize_t (*multiply)(const RowProducts* products) noexcept nogil

cdef enum:
    TASK_TABLE_BYTES = 131072  # that stay in the second-level cache while each group of queries passes
    TABLE_AHEAD = 4096  # bytes
    ROW_UNIT = 16  # every microkernel's group of rows divides it


@cython.final
cdef class MatMulRowwise(Kernel):
    """Multiplies queries by the transpose of a row-wise quantized table.

    Its operands are the result [queries, rows], the dense queries, and the table, whose rows lie `stride` apart.

    A task multiplies a group of queries by a block of rows. Neighbouring tasks share that block.
    """

    cdef const RowwiseMatMulMicrokernels* microkernels
    cdef Py_ssize_t queries, rows, columns, stride, task_rows, groups
    cdef int bits

    def __init__(self, Isa isa, Py_ssize_t queries, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride, int bits):
        self.microkernels = <const RowwiseMatMulMicrokernels*>isa.microkernels("rowwise_matmul")
        self.queries, self.rows, self.columns, self.stride, self.bits = queries, rows, columns, stride, bits
        self.task_rows = ROW_UNIT * max(1, TASK_TABLE_BYTES // ROW_UNIT // packed_row_bytes(columns, bits))
        self.groups = ceil_div(queries, GROUP_QUERIES)
        self.scratch_bytes = <object>min(queries, GROUP_QUERIES) * columns * sizeof(float)
        self.tasks = self.groups * ceil_div(rows, self.task_rows)
        self.cost = <double>queries * rows * (costs.INDEX + costs.MULTIPLY_ADD * columns / isa.lanes)
        self.cost += <double>self.groups * rows * columns * costs.WEIGHT_BYTE

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t size = packed_row_bytes(self.columns, self.bits)
        cdef float[:, ::1] y = float_rows(call.operands[0], self.queries, self.rows, self.rows)
        cdef const float[:, ::1] x = float_rows(call.operands[1], self.queries, self.columns, self.columns)
        cdef const uint8_t[:, ::1] table = uint8_rows(call.operands[2], self.rows, size, self.stride)
        cdef Py_ssize_t query = index % self.groups * GROUP_QUERIES, first = index // self.groups * self.task_rows
        cdef float nothing
        cdef RowProducts products
        products.y, products.y_stride = &y[query, first], self.rows
        products.x = &x[query, 0] if self.columns else &nothing
        products.scratch = &floats(call.scratch)[0] if self.columns else &nothing
        products.queries = min(GROUP_QUERIES, self.queries - query)
        products.rows = min(self.task_rows, self.rows - first)
        products.table, products.stride = &table[first, 0], self.stride
        products.columns, products.bits = self.columns, self.bits
        products.ahead = <size_t>self.stride * max(ROW_UNIT, TABLE_AHEAD // size)
        cdef Py_ssize_t done = self.microkernels.multiply(&products)
        return 0 if done == products.rows else 1 + first + done

    def error(self, code):
        return damaged_row(code - 1, self.bits)
