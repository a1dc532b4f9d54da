# One indexed copy, which serves Gather, GatherElements, GatherND and their scatters.
#
# It loops over the elements of a dense operand: a gather's result, or a scatter's updates. Each has a partner in the
# table, at an offset that is the sum of a strided part and of one term for each coordinate that the indices hold. The
# operators differ only in which strides are zero.

cpdef enum:
    GATHER
    SCATTER
    # These reduce float32.
    SCATTER_ADD
    SCATTER_MUL
    SCATTER_MAX
    SCATTER_MIN

cdef enum:
    # The operands of the nest of loops.
    DENSE
    TABLE
    INDICES
    ORDER  # the strides by which the loops are ordered

cdef enum:
    MOST_OFFSETS = 1024  # that a block works out at once
    MOST_COORDINATES = 64
    # A failure's code holds the coordinate, and the index where it is no larger than this. It fits 31 bits.
    LARGEST_REPORTED = 8000000

ctypedef fused index_type:
    int32_t
    int64_t

ctypedef fused item_type:
    uint8_t
    uint32_t

cdef struct Coordinate:
    Py_ssize_t size, stride  # of the table's axis; the stride counts bytes


cdef inline Py_ssize_t add_offsets(
    Py_ssize_t* offsets, Py_ssize_t count, const uint8_t* indices, Py_ssize_t stride, bint wide, Coordinate axis,
    bint is_first, Py_ssize_t step
) noexcept nogil:
    """Add one coordinate's terms to the offsets, which for the first start as multiples of `step`.

    Return 0, or for an index that is out of range a number from which `IndexedCopy.error` gets it back.
    """
    cdef Py_ssize_t i
    cdef int64_t index, position
    for i in range(count):
        index = (<const int64_t*>indices)[0] if wide else (<const int32_t*>indices)[0]
        position = index + <int64_t>axis.size if index < 0 else index  # Cython would take the sum for a Py_ssize_t
        if <uint64_t>position >= <uint64_t>axis.size:
            return LARGEST_REPORTED + 1 + max(<int64_t>-LARGEST_REPORTED, min(index, <int64_t>LARGEST_REPORTED))
        offsets[i] = (i * step if is_first else offsets[i]) + <Py_ssize_t>position * axis.stride
        indices += stride
    return 0


cdef inline bint move_directly(
    item_type* dense, item_type* table, Py_ssize_t step, index_type* indices, Py_ssize_t count, Coordinate axis,
    bint gathers
) noexcept nogil:
    """Move a dense row in one loop, without offsets. Give up at an index that is negative or too large."""
    cdef Py_ssize_t i, stride = axis.stride // <Py_ssize_t>sizeof(item_type)
    if gathers:
        for i in range(count):
            if <uint64_t><int64_t>indices[i] >= <uint64_t>axis.size:
                return False
            dense[i] = table[i * step + <Py_ssize_t>indices[i] * stride]
    else:
        for i in range(count):
            if <uint64_t><int64_t>indices[i] >= <uint64_t>axis.size:
                return False
            table[i * step + <Py_ssize_t>indices[i] * stride] = dense[i]
    return True


cdef inline void move_items(
    uint8_t* dense, Py_ssize_t stride, uint8_t* table, const Py_ssize_t* offsets, Py_ssize_t count, size_t itemsize,
    bint gathers
) noexcept nogil:
    cdef Py_ssize_t i
    if gathers:
        for i in range(count):
            memcpy(dense + i * stride, table + offsets[i], itemsize)
    else:
        for i in range(count):
            memcpy(table + offsets[i], dense + i * stride, itemsize)


cdef inline float reduce_update(float old, float update, int operation) noexcept nogil:
    """NaN wins in a maximum or a minimum, as it does in NumPy."""
    if operation == SCATTER_ADD:
        return old + update
    if operation == SCATTER_MUL:
        return old * update
    if operation == SCATTER_MAX:
        return update if update > old or update != update else old
    return update if update < old or update != update else old


cdef inline void reduce_run(float* table, const float* updates, Py_ssize_t count, int operation) noexcept nogil:
    cdef Py_ssize_t i, lane, whole = count - count % 4 if operation == SCATTER_ADD else 0
    cdef float[4] sums
    # In this form the compiler makes vectors of the sums, with no test for overlap.
    for i in range(0, whole, 4):
        for lane in range(4):
            sums[lane] = table[i + lane] + updates[i + lane]
        memcpy(table + i, sums, sizeof(sums))
    for i in range(whole, count):
        table[i] = reduce_update(table[i], updates[i], operation)


