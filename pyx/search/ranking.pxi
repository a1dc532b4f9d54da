# Selects the best of a row of floats, in order. Of equal ones the first wins, and NaN counts as the largest.
#
# An entry has a rank in its high half, smaller for a better value, and the value's position in its low half.

cdef enum:
    MOST_INSERTED = 32  # a longer list is sorted by radix sort
    TASK_FLOATS = 8192
    LOOK_PERIOD = 1 << 16  # a long loop looks for an interruption once in so many turns


cdef inline bint interrupted_at(const Call* call, Py_ssize_t turn) noexcept nogil:
    return turn & (LOOK_PERIOD - 1) == LOOK_PERIOD - 1 and interrupted(call, SCALAR_COST * LOOK_PERIOD)


cdef inline uint64_t entry_of(float value, float sign) noexcept nogil:
    """Return the entry of a value at position 0. Its bits are mapped so that integers sort as the floats do."""
    cdef uint32_t bits = 0x7fffffff
    if value == value:
        value += <float>0  # This turns -0 into 0.
        memcpy(&bits, &value, 4)
    bits ^= -(bits >> 31) | <uint32_t>1 << 31
    return <uint64_t>(~bits if sign > 0 else bits) << 32


cdef inline void insert(uint64_t* entries, Py_ssize_t place, uint64_t entry) noexcept nogil:
    while place and entries[place - 1] > entry:
        entries[place] = entries[place - 1]
        place -= 1
    entries[place] = entry


cdef bint sort(const Call* call, uint64_t* entries, Py_ssize_t count, uint64_t* spare) noexcept nogil:
    """Sort entries by their rank, stably. Return False if the run was interrupted."""
    cdef uint32_t[4][256] starts
    cdef uint32_t total
    cdef Py_ssize_t at, digit, value
    if count <= 2 * MOST_INSERTED:
        for at in range(count):
            insert(entries, at, entries[at])
        return True
    memset(starts, 0, sizeof(starts))
    for at in range(count):
        for digit in range(4):
            starts[digit][entries[at] >> (32 + 8 * digit) & 255] += 1
    for digit in range(4):
        total = 0
        for value in range(256):
            starts[digit][value], total = total, total + starts[digit][value]
        for at in range(count):
            if interrupted_at(call, at):
                return False
            value = entries[at] >> (32 + 8 * digit) & 255
            spare[starts[digit][value]] = entries[at]
            starts[digit][value] += 1
        entries, spare = spare, entries
    return True


cdef inline Py_ssize_t room_for(Py_ssize_t size, Py_ssize_t wanted) noexcept nogil:
    """Return how many candidates are gathered before the worst are dropped."""
    return min(size, 3 * min(size, wanted))


cdef Py_ssize_t select(
    const SearchMicrokernels* microkernels,
    const Call* call,
    const float* x,
    Py_ssize_t size,
    Py_ssize_t wanted,
    float sign,
    const float* threshold,
) noexcept nogil:
    """Find up to `wanted` of the largest, or with `sign` -1 the smallest, that beat `threshold` if it is given.

    Their entries are left at the start of the scratch, which holds twice `room_for`. Each time that the room is full,
    the bar that a candidate must beat rises. Return how many there are, or 0 if the run was interrupted.
    """
    cdef uint64_t* entries = <uint64_t*>call.scratch.data
    cdef uint64_t entry, bar = entry_of(threshold[0], sign) if threshold else <uint64_t>-1
    cdef float limit = threshold[0] if threshold else -INFINITY
    cdef Py_ssize_t at, group = 0, count = 0, room = room_for(size, wanted)
    while group * GROUP < size:
        if interrupted(call, SCALAR_COST * GROUP):
            return 0
        group = microkernels.reaching(x, group, size // GROUP, sign, limit)
        for at in range(group * GROUP, min(size, (group + 1) * GROUP)):
            entry = entry_of(x[at], sign) | at
            if entry >= bar:
                continue
            if wanted <= MOST_INSERTED:
                count = min(count + 1, wanted)
                insert(entries, count - 1, entry)
                if count < wanted:
                    continue
            else:
                entries[count] = entry
                count += 1
                if count < room or room == size:
                    continue
                if not sort(call, entries, count, entries + room):
                    return 0
            count, bar = wanted, entries[wanted - 1]
            limit = sign * x[<uint32_t>bar]
        group += 1
    if wanted > MOST_INSERTED and not sort(call, entries, count, entries + room):
        return 0
    return min(count, wanted)


@cython.final
cdef class TopK(Kernel):
    """Operands, all dense rows: the values, their positions, and x. `wanted` is from 1 to `size`."""

    cdef const SearchMicrokernels* microkernels
    cdef Py_ssize_t rows, size, wanted, block
    cdef float sign

    def __init__(self, Isa isa, Py_ssize_t rows, Py_ssize_t size, Py_ssize_t wanted, bint largest):
        self.microkernels = <const SearchMicrokernels*>isa.microkernels("search")
        self.rows, self.size, self.wanted, self.sign = rows, size, wanted, 1 if largest else -1
        self.block = ceil_div(TASK_FLOATS, size)
        self.name = "top k"
        self.tasks = ceil_div(rows, self.block)
        self.scratch_bytes = 16 * <object>room_for(size, wanted)
        self.cost = rows * (costs.SCALAR * size + costs.ROW_STATISTIC * wanted)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] values = floats(call.operands[0]), x = floats(call.operands[2])
        cdef int64_t[::1] positions = longs(call.operands[1])
        cdef uint64_t* entries = <uint64_t*>call.scratch.data
        cdef Py_ssize_t row, at, found
        for row in range(index * self.block, min(self.rows, (index + 1) * self.block)):
            found = select(self.microkernels, call, &x[row * self.size], self.size, self.wanted, self.sign, NULL)
            for at in range(found):
                if interrupted_at(call, at):
                    return 0
                positions[row * self.wanted + at] = <uint32_t>entries[at]
                values[row * self.wanted + at] = x[row * self.size + <uint32_t>entries[at]]
        return 0
