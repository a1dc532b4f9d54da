# Embedding bags, straight from row-wise packed rows.

class BadLookup(InputError):
    """A lookup's index, row or weight is wrong. The argument is its position, from which the caller can tell which."""


@cython.final
cdef class EmbeddingBag(Kernel):
    """Reduces bags of rows of a row-wise quantized table.

    Operands: the result, the table, indices, offsets or None for bags of one size, weights or None.

    `offset_count` is the number of bags, or one more if the last offset ends the last bag.
    """

    cdef const RowwiseMicrokernels* microkernels
    cdef Lookups lookups
    cdef Py_ssize_t bags, task_bags, offset_count, offset_bytes
    cdef bint mean

    def __init__(
        self,
        Isa isa,
        Py_ssize_t rows,
        Py_ssize_t columns,
        Py_ssize_t stride,
        int bits,
        str mode,
        Py_ssize_t bags,
        Py_ssize_t count,
        int index_bytes,
        Py_ssize_t offset_count,
        int offset_bytes,
    ):
        self.microkernels = <const RowwiseMicrokernels*>isa.microkernels("rowwise")
        # Rows that cannot stay in the caches from one call to the next need more requests under way.
        cdef bint far = min(rows, count) * (stride + 64.0) > 16 * isa.l2_bytes
        self.lookups = Lookups(
            NULL, rows, stride, columns, NULL, NULL, count, bits, index_bytes, mode == "max", 48 if far else 24
        )
        self.bags, self.offset_count, self.offset_bytes, self.mean = bags, offset_count, offset_bytes, mode == "mean"
        self.cost = (<double>count + bags) * (costs.INDEX + costs.SCAN * columns)
        self.task_bags = <Py_ssize_t>max(1.0, min(bags, <double>costs.TASK * bags / (self.cost + 1)))
        self.tasks = ceil_div(bags, self.task_bags)

    cdef int64_t offset(self, const Call* call, Py_ssize_t bag) noexcept nogil:
        if not self.offset_count:
            return bag * (self.lookups.count // self.bags)
        if bag == self.offset_count:
            return self.lookups.count
        return longs(call.operands[3])[bag] if self.offset_bytes == 8 else ints(call.operands[3])[bag]

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        """A failure's code is 1 + 2 * the position of an offset, or 2 + 2 * the position of a lookup."""
        cdef Lookups lookups = self.lookups
        cdef Py_ssize_t done, bag = index * self.task_bags, columns = lookups.columns
        cdef float[:, ::1] y = float_rows(call.operands[0], self.bags, columns, columns)
        cdef int64_t stop, first = self.offset(call, bag)
        lookups.table, lookups.indices = <uint8_t*>call.operands[1].data, call.operands[2].data
        lookups.weights = <float*>call.operands[4].data
        if not 0 <= first <= lookups.count:
            return 1 + 2 * bag
        for bag in range(bag, min(self.bags, bag + self.task_bags)):
            stop = self.offset(call, bag + 1)
            if not first <= stop <= lookups.count:
                return 3 + 2 * bag
            if first < stop and columns:
                done = self.microkernels.bag(&y[bag, 0], &lookups, first, stop, stop - first if self.mean else 1)
                if done < stop:
                    return 2 + 2 * done
            elif columns:
                memset(&y[bag, 0], 0, 4 * columns)
            first = stop
        return 0

    def error(self, Py_ssize_t code):
        if code % 2:
            return InputError(
                f"offsets[{code // 2}] is out of order: offsets must not decrease, "
                f"and must lie between 0 and the number of indices, {self.lookups.count}"
            )
        return BadLookup(code // 2 - 1)
