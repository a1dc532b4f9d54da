# Who opens a parallel region, and with how many workers.
#
# libgomp keeps a pool of workers for each thread that has ever opened a region. So only the process's first thread
# opens its own. Any other leads from outside OpenMP, and borrows a host: a thread that opens the region for the rest.
# There are then as many pools as runs have overlapped, however many threads have called. The exception is a thread
# that has been placed on certain CPUs: a host's workers would run elsewhere.
#
# After a fork, the first thread borrows a host too. It has the record of a pool, which any library may have made, but
# not the workers, so its next region would wait for ever.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t* thread, const void* attributes, void* (*start)(void*) noexcept nogil, void* argument)
    int pthread_atfork(void (*before)() noexcept nogil, void (*parent)() noexcept nogil, void (*child)() noexcept nogil)

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t* semaphore, int shared, unsigned value)
    int sem_post(sem_t* semaphore)
    int sem_wait(sem_t* semaphore)
    int sem_trywait(sem_t* semaphore)

cdef extern from "probe.h" nogil:
    struct Pool "pool":
        int workers
        double next_probe

    Pool wb_pool
    int wb_startable_threads(int wanted)

cdef double PROBE_GAP = 1  # seconds before threads that the system has refused are asked for again
cdef double HOST_SPIN = 1e-3  # seconds for which a host stays awake for the next call

cdef struct Host:
    Host* next_idle
    sem_t calls
    Team* team
    uint32_t finished

cdef Host* idle_hosts  # the GIL guards this list
cdef bint forked = wb_was_forked()


cdef void note_fork() noexcept nogil:
    global forked, idle_hosts
    forked, idle_hosts = True, NULL


pthread_atfork(NULL, NULL, note_fork)


cdef bint opens_own_region() noexcept:
    return not forked if wb_is_first_thread() else wb_is_placed()


cdef int region_size(int wanted) noexcept nogil:
    """OpenMP ends the process if it cannot start a worker. So new ones are tried out first, with one to spare.

    Members of the team that get no thread do no harm: the others take their chunks.
    """
    cdef Pool* pool = &wb_pool
    cdef int missing = wanted - 1 - pool.workers
    if missing > 0 and wb_seconds() >= pool.next_probe:
        pool.workers += max(0, wb_startable_threads(missing + 1) - 1)
        if pool.workers < wanted - 1:
            pool.next_probe = wb_seconds() + PROBE_GAP
    if wanted > 1:
        pool.workers = min(pool.workers, wanted - 1)  # a smaller region ends the rest
    return min(wanted, 1 + pool.workers)


cdef void await_call(Host* host) noexcept nogil:
    cdef double deadline = wb_seconds() + HOST_SPIN
    cdef unsigned turn = 0
    while (sem_trywait(&host.calls) if wb_seconds() < deadline else sem_wait(&host.calls)) != 0:
        wb_relax(turn)
        turn += 1


cdef void* serve(void* argument) noexcept nogil:
    cdef Host* host = <Host*>argument
    cdef int member, size
    while True:
        await_call(host)
        size = region_size(host.team.size - 1)
        for member in prange(size, num_threads=size, schedule="static"):
            follow(host.team, 1 + member)
        wb_write(&host.finished, True)


cdef Host* call_host(Team* team) noexcept:
    """Have a host bring the team's followers. NULL if there can be no host."""
    global idle_hosts
    cdef pthread_t thread
    cdef Host* host = idle_hosts
    if host:
        idle_hosts = host.next_idle
    else:
        host = <Host*>calloc(1, sizeof(Host))
        if not (WB_LINUX and host) or sem_init(&host.calls, 0, 0) or pthread_create(&thread, NULL, serve, host):
            free(host)
            return NULL
    host.team, host.finished = team, False
    sem_post(&host.calls)
    return host


cdef void dismiss_host(Host* host) noexcept nogil:
    cdef unsigned turn = 0
    wb_write(&host.team.dismissed, True)
    if sem_trywait(&host.calls) == 0:
        return  # it never woke
    while not wb_read(&host.finished):
        wb_relax(turn)
        turn += 1


cdef void return_host(Host* host) noexcept:
    global idle_hosts
    host.next_idle, idle_hosts = idle_hosts, host
