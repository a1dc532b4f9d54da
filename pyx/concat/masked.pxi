# Assignment under a mask, as in `y[mask] = values` and `y[mask] = x[other_mask]`.
#
# The number of selected elements is never needed, so the plan does not depend on it.

cdef enum:
    LOOK_GAP = 4096  # elements between looks for an interruption


@cython.final
cdef class MaskedScatter(Kernel):
    """Operands, all dense: y, a bool for each of its elements, the source, and a bool for each of its rows or None.

    The selected elements of y take, in order, the elements of the source's selected rows. There must be enough.
    """

    cdef Py_ssize_t size, source_rows, row_size, itemsize

    def __init__(self, Isa isa, Py_ssize_t itemsize, Py_ssize_t size, Py_ssize_t source_rows, Py_ssize_t row_size):
        self.size, self.source_rows, self.row_size, self.itemsize = size, source_rows, row_size, itemsize
        self.name, self.tasks, self.cost = "masked scatter", 1, costs.INDEX * size + costs.SCALAR * source_rows

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] y = uint8s(call.operands[0])
        cdef const uint8_t[::1] mask = uint8s(call.operands[1]), source = uint8s(call.operands[2])
        cdef const uint8_t[::1] row_mask = uint8s(call.operands[3])
        cdef bint takes_all_rows = call.operands[3].data == NULL
        cdef Py_ssize_t i, row = -1, column = self.row_size, size = self.itemsize
        cdef double look_cost = LOOK_GAP * self.cost / (self.size + self.source_rows)
        for i in range(self.size):
            if i % LOOK_GAP == 0 and interrupted(call, look_cost):
                return 0
            if not mask[i]:
                continue
            while column == self.row_size:
                row += 1
                if row == self.source_rows:
                    return 1
                if row % LOOK_GAP == 0 and interrupted(call, look_cost):
                    return 0
                if takes_all_rows or row_mask[row]:
                    column = 0
            if size == 4:
                memcpy(&y[i * 4], &source[(row * self.row_size + column) * 4], 4)
            else:
                memcpy(&y[i * size], &source[(row * self.row_size + column) * size], size)
            column += 1
        return 0

    def error(self, code):
        return InputError("the mask selects more elements than there are values for")
