# Where the followers of a team come from: an OpenMP region, or a pool of plain threads.
#
# libgomp keeps a pool of workers for each thread that has ever opened a region, and a fork loses them. So only the
# process's first thread opens a region, and only if it has not been forked. Any other caller borrows plain workers, as
# does every caller in a build without OpenMP. There are then as many of those as overlapping runs have needed, however
# many threads have called. If OpenMP has been told to bind its threads, it alone knows where, and serves every caller.

cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    const unsigned long NO_THREAD "((unsigned long)-1)"
    unsigned long PyThread_start_new_thread(void (*function)(void*) noexcept nogil, void* argument)
    PyThread_type_lock PyThread_allocate_lock()
    bint PyThread_acquire_lock(PyThread_type_lock lock, bint wait)
    void PyThread_release_lock(PyThread_type_lock lock)
    void PyThread_free_lock(PyThread_type_lock lock)

cdef double PROBE_GAP = 1  # seconds before threads that the system has refused to OpenMP are asked for again
cdef double WORKER_SPIN = 1e-3  # seconds for which a plain worker stays awake for the next call

cdef struct Worker:
    uint32_t borrowed, called, finished
    PyThread_type_lock call  # released once for each call; NULL until the thread has been started
    Team* team
    int member
    Worker* next  # among those of one team
    char[64] apart

cdef Worker[MOST_THREADS] workers
cdef bint forked = wb_was_forked()
cdef Cpus big_cpus  # empty unless there are little ones too
for cpu in cores.big_cpus(own_cpus):
    if cpu < 8 * sizeof(Cpus):
        big_cpus.words[cpu // 64] |= 1ULL << <int>(cpu % 64)


cdef void note_fork() noexcept nogil:
    global forked
    cdef Worker* worker = workers
    forked = True
    while worker < &workers[0] + MOST_THREADS and (worker.call or worker.borrowed):
        worker.call, worker.borrowed = NULL, False
        worker += 1


wb_after_fork(note_fork)


cdef bint opens_region() noexcept nogil:
    return WB_OPENMP and (not forked if wb_is_first_thread() else wb_openmp_binds())


cdef int region_size(int wanted) noexcept nogil:
    """OpenMP ends the process if it cannot start a worker. So new ones are tried out first, with one to spare.

    Members of the team that get no thread do no harm: the others take their chunks.
    """
    cdef Pool* pool = wb_own_pool()
    cdef int missing = wanted - 1 - pool.workers
    if missing > 0 and wb_seconds() >= pool.next_probe:
        pool.workers += max(0, wb_startable_threads(missing + 1) - 1)
        if pool.workers < wanted - 1:
            pool.next_probe = wb_seconds() + PROBE_GAP
    pool.workers = min(pool.workers, wanted - 1)  # a smaller region ends the rest
    return 1 + pool.workers


cdef void place_followers(Team* team, bint in_region) noexcept nogil:
    """Keep them on the caller's own CPUs, and among those on the big cores if there are enough for the whole team."""
    cdef Cpus big
    cdef int word, count = 0
    memset(&team.cpus, 0, sizeof(Cpus))
    if in_region and (wb_openmp_binds() or memcmp(&big_cpus, &team.cpus, sizeof(Cpus)) == 0):
        return  # OpenMP's workers are already where they belong
    wb_own_cpus(&team.cpus)
    for word in range(sizeof(Cpus) // 8):
        big.words[word] = team.cpus.words[word] & big_cpus.words[word]
        count += wb_count_bits(big.words[word])
    if count >= team.size:
        team.cpus = big


cdef void serve(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef double deadline
    cdef unsigned turn = 0
    while True:
        deadline = wb_seconds() + WORKER_SPIN
        while not wb_read(&worker.called) and wb_seconds() < deadline:
            wb_relax(turn)
            turn += 1
        PyThread_acquire_lock(worker.call, True)
        wb_write(&worker.called, False)
        follow(worker.team, worker.member)
        wb_write(&worker.finished, True)


cdef bint start(Worker* worker) noexcept nogil:
    worker.call = PyThread_allocate_lock()
    if worker.call:
        PyThread_acquire_lock(worker.call, False)
        if PyThread_start_new_thread(serve, worker) == NO_THREAD:
            PyThread_free_lock(worker.call)
            worker.call = NULL
    return worker.call != NULL


cdef Worker* borrow_workers(Team* team) noexcept nogil:
    """Call as many followers as can be had, and return the list of them."""
    cdef Worker* borrowed = NULL
    cdef Worker* worker = workers
    cdef int member = 1
    while member < team.size and worker < &workers[0] + MOST_THREADS:
        if wb_exchange(&worker.borrowed, False, True):
            if not (worker.call or start(worker)):
                wb_write(&worker.borrowed, False)
                break
            worker.team, worker.member, worker.finished, worker.next = team, member, False, borrowed
            borrowed, member = worker, member + 1
            wb_write(&worker.called, True)
            PyThread_release_lock(worker.call)
        worker += 1
    return borrowed


cdef void return_workers(Worker* borrowed) noexcept nogil:
    """Wait for the workers that have woken to leave their dismissed team, and take back the others' calls."""
    cdef Worker* worker
    cdef unsigned turn = 0
    while borrowed:
        worker, borrowed = borrowed, borrowed.next
        if PyThread_acquire_lock(worker.call, False):
            wb_write(&worker.called, False)
        else:
            while not wb_read(&worker.finished):
                wb_relax(turn)
                turn += 1
        wb_write(&worker.borrowed, False)
