# The arena's allocator. A template takes room for each buffer at its first step, and gives it back after its last.

from libc.string cimport memmove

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
    """Return the start of the smallest hole that fits (best fit), or else grow the arena."""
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
