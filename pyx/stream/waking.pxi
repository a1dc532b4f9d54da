# When a stream wakes its workers.
#
# Idle OpenMP workers spin for milliseconds before they sleep, which a light or rare run would never repay. So they are
# woken only once a burst of runs has had enough work to share. Costs are estimated nanoseconds; times are seconds.

cdef double SHARED_PROGRAM = costs.WORTH_THREADS, WAKING_BURST = costs.WORTH_WAKING
cdef double BURST_GAP = 2e-3  # between the programs of a burst, at most
cdef double LONG_WAIT = 2e-3  # lost in opening and closing a region, which means that a worker lacks a core

cdef struct Waking:
    double last_finish, burst_cost  # of the programs worth sharing
    double crowded_until, crowded_cost  # after a long wait, programs that cost less stay alone for a while


cdef bint should_wake(Waking* waking, double shared_cost) noexcept nogil:
    if shared_cost < SHARED_PROGRAM:
        return False
    cdef double now = wb_seconds()
    waking.burst_cost = shared_cost + (waking.burst_cost if now - waking.last_finish < BURST_GAP else 0)
    return waking.burst_cost >= WAKING_BURST and (shared_cost > waking.crowded_cost or now > waking.crowded_until)


cdef void note_finish(Waking* waking, double shared_cost) noexcept nogil:
    if shared_cost >= SHARED_PROGRAM:
        waking.last_finish = wb_seconds()


cdef void note_wait(Waking* waking, double lost) noexcept nogil:
    """OpenMP's barriers spin, for a whole time slice if a worker is waiting for the caller's own core."""
    if lost > LONG_WAIT:
        lost = min(lost, 10 * LONG_WAIT)
        waking.crowded_until, waking.crowded_cost = wb_seconds() + 10 * lost, 1e9 * lost
