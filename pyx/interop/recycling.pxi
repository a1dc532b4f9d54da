# Keeps the memory of a run's large arrays for the next run, once they have been freed.
#
# malloc gives a large block back to the system, which must then fault its pages in again. For a cast or a copy that
# takes several times as long as the work. The arrays are ordinary ones that own their memory: only the allocator
# differs. Any thread may free one, so the idle blocks have a lock. Whoever finds it taken just goes to malloc.

cdef enum:
    LEAST_RECYCLED = 16 << 10
    MOST_IDLE = 32 << 20
    BLOCKS_TRIED = 32  # keeps a run with very many outputs linear
    LINE = 64

cdef struct Header:  # just before an array's memory
    size_t nbytes  # of the whole allocation
    uint32_t offset  # of the array's memory in it
    uint32_t is_recycled

cdef struct Idle:  # in the place of a freed array's data
    Idle* next

cdef struct Pool:
    uint32_t locked
    Idle* idle
    size_t idle_bytes
    size_t allowed  # what may lie idle: about as much as a recent run has taken
    size_t taken  # in this run


cdef inline Header* header_of(void* memory) noexcept nogil:
    return <Header*>memory - 1


cdef inline size_t capacity_of(void* memory) noexcept nogil:
    return header_of(memory).nbytes - header_of(memory).offset


cdef void* place(void* block, size_t nbytes, bint is_recycled) noexcept nogil:
    """Return an array's memory inside a new allocation, or NULL. A large one starts on a cache line."""
    if not block:
        return NULL
    cdef uint32_t offset = HEADER_BYTES
    if is_recycled:
        offset += -(<size_t>block + HEADER_BYTES) % LINE
    header_of(<char*>block + offset)[0] = Header(nbytes, offset, is_recycled)
    return <char*>block + offset


cdef void release(void* memory) noexcept nogil:
    plain.free(plain.context, <char*>memory - header_of(memory).offset, header_of(memory).nbytes)


cdef void* allocate(Pool* pool, size_t size, bint zeroed) noexcept nogil:
    """Return memory for an array, or NULL. With a `pool`, a large array may take an idle block, and will become one."""
    cdef bint is_recycled = pool and LEAST_RECYCLED <= size <= MOST_IDLE
    cdef void* memory = take_idle(pool, size) if is_recycled else NULL
    if memory:
        return memset(memory, 0, size) if zeroed else memory
    if size > <size_t>PY_SSIZE_T_MAX:
        return NULL
    # An output that grows from run to run, as a decoder's cache does, then fits its block for a while.
    size += HEADER_BYTES + (size // 16 + LINE if is_recycled else 0)
    memory = plain.calloc(plain.context, 1, size) if zeroed else plain.malloc(plain.context, size)
    return place(memory, size, is_recycled)


cdef void* take_idle(Pool* pool, size_t size) noexcept nogil:
    """Return the smallest idle block that fits and is not much too large. Without one, free as much as is needed."""
    cdef Idle** link = &pool.idle
    cdef Idle** best = NULL
    cdef Idle* found = NULL
    if not wb_exchange(&pool.locked, False, True):
        return NULL
    pool.taken = min(pool.taken + size + size // 8, <size_t>MOST_IDLE)
    for _ in range(BLOCKS_TRIED):
        if not link[0]:
            break
        if size <= capacity_of(link[0]) <= 2 * size and (not best or capacity_of(link[0]) < capacity_of(best[0])):
            best = link
        link = &link[0].next
    if best:
        found, best[0] = best[0], best[0].next
        pool.idle_bytes -= capacity_of(found)
    else:
        shrink(pool, pool.idle_bytes - min(size, pool.idle_bytes))
    wb_write(&pool.locked, False)
    return found


cdef void give_back(Pool* pool, void* memory) noexcept nogil:
    cdef bint is_kept = False
    if header_of(memory).is_recycled and wb_exchange(&pool.locked, False, True):
        is_kept = pool.idle_bytes + capacity_of(memory) <= max(pool.allowed, pool.taken)
        if is_kept:
            (<Idle*>memory).next, pool.idle = pool.idle, <Idle*>memory
            pool.idle_bytes += capacity_of(memory)
        wb_write(&pool.locked, False)
    if not is_kept:
        release(memory)


cdef void shrink(Pool* pool, size_t nbytes) noexcept nogil:
    """Free idle blocks until at most `nbytes` are left. The caller has the lock."""
    cdef Idle* block
    while pool.idle_bytes > nbytes:
        block, pool.idle = pool.idle, pool.idle.next
        pool.idle_bytes -= capacity_of(block)
        release(block)


cdef void end_run(Pool* pool, bint keeps) noexcept nogil:
    """Let what may lie idle follow the runs' needs: up at once, and down slowly. Unless it `keeps` any, free all."""
    if (pool.allowed or pool.taken) and wb_exchange(&pool.locked, False, True):
        pool.allowed = max(pool.taken, pool.allowed // 8 * 7) if keeps else 0
        pool.taken = 0
        shrink(pool, pool.allowed)
        wb_write(&pool.locked, False)
