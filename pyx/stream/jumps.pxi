# The steps that let a program hold a loop, and the branches inside one. See runtime/engine/loops.

cdef enum:
    TOO_MANY_TRIPS = 1
    TOO_MUCH_WORK


@cython.final
cdef class Jump(Kernel):
    """Goes on `distance` steps further. Operands: None, an int64 counter, and a bool or None.

    A jump backwards ends a trip. It adds 1 to the counter, and is taken while that is below `trips` and the flag is not
    false. If it `is_counted`, all those trips are sure to run. A jump forwards is taken unless the flag is true.
    It has no tasks: the stream runs it itself.
    """

    cdef Py_ssize_t distance
    cdef int64_t trips
    cdef bint is_counted

    def __init__(self, Isa isa, Py_ssize_t distance, int64_t trips=1, bint is_counted=False):
        self.name, self.distance, self.trips, self.is_counted = "jump", distance, trips, is_counted

    cdef bint is_taken(self, const Operand* operands) noexcept nogil:
        cdef int64_t* counter = <int64_t*>operands[1].data
        cdef const char* flag = operands[2].data
        if self.distance > 0:
            return not (flag and flag[0])
        counter[0] += 1
        return counter[0] < self.trips and not (flag and not flag[0])

    def error(self, code):
        if code == TOO_MANY_TRIPS:
            return InputError(f"the loops of this run have not ended after {limits.LOOP_TRIPS:,} trips, the limit")
        return InputError(f"the loops of this run have not ended after {limits.RUN_SECONDS:,} s of work, the limit")
