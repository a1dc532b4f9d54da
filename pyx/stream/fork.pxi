# Threads after a fork.
#
# libgomp keeps a pool of workers for each thread that opens regions. A fork copies the forking thread's record of its
# pool but not the workers, so its next region would wait for ever; any library may have made that pool. A new thread
# has no such record. So in a forked process the first thread leads from outside OpenMP, and a host opens the region.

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

cdef struct Host:
    bint started
    sem_t calls
    Team* team
    uint32_t finished

cdef Host host
cdef bint forked = wb_was_forked()


cdef void note_fork() noexcept nogil:
    global forked
    forked, host.started = True, False


pthread_atfork(NULL, NULL, note_fork)


cdef void* serve(void* unused) noexcept nogil:
    cdef int member
    while True:
        if sem_wait(&host.calls) == 0:
            for member in prange(1, host.team.size, num_threads=host.team.size - 1, schedule="static"):
                follow(host.team, member)
            wb_write(&host.finished, True)


cdef bint call_host(Team* team) noexcept nogil:
    """Have the host bring the team's followers. False if there can be no host."""
    cdef pthread_t thread
    if not host.started:
        host.started = WB_LINUX and not sem_init(&host.calls, 0, 0) and not pthread_create(&thread, NULL, serve, NULL)
    host.team, host.finished = team, False
    return host.started and not sem_post(&host.calls)


cdef void dismiss_host() noexcept nogil:
    cdef unsigned turn = 0
    wb_write(&host.team.dismissed, True)
    if sem_trywait(&host.calls) == 0:
        return  # it never woke
    while not wb_read(&host.finished):
        wb_relax(turn)
        turn += 1
