# The memory planner: gives each buffer of a plan an offset in the arena, from the steps that it lives through.

cdef enum:
    ALIGNMENT = 64
    HOLES_TRIED = 64  # keeps planning linear in a graph that leaves very many holes

cdef struct Hole:
    long long start, stop

cdef struct Arena:
    Hole* holes  # in rising order
    Py_ssize_t count
    long long size


cdef long long take(Arena* arena, long long nbytes) noexcept:
    """Use the smallest hole that fits, or else grow."""
    cdef Hole* holes = arena.holes
    cdef Py_ssize_t index, best = -1
    cdef long long start = arena.size, room = 0
    for index in range(min(arena.count, <Py_ssize_t>HOLES_TRIED)):
        if holes[index].stop - holes[index].start >= nbytes:
            if best < 0 or holes[index].stop - holes[index].start < room:
                best, room = index, holes[index].stop - holes[index].start
    if best < 0 and arena.count and holes[arena.count - 1].stop == arena.size:
        best = arena.count - 1
    if best >= 0:
        start = holes[best].start
        holes[best].start += nbytes
        if holes[best].start >= holes[best].stop:
            remove_hole(arena, best)
    arena.size = max(arena.size, start + nbytes)
    return start


cdef void give(Arena* arena, long long start, long long nbytes) noexcept:
    cdef Hole* holes = arena.holes
    cdef long long stop = start + nbytes
    cdef Py_ssize_t middle, index = 0, end = arena.count
    while index < end:
        middle = (index + end) // 2
        index, end = (middle + 1, end) if holes[middle].start < start else (index, middle)
    if index < arena.count and holes[index].start == stop:
        stop = holes[index].stop
        remove_hole(arena, index)
    if index and holes[index - 1].stop == start:
        holes[index - 1].stop = stop
    else:
        memmove(holes + index + 1, holes + index, (arena.count - index) * sizeof(Hole))
        holes[index] = Hole(start, stop)
        arena.count += 1


cdef void remove_hole(Arena* arena, Py_ssize_t index) noexcept:
    arena.count -= 1
    memmove(arena.holes + index, arena.holes + index + 1, (arena.count - index) * sizeof(Hole))


cdef object assign_offsets(list buffers, Py_ssize_t steps):
    cdef Buffer buffer, donor
    cdef Py_ssize_t time
    cdef long long nbytes, guard = GUARD_BYTES
    cdef object total = 0
    # At one step, births come before deaths: an output may lie on an input only where the kernel allows it.
    cdef list events = [[] for _ in range(2 * steps)]
    for buffer in buffers:
        if buffer.slot == ARENA and buffer.first >= 0 and buffer.nbytes:
            events[2 * buffer.first].append(buffer)
            events[2 * buffer.last + 1].append(buffer)
            total += buffer.nbytes
    if total >> 62:
        raise MemoryError(f"its tensors take {total} bytes")
    cdef Arena arena = Arena(<Hole*>malloc((len(buffers) + 1) * sizeof(Hole)), 0, 0)
    if not arena.holes:
        raise MemoryError
    try:
        for time in range(2 * steps):
            for buffer in <list>events[time]:
                nbytes = (<long long>buffer.nbytes + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT + guard
                if time & 1:
                    if not buffer.inherited:
                        give(&arena, buffer.offset, nbytes)
                    continue
                for donor in buffer.donors or ():
                    if donor.slot == ARENA and donor.first < donor.last == buffer.first and not donor.inherited:
                        donor.inherited, buffer.offset = True, donor.offset
                        break
                else:
                    buffer.offset = take(&arena, nbytes)
                buffer.donors = None
    finally:
        free(arena.holes)
    return arena.size
