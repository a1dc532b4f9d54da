cdef enum:
    SEQUENCE, HIDDEN, CELL, PROJECTED, WEIGHTS, BIASES, LENGTHS  # the operands

cdef enum:
    BATCH_ROWS = 16


@cython.final
cdef class Recurrence(Kernel):
    """The steps of an LSTM (4 gates) or a GRU (3), once the inputs have been multiplied by their weights.

    Operands, all dense but the biases:
    - every hidden state [steps, directions, batch, size], or None;
    - the hidden state and the cell state (or None) [directions, batch, size], which are updated in place;
    - the projected inputs [directions, steps, batch, gates, size];
    - the recurrent weights, a matrix of panels for each direction and gate;
    - their biases [directions, gates, size], with each direction's 2 * gates * size after the last; or None;
    - the length of each sequence, or None.

    A task takes some sequences through all the steps of one direction.
    """

    cdef Microkernels microkernels
    cdef Py_ssize_t gates, steps, directions, batch, size, width, blocks
    cdef bint reverse, resets_product
    cdef float clip
    cdef Activation[2][3] functions

    def __init__(
        self, Isa isa, tuple sizes, Py_ssize_t width, bint reverse, bint resets_product, float clip, tuple functions
    ):
        cdef Activation* function
        self.microkernels = find_microkernels(isa)
        self.gates, self.steps, self.directions, self.batch, self.size = sizes
        self.width, self.reverse, self.resets_product, self.clip = width, reverse, resets_product, clip
        for index in range(self.directions * (self.gates - 1)):
            function = &self.functions[index // (self.gates - 1)][index % (self.gates - 1)]
            function.kind, function.alpha, function.beta = functions[index]
        self.blocks = ceil_div(self.batch, BATCH_ROWS)
        self.tasks = self.directions * self.blocks
        self.scratch_bytes = min(self.batch, BATCH_ROWS) * self.gates * self.size * sizeof(float)
        self.flops = 2.0 * self.gates * self.steps * self.directions * self.batch * self.size * self.size
        self.cost = costs.float_product(isa.target, self.batch, self.size, self.size)
        self.cost *= <double>self.gates * self.steps * self.directions
        self.name = "lstm" if self.gates == 4 else "gru"
        self.flushes_subnormals = True

    def error(self, code):
        return InputError(f"the length of sequence {code - 1} is not from 0 to {self.steps}")

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] sequence = floats(call.operands[SEQUENCE]), projected = floats(call.operands[PROJECTED])
        cdef float[::1] hidden = floats(call.operands[HIDDEN]), cell = floats(call.operands[CELL])
        cdef float[::1] sums = floats(call.scratch)
        cdef int32_t[::1] lengths = ints(call.operands[LENGTHS])
        cdef Py_ssize_t direction = index // self.blocks, first = index % self.blocks * BATCH_ROWS
        cdef Py_ssize_t rows = min(BATCH_ROWS, self.batch - first), size = self.size, line = self.gates * size
        cdef Py_ssize_t turn, step, row, gate, state = (direction * self.batch + first) * size
        cdef const Activation* functions = self.functions[direction]
        cdef bint ragged = call.operands[LENGTHS].data != NULL, live
        cdef float* x
        cdef float* h
        cdef float* y
        for row in range(first, first + rows):
            if ragged and not 0 <= lengths[row] <= self.steps:
                return row + 1

        for turn in range(self.steps):
            if interrupted(call, self.cost / self.tasks / self.steps):
                break
            step = self.steps - 1 - turn if self.reverse or direction else turn
            x = &projected[((direction * self.steps + step) * self.batch + first) * line]
            if self.gates == 4:
                for gate in range(4):
                    gate = 3 - gate if turn & 1 else gate  # start with the weights that are still in the cache
                    self.project(call, direction, gate, &hidden[state], size, x, rows)
            else:
                self.gru_gates(call, direction, &hidden[state], x, rows)
            for row in range(rows):
                h = &hidden[state + row * size]
                live = not ragged or step < lengths[first + row]
                if live and self.gates == 4:
                    self.lstm_update(functions, h, &cell[state + row * size], &sums[row * line])
                elif live:
                    self.gru_update(functions, h, &sums[row * line])
                if call.operands[SEQUENCE].data:
                    y = &sequence[step * self.directions * self.batch * size + state + row * size]
                    if live:
                        memcpy(y, h, size * sizeof(float))
                    else:
                        memset(y, 0, size * sizeof(float))
        return 0

    cdef void project(
        self, const Call* call, Py_ssize_t direction, Py_ssize_t gate, const float* h, Py_ssize_t h_stride,
        const float* x, Py_ssize_t rows
    ) noexcept nogil:
        """Set one gate's sums to h R + bias + x. `x` may be NULL."""
        cdef float[::1] weights = floats(call.operands[WEIGHTS]), biases = floats(call.operands[BIASES])
        cdef Py_ssize_t size = self.size
        cdef GemmCall g
        memset(&g, 0, sizeof(g))
        g.a, g.a_stride, g.rows, g.depth = h, h_stride, rows, size
        g.b, g.b_stride = &weights[(direction * self.gates + gate) * size * round_up(size, self.width)], self.width
        g.c, g.c_stride = <float*>call.scratch.data + gate * size, self.gates * size
        if call.operands[BIASES].data:
            g.bias = &biases[(direction * 2 * self.gates + gate) * size]
        if x:
            g.addend, g.addend_stride = x + gate * size, g.c_stride
        multiply(self.microkernels.gemm, &g, 0, size)

    cdef void lstm_update(self, const Activation* functions, float* h, float* c, float* sums) noexcept nogil:
        """The sums are the input, output and forget gates', then the candidate's."""
        cdef Py_ssize_t size = self.size
        cdef float* candidate = sums + 3 * size
        self.activate(&functions[0], sums, 3 * size)
        self.activate(&functions[1], candidate, size)
        self.combine(BINARY_MUL, candidate, candidate, sums)
        self.combine(BINARY_MUL, c, c, sums + 2 * size)
        self.combine(BINARY_ADD, c, c, candidate)
        self.microkernels.unary.row(functions[2].kind, h, c, size, functions[2].alpha, functions[2].beta)
        self.combine(BINARY_MUL, h, h, sums + size)

    cdef void gru_gates(
        self, const Call* call, Py_ssize_t direction, float* h, float* x, Py_ssize_t rows
    ) noexcept nogil:
        """Leave the update gate first in each row of sums, and the candidate's sum third."""
        cdef Py_ssize_t row, size = self.size
        cdef float* sums = <float*>call.scratch.data
        cdef float* reset
        self.project(call, direction, 0, h, size, x, rows)
        self.project(call, direction, 1, h, size, x, rows)
        if self.resets_product:
            self.project(call, direction, 2, h, size, NULL, rows)
        for row in range(rows):
            reset = sums + (3 * row + 1) * size
            self.activate(&self.functions[direction][0], reset - size, 2 * size)
            if self.resets_product:
                self.combine(BINARY_MUL, reset, reset, reset + size)
                self.combine(BINARY_ADD, reset + size, reset, x + (3 * row + 2) * size)
            else:
                self.combine(BINARY_MUL, reset, reset, h + row * size)
        if not self.resets_product:
            self.project(call, direction, 2, sums + size, 3 * size, x, rows)

    cdef void gru_update(self, const Activation* functions, float* h, float* sums) noexcept nogil:
        cdef float* candidate = sums + 2 * self.size
        self.activate(&functions[1], candidate, self.size)
        self.combine(BINARY_SUB, h, h, candidate)
        self.combine(BINARY_MUL, h, h, sums)
        self.combine(BINARY_ADD, h, h, candidate)

    cdef void activate(self, const Activation* function, float* x, Py_ssize_t count) noexcept nogil:
        if self.clip:
            self.microkernels.unary.row(UNARY_CLAMP, x, x, count, -self.clip, self.clip)
        self.microkernels.unary.row(function.kind, x, x, count, function.alpha, function.beta)

    cdef void combine(self, int kind, float* y, float* a, float* b) noexcept nogil:
        cdef Block result = Block(y, 0, 1), left = Block(a, 0, 1), right = Block(b, 0, 1)
        self.microkernels.binary.block(kind, &result, &left, &right, 1, self.size)
