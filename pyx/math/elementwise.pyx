"""Any expression of elementwise float operators, over broadcast and strided operands, in one pass over memory."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from weebill._kernels.binary cimport BinaryMicrokernels, Block
from weebill._kernels.nest cimport MOST_OPERANDS, Axis, Nest, locate, make_nest, take_axis
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, ints, longs, octets, round_up
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.unary cimport UnaryMicrokernels

from weebill import costs
from weebill.errors import UnsupportedError


cdef extern from "unary.h":
    cpdef enum:
        NONE "UNARY_NONE", CLAMP "UNARY_CLAMP", GATE "UNARY_GATE", LEAKY "UNARY_LEAKY", AFFINE "UNARY_AFFINE"
        HARD_SIGMOID "UNARY_HARD_SIGMOID", SIGMOID "UNARY_SIGMOID", TANH "UNARY_TANH", GELU "UNARY_GELU"
        GELU_TANH "UNARY_GELU_TANH", SWISH "UNARY_SWISH", MISH "UNARY_MISH", ELU "UNARY_ELU"
        SOFTPLUS "UNARY_SOFTPLUS", ERF "UNARY_ERF", EXP "UNARY_EXP", SQUARE "UNARY_SQUARE", SQRT "UNARY_SQRT"
        RECIPROCAL "UNARY_RECIPROCAL", LOG "UNARY_LOG", ABS "UNARY_ABS", SIGN "UNARY_SIGN", FLOOR "UNARY_FLOOR"
        CEIL "UNARY_CEIL", ROUND "UNARY_ROUND", SIN "UNARY_SIN", COS "UNARY_COS"

cdef extern from "binary.h":
    cpdef enum:
        ADD "BINARY_ADD", SUB "BINARY_SUB", MUL "BINARY_MUL", DIV "BINARY_DIV", MAX "BINARY_MAX", MIN "BINARY_MIN"
        PRELU "BINARY_PRELU", OVERRIDE "BINARY_OVERRIDE"

cpdef enum:
    LOAD, UNARY, BINARY, SELECT

cdef enum:
    BLOCK = 2048  # floats: a few blocks fit in the first-level cache
    SHORT = 4  # floats of a row that is quicker to move one by one than as a part of a vector

cdef struct Opcode:
    int code, kind
    float alpha, beta


@cython.final
cdef class Elementwise(Kernel):
    """Operands: the result, then the leaves in the order that the program reads them.

    The program is postfix, of (code, kind, alpha, beta). LOAD pushes the next leaf; SELECT reads the next as its
    condition, of bools. A task runs the program on a block of two axes. Each level of the stack has a block of scratch,
    but a leaf stays where it is if the microkernels can read it there.
    """

    cdef const UnaryMicrokernels* unary
    cdef const BinaryMicrokernels* binary
    cdef const TransposeMicrokernels* transpose
    cdef Opcode* program
    cdef Nest outer
    cdef Axis rows, columns
    cdef Py_ssize_t length, block_rows, block_columns, across, down, level_floats
    cdef bint is_turned

    def __init__(self, Isa isa, tuple program, tuple shape, tuple strides):
        cdef Py_ssize_t index, depth = 0, deepest = 0
        cdef Opcode* instruction
        cdef double cost = 0
        self.unary = <const UnaryMicrokernels*>isa.microkernels("unary")
        self.binary = <const BinaryMicrokernels*>isa.microkernels("binary")
        self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.length = len(program)
        self.program = <Opcode*>self.table(self.length, sizeof(Opcode))
        for index in range(self.length):
            instruction = &self.program[index]
            instruction.code, instruction.kind, instruction.alpha, instruction.beta = program[index]
            depth += 1 if instruction.code == LOAD else 0 if instruction.code == UNARY else -1
            deepest = max(deepest, depth)
            is_slow = instruction.code == UNARY and instruction.kind >= SIGMOID
            cost += costs.TRANSCENDENTAL if is_slow else costs.ARITHMETIC

        self.outer = make_nest(self, shape, strides, 0)
        self.cost = cost * self.outer.size
        self.flops = <double>self.outer.size * (self.length - len(strides) + 1)
        self.choose_axes(isa.lanes)
        self.block_rows = min(self.rows.size, BLOCK // self.block_columns)
        self.across = ceil_div(self.columns.size, self.block_columns)
        self.down = ceil_div(self.rows.size, self.block_rows)
        self.tasks = self.outer.size * self.across * self.down
        self.level_floats = round_up(self.block_rows * self.block_columns, 16)
        self.scratch_bytes = deepest * self.level_floats * sizeof(float)
        self.name = "elementwise"

    cdef void choose_axes(self, Py_ssize_t lanes) noexcept:
        """The columns are the result's innermost axis, unless that is as short as a pixel's colours."""
        cdef Py_ssize_t index, operand, crossing = -1, most = BLOCK
        self.columns = take_axis(&self.outer, 0)
        for index in range(self.outer.count if self.columns.size <= min(SHORT, lanes - 1) else 0):
            if self.outer.axes[index].size >= 4 * lanes:
                self.rows, self.columns = self.columns, take_axis(&self.outer, index)
                self.block_columns, self.is_turned = min(self.columns.size, BLOCK // SHORT // (1 + index)), True
                return
        # An operand that is dense along another axis is transposed, in blocks that use whole cache lines of it.
        for operand in range(1, self.outer.operands):
            for index in range(self.outer.count):
                if self.columns.strides[operand] > 1 == self.outer.axes[index].strides[operand]:
                    crossing = index
        self.rows = take_axis(&self.outer, max(crossing, 0))
        if crossing >= 0:
            most = BLOCK // min(self.rows.size, 16) // 16 * 16
        self.block_columns = min(self.columns.size, most)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] scratch = floats(call.scratch), operand
        cdef uint8_t[::1] condition
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Block[MOST_OPERANDS] stack
        cdef Block result, target
        cdef const Opcode* instruction
        cdef Py_ssize_t row = 0, column = 0, leaf, top = -1
        if self.is_turned:  # The tasks that share cache lines follow one another.
            column, index = index // self.outer.size * self.block_columns, index % self.outer.size
        elif index:
            column, index = index % self.across * self.block_columns, index // self.across
            row, index = index % self.down * self.block_rows, index // self.down
        cdef Py_ssize_t rows = min(self.block_rows, self.rows.size - row)
        cdef Py_ssize_t columns = min(self.block_columns, self.columns.size - column)
        locate(&self.outer, index, at)
        for leaf in range(self.outer.operands):
            at[leaf] += row * self.rows.strides[leaf] + column * self.columns.strides[leaf]
        operand = floats(call.operands[0])
        target = result = Block(&operand[at[0]], self.rows.strides[0], self.columns.strides[0])

        leaf = 0
        for index in range(self.length):
            instruction = &self.program[index]
            if instruction.code == LOAD:
                leaf += 1
                top += 1
                operand = floats(call.operands[leaf])
                stack[top] = Block(&operand[0] + at[leaf], self.rows.strides[leaf], self.columns.strides[leaf])
                if stack[top].step != 0 and stack[top].step != 1:
                    self.gather(&stack[top], &scratch[top * self.level_floats], rows, columns)
                continue
            top -= instruction.code != UNARY
            target = Block(&scratch[top * self.level_floats], columns, 1)
            if not stack[top].step and (instruction.code == UNARY or not stack[top + 1].step):
                self.gather(&stack[top], target.data, rows, columns)
            if index == self.length - 1 and result.step == 1:
                target = result
            if instruction.code == UNARY:
                self.map(instruction, &target, &stack[top], rows, columns)
            elif instruction.code == BINARY:
                self.binary.block(instruction.kind, &target, &stack[top], &stack[top + 1], rows, columns)
            else:
                leaf += 1
                condition = octets(call.operands[leaf])
                self.select(&target, &stack[top], &condition[0] + at[leaf], leaf, rows, columns)
            stack[top] = target
        if result.stride == 1 and 1 < result.step == rows < SHORT:
            self.transpose.block(result.data, rows, target.data, target.stride, rows, columns)
        elif result.step != 1:
            copy_block(&result, &target, rows, columns)
        return 0

    cdef void gather(self, Block* block, float* room, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
        """Move a block to `room`, without gaps."""
        cdef Block dense = Block(room, columns, 1)
        if block.stride == 1 and block.step and rows > SHORT:
            self.transpose.block(room, columns, block.data, block.step, columns, rows)
        else:
            copy_block(&dense, block, rows, columns)
        block[0] = dense

    cdef void map(
        self, const Opcode* function, const Block* y, const Block* x, Py_ssize_t rows, Py_ssize_t columns
    ) noexcept nogil:
        cdef Py_ssize_t row
        if y.stride == columns == x.stride:
            rows, columns = 1, rows * columns
        for row in range(rows):
            self.unary.row(
                function.kind, y.data + row * y.stride, x.data + row * x.stride, columns, function.alpha, function.beta
            )

    cdef void select(
        self, Block* y, const Block* pair, const uint8_t* truth, Py_ssize_t leaf, Py_ssize_t rows, Py_ssize_t columns
    ) noexcept nogil:
        cdef Py_ssize_t row, i, step = self.columns.strides[leaf], a_step = pair[0].step, b_step = pair[1].step
        cdef const uint32_t* a
        cdef const uint32_t* b
        cdef uint32_t* to
        cdef uint32_t mask
        for row in range(rows):
            a, b = <uint32_t*>pair[0].data + row * pair[0].stride, <uint32_t*>pair[1].data + row * pair[1].stride
            to = <uint32_t*>y.data + row * y.stride
            for i in range(columns):
                mask = -<uint32_t>(truth[i * step] != 0)
                to[i] = a[i * a_step] & mask | b[i * b_step] & ~mask
            truth += self.rows.strides[leaf]


cdef void copy_block(const Block* y, const Block* x, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t row, column
    for row in range(rows):
        for column in range(columns):
            y.data[row * y.stride + column * y.step] = x.data[row * x.stride + column * x.step]


include "convert.pxi"