@cython.final
cdef class IndexedCopy(Kernel):
    """Copies elements by indices, for every gather and scatter.

    Operands: the result, the table and the indices of a gather, or the table, the updates and those of a scatter.

    `strides` are those of the dense operand, the table and the indices along the axes of `shape`. `coordinates` has
    the size and the stride of each axis of the table that is indexed, and `coordinate_stride` leads from one
    coordinate of an index to the next. All strides count elements. Indices are int64 if `wide`, or else int32.

    A gather's tasks fill blocks of its result. A scatter is one task, which takes its updates in order, so that the
    last of several for one element wins and sums do not depend on the thread count.
    """

    cdef Nest outer
    cdef Axis rows, columns
    cdef Coordinate* coordinates
    cdef Py_ssize_t coordinate_count, coordinate_stride, itemsize, block_rows, block_columns, down, across, blocks
    cdef int operation
    cdef bint wide, moves_runs, is_direct

    def __init__(
        self, Isa isa, int operation, Py_ssize_t itemsize, tuple shape, tuple strides, tuple coordinates,
        Py_ssize_t coordinate_stride, bint wide
    ):
        cdef Py_ssize_t index, size, stride, index_bytes = 8 if wide else 4
        cdef Axis* axis
        self.name = "gather" if operation == GATHER else "scatter"
        self.operation, self.itemsize, self.wide = operation, itemsize, wide
        self.coordinate_count, self.coordinate_stride = len(coordinates), coordinate_stride * index_bytes
        if not 0 < self.coordinate_count <= MOST_COORDINATES:
            raise InputError(f"an index must have from 1 to {MOST_COORDINATES} coordinates")
        self.coordinates = <Coordinate*>self.table(self.coordinate_count, sizeof(Coordinate))
        for index, (size, stride) in enumerate(coordinates):
            self.coordinates[index] = Coordinate(size, stride * itemsize)

        order = strides[DENSE] if operation == GATHER else row_major_strides(shape)
        self.outer = make_nest(self, shape, (*strides, order), ORDER)
        for index in range(self.outer.count):
            axis = &self.outer.axes[index]
            axis.strides[DENSE] *= itemsize
            axis.strides[TABLE] *= itemsize
            axis.strides[INDICES] *= index_bytes
        self.columns = take_axis(&self.outer, 0)
        self.rows = take_axis(&self.outer, 0)
        # Updates can meet only along axes on which the table stands still. The order among those must stay.
        cdef bint may_turn = operation == GATHER or self.rows.strides[TABLE] or self.columns.strides[TABLE]
        if may_turn and self.columns.size <= SHORT_ROW < self.rows.size:
            self.rows, self.columns = self.columns, self.rows
        self.moves_runs = (
            not self.columns.strides[INDICES] and self.columns.strides[DENSE] == itemsize == self.columns.strides[TABLE]
        )
        self.is_direct = (
            operation in (GATHER, SCATTER)
            and self.coordinate_count == 1
            and itemsize in (1, 4)
            and (self.columns.strides[DENSE], self.columns.strides[INDICES]) == (itemsize, index_bytes)
            and (self.rows.size == 1 or self.rows.strides[INDICES] != 0)
        )
        self.divide()

    cdef int divide(self) except -1:
        cdef double rows = <double>self.outer.size * self.rows.size
        cdef double lookups = rows if self.moves_runs else rows * self.columns.size
        self.block_columns = min(self.columns.size, TASK_BYTES // self.itemsize if self.moves_runs else MOST_OFFSETS)
        self.across = ceil_div(self.columns.size, self.block_columns)
        self.block_rows = min(<Py_ssize_t>MOST_OFFSETS, TASK_BYTES // (self.block_columns * self.itemsize))
        if self.across > 1 and self.operation != GATHER and not self.rows.strides[TABLE]:
            self.block_rows = 1
        self.down = ceil_div(self.rows.size, self.block_rows)
        self.blocks = self.outer.size * self.down * self.across
        self.tasks = self.blocks if self.operation == GATHER else 1
        self.cost = lookups * self.coordinate_count * (costs.INDEX if self.moves_runs else costs.SCALAR)
        self.cost += costs.SCATTERED_BYTE * rows * self.columns.size * self.itemsize
        return 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        if self.operation == GATHER:
            return self.move_block(call, index)
        cdef Py_ssize_t failure
        for index in range(self.blocks):
            failure = self.move_block(call, index)
            if failure or interrupted(call, self.cost / self.blocks):
                return failure
        return 0

    cdef Py_ssize_t move_block(self, const Call* call, Py_ssize_t block) noexcept nogil:
        cdef bint gathers = self.operation == GATHER
        cdef uint8_t[::1] dense_bytes = uint8s(call.operands[0 if gathers else 1])
        cdef uint8_t[::1] table_bytes = uint8s(call.operands[1 if gathers else 0])
        cdef const uint8_t[::1] index_bytes = uint8s(call.operands[2])
        cdef Py_ssize_t column = block % self.across * self.block_columns
        cdef Py_ssize_t row = block // self.across % self.down * self.block_rows
        cdef Py_ssize_t rows = min(self.block_rows, self.rows.size - row)
        cdef Py_ssize_t columns = min(self.block_columns, self.columns.size - column)
        cdef Py_ssize_t operand, failure
        cdef Py_ssize_t[ORDER + 1] starts
        cdef Py_ssize_t[MOST_OFFSETS] offsets
        locate(&self.outer, block // (self.across * self.down), starts)
        for operand in range(ORDER):
            starts[operand] += row * self.rows.strides[operand] + column * self.columns.strides[operand]
        # A start lies before the first element where a stride is negative.
        cdef uint8_t* dense = &dense_bytes[0] + starts[DENSE]
        cdef uint8_t* table = &table_bytes[0] + starts[TABLE]
        cdef const uint8_t* indices = &index_bytes[0] + starts[INDICES]

        if self.moves_runs:
            failure = self.find_offsets(offsets, indices, &self.rows, rows)
            for row in range(0 if failure else rows):
                self.move_run(dense + row * self.rows.strides[DENSE], table + offsets[row], columns)
            return failure
        for row in range(rows):
            if not (self.is_direct and self.move_row(dense, table, indices, columns)):
                if row == 0 or self.rows.strides[INDICES]:
                    failure = self.find_offsets(offsets, indices, &self.columns, columns)
                    if failure:
                        return failure
                self.move_each(dense, table, offsets, columns)
            dense += self.rows.strides[DENSE]
            table += self.rows.strides[TABLE]
            indices += self.rows.strides[INDICES]
        return 0

    cdef bint move_row(self, uint8_t* dense, uint8_t* table, const uint8_t* indices, Py_ssize_t count) noexcept nogil:
        """Try the direct loop on a row, and return whether it took every index. If not, the row is moved again."""
        cdef Py_ssize_t step = self.columns.strides[TABLE]
        cdef Coordinate axis = self.coordinates[0]
        cdef bint gathers = self.operation == GATHER
        if self.itemsize == 1 and self.wide:
            return move_directly(dense, table, step, <int64_t*>indices, count, axis, gathers)
        if self.itemsize == 1:
            return move_directly(dense, table, step, <int32_t*>indices, count, axis, gathers)
        if self.wide:
            return move_directly(<uint32_t*>dense, <uint32_t*>table, step // 4, <int64_t*>indices, count, axis, gathers)
        return move_directly(<uint32_t*>dense, <uint32_t*>table, step // 4, <int32_t*>indices, count, axis, gathers)

    cdef Py_ssize_t find_offsets(
        self, Py_ssize_t* offsets, const uint8_t* indices, const Axis* along, Py_ssize_t count
    ) noexcept nogil:
        """Check indices along an axis, and turn them into offsets in the table. Return 0 or a failure's code."""
        cdef Py_ssize_t k, failure, stride = along.strides[INDICES], step = along.strides[TABLE]
        for k in range(self.coordinate_count):
            # Each call has constants of its own, so that it is inlined as a loop without these tests.
            if k:
                failure = add_offsets(offsets, count, indices, stride, self.wide, self.coordinates[k], False, 0)
            elif self.wide:
                failure = add_offsets(offsets, count, indices, stride, True, self.coordinates[k], True, step)
            else:
                failure = add_offsets(offsets, count, indices, stride, False, self.coordinates[k], True, step)
            if failure:
                return failure * MOST_COORDINATES + k
            indices += self.coordinate_stride
        return 0

    cdef inline void move_run(self, uint8_t* dense, uint8_t* table, Py_ssize_t count) noexcept nogil:
        if self.operation == GATHER:
            memcpy(dense, table, count * self.itemsize)
        elif self.operation == SCATTER:
            memcpy(table, dense, count * self.itemsize)
        else:
            reduce_run(<float*>table, <const float*>dense, count, self.operation)

    cdef void move_each(
        self, uint8_t* dense, uint8_t* table, const Py_ssize_t* offsets, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t i, stride = self.columns.strides[DENSE]
        cdef int operation = self.operation
        cdef float* element
        if operation != GATHER and operation != SCATTER:
            for i in range(count):
                element = <float*>(table + offsets[i])
                element[0] = reduce_update(element[0], (<const float*>(dense + i * stride))[0], operation)
        elif self.itemsize == 4:
            move_items(dense, stride, table, offsets, count, 4, operation == GATHER)
        elif self.itemsize == 8:
            move_items(dense, stride, table, offsets, count, 8, operation == GATHER)
        elif self.itemsize == 1:
            move_items(dense, stride, table, offsets, count, 1, operation == GATHER)
        else:
            move_items(dense, stride, table, offsets, count, 2, operation == GATHER)

    def error(self, Py_ssize_t code):
        cdef Py_ssize_t index = code // MOST_COORDINATES - LARGEST_REPORTED - 1
        which = f"index {index}" if abs(index) < LARGEST_REPORTED else "an index"
        size = self.coordinates[code % MOST_COORDINATES].size
        return InputError(f"{which} is out of range for an axis of size {size}")


cdef tuple row_major_strides(tuple shape):
    cdef list strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
