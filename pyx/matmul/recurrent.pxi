# The one kernel of recurrent layers. Each step is a product by any GEMM configuration, and then a cell's microkernel.

cdef extern from "cells.h" nogil:
    cpdef enum:
        CELL_SOFTSIGN, CELL_SCALED_TANH, CELL_THRESHOLDED_RELU

    struct CellFunction "cell_function":
        int kind
        float alpha, beta

    struct Cell "cell":
        Py_ssize_t size
        CellFunction[3] functions
        float clip
        int couples_gates, resets_product
        const float* bias
        const float* peepholes
        const void* unary

    ctypedef void (*CellStep "cell_step")(const Cell*, const float* x, float* products, float* h, float* c) noexcept

    struct CellsMicrokernels "cells_microkernels":
        CellStep rnn, lstm, gru, gru_reset

# The operands, as `Operands` in runtime/lowering/recurrent.py names them.
cdef enum:
    SEQUENCE, HIDDEN, CELL, PROJECTED, BIASES, PEEPHOLES, LENGTHS, WEIGHTS

cdef enum:
    BATCH_ROWS = 16


@cython.final
cdef class Recurrence(Kernel):
    """Takes an RNN, a GRU or an LSTM through its steps, once the inputs have been multiplied by their weights.

    `cell` is a `Cell` of runtime/lowering/recurrent.py, and `r` the `MatrixFormat` of the recurrent weights. They are
    a matrix for each direction, or one for each of its gates. A task takes some sequences through one direction.
    """

    cdef const GemmMicrokernels* gemm
    cdef const LinearMicrokernels* linear
    cdef CellStep update, reset
    cdef Cell[2] cells
    cdef GemmCall form  # what all the products have in common
    cdef ptrdiff_t no_offset
    cdef Py_ssize_t steps, directions, batch, size, task_rows, blocks
    cdef Py_ssize_t line, columns  # of all the gates, and of one matrix
    cdef Py_ssize_t apart  # the columns between the streams of the microkernel for one row, or 0
    cdef bint reverse

    def __init__(self, Isa isa, GemmConfig config, tuple sizes, r, cell):
        cdef const CellsMicrokernels* cells = <const CellsMicrokernels*>isa.microkernels("cells")
        self.gemm, self.linear = microkernels_of(config), <const LinearMicrokernels*>isa.microkernels("linear")
        self.steps, self.directions, self.batch = sizes
        self.size, self.line, self.columns, self.reverse = r.depth, cell.gates * r.depth, r.columns, cell.reverse
        self.name = {1: "rnn", 3: "gru", 4: "lstm"}[cell.gates]
        self.update = cells.lstm if cell.gates == 4 else cells.gru if cell.gates == 3 else cells.rnn
        self.reset = cells.gru_reset if self.columns < self.line else NULL
        for direction in range(self.directions):
            self.describe_cell(&self.cells[direction], isa, cell, direction)
        describe_weights(&self.form, r)
        self.form.a_stride, self.form.c_stride = self.size, self.line
        if r.width == config.nr and self.columns > r.width:
            self.apart = ceil_div(self.columns, self.gemm.streams * r.width) * r.width

        # In int8 the whole batch shares the hidden state's scale, and so a task.
        self.task_rows = self.batch if self.gemm.pack_a else min(self.batch, BATCH_ROWS)
        self.blocks = ceil_div(self.batch, self.task_rows)
        self.tasks = self.directions * self.blocks
        words = self.line
        if self.gemm.pack_a:
            self.name, self.form.taps, self.form.tap_count = "int8 " + self.name, &self.no_offset, 1
            self.form.a_stride = self.gemm.packed_row_bytes(self.size, 0, 8) // self.gemm.a_itemsize
            words += config.packed_row_words(self.size, 0, 8)
        self.scratch_bytes = <object>self.task_rows * words * sizeof(float)
        self.flops = 2.0 * self.steps * self.directions * self.batch * self.size * self.line
        self.cost = config.cost(self.batch, self.size, self.line) + costs.TRANSCENDENTAL * self.batch * self.line
        self.cost *= <double>self.steps * self.directions
        self.flushes_subnormals = True

    cdef int describe_cell(self, Cell* to, Isa isa, cell, Py_ssize_t direction) except -1:
        count = len(cell.activations) // self.directions
        for index, function in enumerate(cell.activations[direction * count:(direction + 1) * count]):
            to.functions[index] = CellFunction(function[0], function[1], function[2])
        to.size, to.clip, to.unary = self.size, cell.clip, isa.microkernels("unary")
        to.couples_gates, to.resets_product = cell.input_forget, cell.linear_before_reset
        return 0

    def error(self, code):
        return InputError(f"the length of sequence {code - 1} is not from 0 to {self.steps}")

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] sequence = floats(call.operands[SEQUENCE]), projected = floats(call.operands[PROJECTED])
        cdef float[::1] hidden = floats(call.operands[HIDDEN]), products = floats(call.scratch)
        cdef int32_t[::1] lengths = ints(call.operands[LENGTHS])
        cdef Py_ssize_t direction = index // self.blocks, first = index % self.blocks * self.task_rows
        cdef Py_ssize_t rows = min(self.task_rows, self.batch - first), size = self.size, line = self.line
        cdef Py_ssize_t turn, step, row, state = (direction * self.batch + first) * size
        cdef Py_ssize_t x_stride = self.directions * line
        cdef bint ragged = call.operands[LENGTHS].data != NULL, live
        cdef float* h = &hidden[state]
        cdef float* c = element(call.operands[CELL], state, sizeof(float))
        cdef float* x
        cdef float* y
        for row in range(first, first + rows):
            if ragged and not 0 <= lengths[row] <= self.steps:
                return row + 1
        cdef Cell cell = self.cells[direction]
        cell.bias = element(call.operands[BIASES], direction * 2 * line, sizeof(float))
        cell.peepholes = element(call.operands[PEEPHOLES], direction * 3 * size, sizeof(float))
        cdef GemmCall g = self.form
        g.rows = rows

        for turn in range(self.steps):
            if interrupted(call, self.cost / self.tasks / self.steps):
                break
            step = self.steps - 1 - turn if self.reverse or direction else turn
            x = &projected[(step * self.batch + first) * x_stride + direction * line]
            g.a = self.quantize(&g, h, &products[self.task_rows * line]) if self.gemm.pack_a else h
            self.multiply(call, &g, direction, 0, turn & 1)
            if self.reset:
                self.multiply(call, &g, direction, size, turn & 1)
                for row in range(rows):
                    self.reset(&cell, x + row * x_stride, &products[row * line], h + row * size, NULL)
                g.a, g.a_stride = &products[size], line
                self.multiply(call, &g, direction, 2 * size, turn & 1)
                g.a_stride = size
            for row in range(rows):
                live = not ragged or step < lengths[first + row]
                if live:
                    self.update(
                        &cell, x + row * x_stride, &products[row * line], h + row * size, c + row * size if c else NULL
                    )
                if call.operands[SEQUENCE].data:
                    y = &sequence[step * self.directions * self.batch * size + state + row * size]
                    if live:
                        memcpy(y, h + row * size, size * sizeof(float))
                    else:
                        memset(y, 0, size * sizeof(float))
        return 0

    cdef float* quantize(self, GemmCall* g, const float* h, float* packed) noexcept nogil:
        """Quantize the hidden states dynamically into `packed`, give a call their parameters, and return `packed`."""
        cdef GemmActivations activations
        activations.rows = ScaledRows(h, NULL, self.size, g.rows, self.size)
        activations.quantization = fit_quantization(self.linear, h, g.rows * self.size)
        self.gemm.pack_a(&activations, packed)
        g.a_scale, g.a_zero = activations.quantization.scale, <int>-activations.quantization.low
        return packed

    cdef void multiply(
        self, const Call* call, GemmCall* g, Py_ssize_t direction, Py_ssize_t start, bint backwards
    ) noexcept nogil:
        """Multiply by the matrix that gives the products from column `start` on, and add their bias.

        Every other step goes `backwards` through the panels, to begin with those that are still in the cache.
        """
        cdef Py_ssize_t width = g.b_stride, at = direction * self.line + start, turn, column
        cdef Py_ssize_t matrix = at // self.columns * round_up(self.columns, width)
        cdef bint streams = g.rows == 1 and self.apart
        cdef Py_ssize_t turns = ceil_div(self.apart if streams else self.columns, width)
        for turn in range(turns):
            column = (turns - 1 - turn if backwards else turn) * width
            point_at_panel(g, call.operands + WEIGHTS, matrix, column)
            g.b_scales = element(call.operands[WEIGHTS + B_SCALES], at + column, sizeof(float))
            g.b_zeros = element(call.operands[WEIGHTS + B_ZEROS], at + column, g.b_zero_bytes)
            g.bias = element(call.operands[BIASES], (direction + 1) * self.line + at + column, sizeof(float))
            g.c = <float*>call.scratch.data + start + column
            if streams:
                g.columns = self.columns - column
                self.gemm.row(g, self.apart)
            else:
                g.columns, g.ahead_bytes = min(width, self.columns - column), width * g.b_column_bytes
                g.ahead = skip(g.b, -g.ahead_bytes if backwards else g.ahead_bytes, 1)
                self.gemm.panel(g)
