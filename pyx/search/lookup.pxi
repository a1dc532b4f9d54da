# A look-up of numbers among sorted keys, by binary search. It serves LabelEncoder and OneHotEncoder.

cdef enum:
    TASK_LOOKUPS = 2048

ctypedef fused key_type:
    int64_t
    double


cdef inline Py_ssize_t place_among(const key_type* keys, Py_ssize_t count, key_type wanted) noexcept nogil:
    """Return the position of a key, or `count` if it is not there. A key of NaN is the last, and matches every NaN."""
    cdef Py_ssize_t half, place = 0, left = count
    if key_type is double:
        if isnan(wanted):
            return count - 1 if isnan(keys[count - 1]) else count
    while left > 1:
        half = left // 2
        place += half if keys[place + half] <= wanted else 0
        left -= half
    return place if keys[place] == wanted else count


@cython.final
cdef class Lookup(Kernel):
    """Operands, all dense: the result, the input, one or more distinct keys in ascending order, and their values.

    The input and the keys are int64, or float64 if `is_float`. With `has_default`, one more value serves for all that
    is no key. Without it, such an input is an error.
    """

    cdef Py_ssize_t size, keys, itemsize
    cdef bint is_float, has_default

    def __init__(self, Isa isa, Py_ssize_t size, Py_ssize_t keys, bint is_float, Py_ssize_t itemsize, bint has_default):
        self.size, self.keys, self.itemsize = size, keys, itemsize
        self.is_float, self.has_default = is_float, has_default
        self.name, self.tasks, self.cost = "look up", ceil_div(size, TASK_LOOKUPS), 8 * costs.INDEX * size

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef uint8_t[::1] y = uint8s(call.operands[0]), values = uint8s(call.operands[3])
        cdef int64_t[::1] x = longs(call.operands[1]), keys = longs(call.operands[2])
        cdef Py_ssize_t i, place
        for i in range(index * TASK_LOOKUPS, min((index + 1) * TASK_LOOKUPS, self.size)):
            if self.is_float:
                place = place_among(<const double*>&keys[0], self.keys, (<const double*>&x[i])[0])
            else:
                place = place_among(<const int64_t*>&keys[0], self.keys, x[i])
            if place == self.keys and not self.has_default:
                return 1 + i
            memcpy(&y[i * self.itemsize], &values[place * self.itemsize], self.itemsize)
        return 0

    def error(self, code):
        return InputError(f"element {code - 1} of its input is not one of its categories")
