"""Any expression of elementwise operators, on any element types and any strides, in one pass over memory."""

cimport cython

from weebill._kernels.binary cimport BinaryMicrokernels, Block
from weebill._kernels.nest cimport MOST_OPERANDS, Axis, Nest, locate, make_nest, take_axis
from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, round_up, uint8s
from weebill._kernels.transpose cimport TransposeMicrokernels
from weebill._kernels.typed cimport MapEntry, MapFunction, TypedMicrokernels, find_entry
from weebill._kernels.unary cimport UnaryMicrokernels

from weebill import costs
from weebill.errors import InputError, UnsupportedError


cdef extern from "unary.h":
    cpdef enum:
        NONE "UNARY_NONE", CLAMP "UNARY_CLAMP", GATE "UNARY_GATE", LEAKY "UNARY_LEAKY", AFFINE "UNARY_AFFINE"
        HARD_SIGMOID "UNARY_HARD_SIGMOID", SIGMOID "UNARY_SIGMOID", TANH "UNARY_TANH", GELU "UNARY_GELU"
        GELU_TANH "UNARY_GELU_TANH", SWISH "UNARY_SWISH", MISH "UNARY_MISH", ELU "UNARY_ELU"
        SOFTPLUS "UNARY_SOFTPLUS", ERF "UNARY_ERF", EXP "UNARY_EXP", SQUARE "UNARY_SQUARE", SQRT "UNARY_SQRT"
        RECIPROCAL "UNARY_RECIPROCAL", LOG "UNARY_LOG", ABS "UNARY_ABS", SIGN "UNARY_SIGN", FLOOR "UNARY_FLOOR"
        CEIL "UNARY_CEIL", ROUND "UNARY_ROUND", SIN "UNARY_SIN", COS "UNARY_COS", ATAN "UNARY_ATAN"

cdef extern from "binary.h":
    cpdef enum:
        ADD "BINARY_ADD", SUB "BINARY_SUB", MUL "BINARY_MUL", DIV "BINARY_DIV", MAX "BINARY_MAX", MIN "BINARY_MIN"
        PRELU "BINARY_PRELU", OVERRIDE "BINARY_OVERRIDE"

cpdef enum:
    LOAD, UNARY, BINARY, TYPED

cdef enum:
    BLOCK_BYTES = 8192  # a few blocks fit in the first-level cache
    SHORT = 4  # the elements of a row that is quicker to move one by one than as a part of a vector

cdef struct Instruction:
    int code, kind
    float alpha, beta
    int arity, itemsize  # how many values it takes off the stack, and the element size of the one that it pushes
    MapFunction map

# One level of the stack. The block's strides count elements of this size, whatever the type of its pointer says.
cdef struct Value:
    Block block
    int itemsize
    char* scratch


def typed_operations(Isa isa):
    """Return the names of the operations in simd/typed.h, which are the same for every instruction set."""
    cdef const MapEntry* entry = (<const TypedMicrokernels*>isa.microkernels("typed")).maps
    names = set()
    while entry.name[0]:
        names.add(entry.name.decode())
        entry += 1
    return names


