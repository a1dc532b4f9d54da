# How the threads of a team share out the steps of a run.
#
# This is work stealing. The calling thread leads: it runs small steps alone, and offers the tasks of a large one as a
# range of chunks for each member. A member takes from the front of its own range, then steals from the back of the
# others'. There is no barrier, so a step never waits for a thread that is late or has lost its core, unless that thread
# holds a chunk.

cdef enum:
    CHUNKS = 32  # at most, for each member: more would only cost atomic operations
    MOST_THREADS = 1024  # so that chunk numbers fit in 16 bits
    LEAST_TASK_COST = 1000  # what any task counts for between two looks at the alarm, since its estimate may be low

cdef struct Member:
    uint32_t chunks  # those still on offer: the first in the low half, the one past the last in the high half
    Py_ssize_t failure
    Watch watch
    char[112] apart  # members do not share a cache line

cdef struct Team:
    Member* members
    int size
    Cpus cpus  # where the followers are to run, unless it is empty
    PyObject* kernel
    Call call  # with the first member's scratch
    Py_ssize_t scratch_pitch, chunk_tasks
    char[64] apart
    uint32_t unfinished  # chunks of the current step
    char[64] further_apart
    uint32_t dismissed


cdef inline Py_ssize_t smaller_failure(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return b if a == 0 or (b != 0 and b < a) else a


cdef Py_ssize_t run_tasks(PyObject* kernel, Call* call, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t index, failure = 0
    cdef uint32_t flags = wb_float_flags()
    cdef double cost = LEAST_TASK_COST + (<Kernel>kernel).cost / max(1, (<Kernel>kernel).tasks)
    wb_flush_subnormals((<Kernel>kernel).flushes_subnormals)
    for index in range(start, stop):
        if interrupted(call, cost):
            break
        failure = smaller_failure(failure, (<Kernel>kernel).task(call, index))
        call.resumes = True
    wb_set_float_flags(flags)
    return failure


cdef inline int claim(Member* member, bint own) noexcept nogil:
    """Take a chunk from a member's range, or return -1."""
    cdef uint32_t chunks, first, stop
    while True:
        chunks = wb_read(&member.chunks)
        first, stop = chunks & 0xffff, chunks >> 16
        if first >= stop:
            return -1
        if wb_exchange(&member.chunks, chunks, chunks + 1 if own else chunks - 0x10000):
            return first if own else stop - 1


cdef void work(Team* team, int me) noexcept nogil:
    cdef Call call
    cdef Py_ssize_t start, stop = -1
    cdef uint32_t done = 0
    cdef int turn, chunk
    for turn in range(team.size):
        while True:
            chunk = claim(&team.members[(me + turn) % team.size], turn == 0)
            if chunk < 0:
                break
            # The step cannot end while this thread holds a chunk, so only now is it safe to read.
            call = team.call
            call.scratch.data += me * team.scratch_pitch
            call.watch = &team.members[me].watch
            start = chunk * team.chunk_tasks
            call.resumes = start == stop
            stop = min(start + team.chunk_tasks, (<Kernel>team.kernel).tasks)
            team.members[me].failure = smaller_failure(
                team.members[me].failure, run_tasks(team.kernel, &call, start, stop)
            )
            done += 1
    if done:
        wb_subtract(&team.unfinished, done)


cdef void follow(Team* team, int me) noexcept nogil:
    cdef uint32_t chunks
    cdef unsigned turn = 0
    wb_move_to(&team.cpus)
    while not wb_read(&team.dismissed):
        chunks = wb_read(&team.members[me].chunks)
        if chunks & 0xffff < chunks >> 16:
            work(team, me)
            turn = 0
        wb_relax(turn)
        turn += 1


cdef Py_ssize_t lead(Team* team, PyObject* kernel, const Call* call) noexcept nogil:
    """Run the tasks of one step on the whole team, and return their smallest failure."""
    cdef Py_ssize_t tasks = (<Kernel>kernel).tasks, failure = 0
    cdef unsigned turn = 0
    cdef int member
    team.kernel, team.call = kernel, call[0]
    team.chunk_tasks = ceil_div(tasks, CHUNKS * team.size)
    cdef uint32_t chunks = ceil_div(tasks, team.chunk_tasks)
    wb_write(&team.unfinished, chunks)
    for member in range(team.size):
        wb_write(
            &team.members[member].chunks,
            ceil_div(chunks * member, team.size) | ceil_div(chunks * (member + 1), team.size) << 16,
        )
    work(team, 0)
    while wb_read(&team.unfinished):
        interrupted(call, LEAST_TASK_COST)  # only this thread can see a signal, and tell the others
        wb_relax(turn)
        turn += 1
    for member in range(team.size):
        if team.members[member].failure:
            failure = smaller_failure(failure, team.members[member].failure)
            team.members[member].failure = 0
    return failure
