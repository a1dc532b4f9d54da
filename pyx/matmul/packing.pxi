# The steps that bring an operand into a GEMM configuration's form during a run.

cdef enum:
    PACKING_TASK = 8192  # elements


@cython.final
cdef class PackActivations(Kernel):
    """Quantizes the dense rows of a matrix for a configuration with integer accumulators.

    Operands: the packed rows and the floats; then, or None, the scale, the zero point and a factor for each column.
    """

    cdef const GemmMicrokernels* gemm
    cdef GemmActivations form
    cdef Py_ssize_t rows, depth, words, task_rows
    cdef bint is_signed, already_quantized

    def __init__(
        self, Isa isa, GemmConfig config, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t block, int b_bits,
        bint is_signed, bint already_quantized
    ):
        self.gemm, self.form.block, self.form.b_bits = microkernels_of(config), block, b_bits
        self.rows, self.depth, self.words = rows, depth, config.packed_row_words(depth, block, b_bits)
        self.is_signed, self.already_quantized = is_signed, already_quantized
        self.task_rows = ceil_div(PACKING_TASK, depth)
        self.name, self.tasks = "quantize blocks" if block else "quantize", ceil_div(rows, self.task_rows)
        self.flops = <double>rows * depth
        self.cost = costs.CONVERT * self.flops

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef int32_t[:, ::1] y = int_rows(call.operands[0], self.rows, self.words, self.words)
        cdef const float[:, ::1] x = float_rows(call.operands[1], self.rows, self.depth, self.depth)
        cdef const float* factors = <const float*>call.operands[4].data
        cdef Py_ssize_t first = index * self.task_rows, count = min(self.task_rows, self.rows - first)
        cdef GemmActivations activations = self.form
        activations.rows = ScaledRows(&x[first, 0], factors, self.depth, count, self.depth)
        activations.quantization = read_quantization(call.operands + 2, self.is_signed, self.already_quantized)
        self.gemm.pack_a(&activations, &y[first, 0])
        return 0


@cython.final
cdef class UnpackPanels(Kernel):
    """Makes float32 panels of "weight_only" ones. Operands: the floats, then the values, scales, zeros and None."""

    cdef const GemmMicrokernels* gemm
    cdef GemmCall form

    def __init__(self, Isa isa, b):
        self.gemm = microkernels_of(isa.gemm("weight_only"))
        describe_weights(&self.form, b)
        self.name, self.tasks = "expand weights", ceil_div(b.columns, b.width)
        self.cost = costs.CONVERT * self.tasks * b.depth * b.width

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0])
        cdef GemmCall g = self.form
        point_at_panel(&g, call.operands + 1, 0, index * g.b_stride)
        self.gemm.unpack_b(&g, 0, g.depth, &y[index * g.b_stride * g.depth])
        return 0