@cython.final
cdef class Elementwise(Kernel):
    """Runs a postfix program. The operands are the result, and then the leaves in the order that it loads them.

    An instruction is (code, kind, alpha, beta):

    - LOAD pushes the next leaf, whose elements have `kind` bytes.
    - UNARY and BINARY apply a function of float32 from simd/unary.h or simd/binary.h.
    - TYPED applies the operation of simd/typed.h whose name is `kind`.

    A task runs the program on a block of two axes. Each level of the stack has a block of scratch, but a leaf stays
    where it is if the microkernels can read it there.
    """

    cdef const UnaryMicrokernels* unary
    cdef const BinaryMicrokernels* binary
    cdef const TypedMicrokernels* typed
    cdef const TransposeMicrokernels* transpose
    cdef Instruction* program
    cdef Nest outer
    cdef Axis rows, columns
    cdef Py_ssize_t length, levels, level_bytes
    cdef Py_ssize_t block_rows, block_columns, blocks_across, blocks_down
    cdef bint short_rows  # the result's innermost axis is short, and serves as the rows

    def __init__(self, Isa isa, tuple program, tuple shape, tuple strides):
        cdef Py_ssize_t index, depth = 0, itemsize = 1
        cdef double element_cost = 0
        # 32-bit NEON takes subnormal numbers for zero, and the generic microkernels do not.
        if sizeof(void*) == 4 and any([0 < abs(value) < 1e-30 for source in program for value in source[2:]]):
            isa = Isa("generic", isa.l2_bytes)
        self.unary = <const UnaryMicrokernels*>isa.microkernels("unary")
        self.binary = <const BinaryMicrokernels*>isa.microkernels("binary")
        self.typed = <const TypedMicrokernels*>isa.microkernels("typed")
        self.transpose = <const TransposeMicrokernels*>isa.microkernels("transpose")
        self.length = len(program)
        self.program = <Instruction*>self.table(self.length, sizeof(Instruction))
        for index in range(self.length):
            element_cost += self.decode(&self.program[index], program[index])
            depth += 1 - self.program[index].arity
            self.levels = max(self.levels, depth)
            itemsize = max(itemsize, self.program[index].itemsize)

        self.outer = make_nest(self, shape, strides, 0)
        self.cost = element_cost * self.outer.size
        self.flops = <double>self.outer.size * (self.length - len(strides) + 1)
        cdef Py_ssize_t block = BLOCK_BYTES // itemsize
        self.choose_axes(isa.lanes, block)
        self.block_rows = min(self.rows.size, block // self.block_columns)
        self.blocks_across = ceil_div(self.columns.size, self.block_columns)
        self.blocks_down = ceil_div(self.rows.size, self.block_rows)
        self.tasks = self.outer.size * self.blocks_across * self.blocks_down
        self.level_bytes = round_up(self.block_rows * self.block_columns * itemsize, 64)
        self.scratch_bytes = (self.levels + 1) * self.level_bytes
        self.name = "elementwise"

    cdef double decode(self, Instruction* instruction, tuple source) except -1:
        """Fill in one instruction, and return its cost for an element."""
        cdef const MapEntry* entry
        instruction.code, kind, instruction.alpha, instruction.beta = source
        if instruction.code == LOAD:
            instruction.itemsize = kind
            return costs.ARITHMETIC
        if instruction.code == TYPED:
            entry = <const MapEntry*>find_entry(self.typed.maps, sizeof(MapEntry), kind)
            instruction.arity, instruction.itemsize, instruction.map = entry.arity, entry.itemsize, entry.map
            return costs.SCAN
        instruction.kind, instruction.itemsize = kind, sizeof(float)
        instruction.arity = 1 if instruction.code == UNARY else 2
        return costs.TRANSCENDENTAL if instruction.code == UNARY and instruction.kind >= SIGMOID else costs.ARITHMETIC

    cdef void choose_axes(self, Py_ssize_t lanes, Py_ssize_t block) noexcept:
        """Take the result's innermost axis as the columns, unless that is as short as a pixel's colours."""
        cdef Py_ssize_t index, operand, crossing = -1, most_columns = block
        self.columns = take_axis(&self.outer, 0)
        if self.columns.size <= min(SHORT, lanes - 1):
            for index in range(self.outer.count):
                if self.outer.axes[index].size >= 4 * lanes:
                    self.rows, self.columns = self.columns, take_axis(&self.outer, index)
                    self.block_columns = min(self.columns.size, block // SHORT // (1 + index))
                    self.short_rows = True
                    return
        # An operand that is dense along another axis is transposed, in blocks that use whole cache lines of it.
        for operand in range(1, self.outer.operands):
            for index in range(self.outer.count):
                if self.columns.strides[operand] > 1 and self.outer.axes[index].strides[operand] == 1:
                    crossing = index
        self.rows = take_axis(&self.outer, max(crossing, 0))
        if crossing >= 0:
            most_columns = block // min(self.rows.size, 16) // 16 * 16
        self.block_columns = min(self.columns.size, most_columns)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t[MOST_OPERANDS] offsets
        cdef Py_ssize_t row = 0, column = 0, operand
        if self.short_rows:  # The tasks that share cache lines follow one another.
            column, index = index // self.outer.size * self.block_columns, index % self.outer.size
        elif index:
            column, index = index % self.blocks_across * self.block_columns, index // self.blocks_across
            row, index = index % self.blocks_down * self.block_rows, index // self.blocks_down
        locate(&self.outer, index, offsets)
        for operand in range(self.outer.operands):
            offsets[operand] += row * self.rows.strides[operand] + column * self.columns.strides[operand]
        cdef Py_ssize_t rows = min(self.block_rows, self.rows.size - row)
        return self.run_block(call, offsets, rows, min(self.block_columns, self.columns.size - column))

    cdef inline Block operand_block(
        self, const Call* call, Py_ssize_t operand, const Py_ssize_t* offsets, int itemsize
    ) noexcept nogil:
        # With a negative stride, the block may start before the operand's first element.
        cdef void* data = &uint8s(call.operands[operand])[0] + offsets[operand] * itemsize
        return Block(<float*>data, self.rows.strides[operand], self.columns.strides[operand])

    cdef Py_ssize_t run_block(
        self, const Call* call, const Py_ssize_t* offsets, Py_ssize_t rows, Py_ssize_t columns
    ) noexcept nogil:
        cdef Value[MOST_OPERANDS] stack
        cdef Value* top
        cdef const Instruction* instruction
        cdef char* spare = <char*>&uint8s(call.scratch)[self.levels * self.level_bytes]
        cdef int itemsize = self.program[self.length - 1].itemsize
        cdef Block target, result = self.operand_block(call, 0, offsets, itemsize)
        cdef Py_ssize_t index, leaf = 0, depth = 0
        for index in range(self.levels):
            stack[index].scratch = call.scratch.data + index * self.level_bytes
        for index in range(self.length):
            instruction = &self.program[index]
            depth += 1 - instruction.arity
            top = &stack[depth - 1]
            if instruction.code == LOAD:
                leaf += 1
                top.block = self.operand_block(call, leaf, offsets, instruction.itemsize)
                top.itemsize = instruction.itemsize
                if top.block.step != 0 and top.block.step != 1:
                    self.make_dense(top, rows, columns)
                continue
            self.expand_broadcasts(instruction, top, rows, columns)
            # A result cannot overwrite an input of another size, nor a row that repeats.
            if instruction.itemsize != top.itemsize or top.block.stride == 0:
                top.scratch, spare = spare, top.scratch
            target = Block(<float*>top.scratch, columns, 1)
            if index == self.length - 1 and result.step == 1:
                target = result
            if instruction.code == BINARY:
                self.binary.block(instruction.kind, &target, &top[0].block, &top[1].block, rows, columns)
            elif self.map_rows(instruction, &target, top, rows, columns):
                return 1
            top.block, top.itemsize = target, instruction.itemsize
        if itemsize == sizeof(float) and result.stride == 1 and 1 < result.step == rows < SHORT:
            self.transpose.block(result.data, rows, target.data, target.stride, rows, columns)
        elif result.step != 1:
            self.copy_block(&result, &target, itemsize, rows, columns)
        return 0

    cdef inline void expand_broadcasts(
        self, const Instruction* instruction, Value* inputs, Py_ssize_t rows, Py_ssize_t columns
    ) noexcept nogil:
        """Repeat in memory what repeats along the columns. Only a BINARY can read one input that does not."""
        cdef int index
        for index in range(instruction.arity):
            if inputs[index].block.step == 0 and not (instruction.code == BINARY and inputs[1 - index].block.step):
                self.make_dense(&inputs[index], rows, columns)

    cdef void make_dense(self, Value* value, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
        """Move a leaf to its level's scratch, with a step of 1. A row that repeats is moved only once."""
        cdef const Block* block = &value.block
        cdef Block dense = Block(<float*>value.scratch, columns, 1)
        if value.itemsize == sizeof(float) and block.stride == 1 and block.step and rows > SHORT:
            self.transpose.block(dense.data, columns, block.data, block.step, columns, rows)
        elif block.stride == 0 and columns >= 64:
            dense.stride = 0
            self.copy_block(&dense, block, value.itemsize, 1, columns)
        elif block.stride == block.step * columns:
            self.copy_block(&dense, block, value.itemsize, 1, rows * columns)
        else:
            self.copy_block(&dense, block, value.itemsize, rows, columns)
        value.block = dense

    cdef void copy_block(
        self, const Block* y, const Block* x, int itemsize, Py_ssize_t rows, Py_ssize_t columns
    ) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(rows):
            self.typed.move(row_of(y, row, itemsize), y.step, row_of(x, row, itemsize), x.step, columns, itemsize)

    cdef int map_rows(
        self, const Instruction* instruction, const Block* y, const Value* inputs, Py_ssize_t rows, Py_ssize_t columns
    ) noexcept nogil:
        """Apply a UNARY or a TYPED instruction, and return 1 if an integer is divided by zero."""
        cdef const void* x[3]
        cdef void* result
        cdef Py_ssize_t row
        cdef int index
        cdef bint is_one_run = y.stride == columns
        for index in range(instruction.arity):
            is_one_run = is_one_run and inputs[index].block.stride == columns
        if is_one_run:
            rows, columns = 1, rows * columns
        x[1] = x[2] = NULL
        for row in range(rows):
            result = row_of(y, row, instruction.itemsize)
            for index in range(instruction.arity):
                x[index] = row_of(&inputs[index].block, row, inputs[index].itemsize)
            if instruction.code == UNARY:
                self.unary.row(
                    instruction.kind, <float*>result, <const float*>x[0], columns, instruction.alpha, instruction.beta
                )
            elif instruction.map(result, x[0], x[1], x[2], columns):
                return 1
        return 0

    def error(self, code):
        return InputError("an integer is divided by zero")


cdef inline void* row_of(const Block* block, Py_ssize_t row, int itemsize) noexcept nogil:
    return <char*>block.data + row * block.stride * itemsize


include "convert.pxi"
