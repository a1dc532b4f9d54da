# The arenas of the process. A stream borrows one for the length of a program, since nothing in it outlives that. So
# models that never run at once share their memory, and there are as many arenas as programs have overlapped.
#
# Each stream has a claim: the size that it expects to need again. The largest idle arena is kept as large as the
# largest claim, the second as the second, and so on. The rest goes back to the system. The GIL guards all of this,
# and where there is none, a critical section does.

cdef list idle_arenas = []
cdef dict claims = {}  # in bytes, by the stream's address
cdef object guard = object()


@cython.final
cdef class Arena:
    """A mapping of its own, so that the system gets its pages back at once. The first `nbytes` may be resident."""

    cdef object mapping
    cdef char* memory
    cdef Py_ssize_t nbytes, capacity

    cdef int grow(self, Py_ssize_t nbytes) except -1:
        if nbytes > self.capacity:
            # A need that has grown once will grow again, and a new mapping has to fault all its pages in.
            self.remap(min(<object>nbytes + (nbytes // 8 if self.capacity else 0), sys.maxsize))
        self.nbytes = max(self.nbytes, nbytes)
        return 0

    cdef int remap(self, capacity) except -1:
        self.mapping, self.memory, self.nbytes, self.capacity = None, NULL, 0, 0
        try:
            mapping = platform.anonymous_mapping(capacity)
        except (OSError, MemoryError) as error:
            if isinstance(error, OSError) and error.errno is None:
                raise  # a signal handler's TimeoutError, for one
            raise MemoryLimitError(f"the system refused an arena of {capacity} bytes") from error
        if capacity >= 4 << 20 and hasattr(mmap, "MADV_HUGEPAGE"):
            try:
                mapping.madvise(mmap.MADV_HUGEPAGE)
            except OSError:
                pass  # the kernel was built without huge pages
        self.mapping, self.memory, self.capacity = mapping, <char*>address(mapping), capacity
        return 0

    cdef int shrink(self, Py_ssize_t nbytes) except -1:
        cdef Py_ssize_t kept = round_up(nbytes, mmap.PAGESIZE)
        if kept < self.nbytes:
            platform.discard(self.mapping, kept)
            self.nbytes = kept
        return 0


cdef Py_ssize_t best_arena(Py_ssize_t nbytes) noexcept:
    """Return the position of the smallest idle arena that is large enough, or else of the largest; -1 if none."""
    cdef Py_ssize_t index, size, best = -1, best_size = -1
    for index in range(len(idle_arenas)):
        size = (<Arena>idle_arenas[index]).nbytes
        if (size > best_size) if best_size < nbytes else (nbytes <= size <= best_size):
            best, best_size = index, size
    return best


cdef bint is_resident(Py_ssize_t nbytes) except -1:
    """Whether an idle arena is that large."""
    cdef Py_ssize_t best
    with cython.critical_section(guard):
        best = best_arena(nbytes)
        return best >= 0 and nbytes <= (<Arena>idle_arenas[best]).nbytes


cdef Arena borrow_arena(Py_ssize_t nbytes):
    cdef Py_ssize_t best
    cdef Arena arena = None
    with cython.critical_section(guard):
        best = best_arena(nbytes)
        if best >= 0:
            arena = idle_arenas.pop(best)
    arena = arena or Arena()
    arena.grow(nbytes)
    return arena


cdef int return_arena(Arena arena) except -1:
    with cython.critical_section(guard):
        idle_arenas.append(arena)
    return 0


cdef int note_claim(size_t stream, Py_ssize_t nbytes) except -1:
    with cython.critical_section(guard):
        if nbytes:
            claims[stream] = nbytes
        else:
            claims.pop(stream, None)
    return 0


cdef int release_unclaimed() except -1:
    cdef Arena arena
    cdef list ranked = [], sizes
    with cython.critical_section(guard):
        sizes = list(claims.values())
        # They leave the list first, because a collected stream can bring this function in again at any allocation.
        while idle_arenas:
            arena = idle_arenas.pop()
            ranked.append((-arena.nbytes, len(ranked), arena))
    ranked.sort()
    for (_, _, arena), nbytes in zip(ranked, sorted(sizes, reverse=True)):
        arena.shrink(nbytes)
        return_arena(arena)
    return 0
