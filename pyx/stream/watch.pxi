# What ends a run early: its cancellation, its deadline, or a signal handler that raises, as Ctrl-C's does.
#
# Every thread calls `interrupted` (stream.pxd) between tasks, and a long task calls it in its own outer loop. Once
# enough work has passed, that takes a look at the run's alarm. Now and then the calling thread also takes the GIL
# there and runs the pending signal handlers, so a task never has to be resumed.

cdef double SIGNAL_GAP = 0.03  # seconds between looks for signals. Each may have to wait 5 ms for the GIL.

cdef extern from "Python.h":
    int run_signal_handlers "PyErr_CheckSignals"()  # leaves a handler's exception pending

cdef enum:
    GOING, CANCELLED, TIMED_OUT, SIGNALLED  # the states of a run

cdef struct Terms:
    const uint32_t* cancelled  # or NULL
    double deadline  # on the monotonic clock, or 0

cdef struct Alarm:  # shared by all the threads of a run
    Terms terms
    uint32_t state
    uint32_t float_flags  # the caller's, for its signal handlers
    double next_signals


@cython.final
cdef class Cancellation:
    """Ends the runs that were started under it, when any thread sets `requested` or when its deadline passes."""

    cdef uint32_t cancelled
    cdef Terms terms
    cdef object parent, timeout

    def __cinit__(self):
        self.terms.cancelled = &self.cancelled

    @property
    def requested(self):
        return wb_read(self.terms.cancelled) != 0

    @requested.setter
    def requested(self, bint value):
        wb_write(<uint32_t*>self.terms.cancelled, value)

    def within(self, double seconds):
        """Return a cancellation that is requested with this one, and that also has a deadline so far from now."""
        cdef Cancellation timed = Cancellation()
        timed.parent, timed.timeout = self, seconds
        timed.terms = Terms(self.terms.cancelled, wb_seconds() + seconds)
        return timed

    cpdef int check(self) except -1:
        """Raise `CancelledError` if a run must end now."""
        return self.explain(verdict(&self.terms))

    cdef int explain(self, uint32_t state) except -1:
        if state == CANCELLED:
            raise CancelledError("the run was cancelled")
        if state == TIMED_OUT:
            raise CancelledError(f"the run was cancelled after its timeout of {self.timeout:g} s")
        return 0


cdef inline uint32_t verdict(const Terms* terms) noexcept nogil:
    if terms.cancelled and wb_read(terms.cancelled):
        return CANCELLED
    return TIMED_OUT if terms.deadline and wb_seconds() >= terms.deadline else GOING


cdef bint look_as_worker(Watch* watch) noexcept nogil:
    """Return whether the run must end. If so, the watch stays due, and the thread starts no further work."""
    cdef Alarm* alarm = <Alarm*>watch.alarm
    cdef uint32_t state = verdict(&alarm.terms)
    if state != GOING:
        wb_exchange(&alarm.state, GOING, state)
    if wb_read(&alarm.state) != GOING:
        return True
    watch.unchecked = 0
    return False


cdef bint look_as_caller(Watch* watch) noexcept nogil:
    cdef Alarm* alarm = <Alarm*>watch.alarm
    cdef double now = wb_seconds()
    cdef uint32_t flags
    if not alarm.next_signals:
        alarm.next_signals = now + SIGNAL_GAP
    elif now > alarm.next_signals and wb_read(&alarm.state) == GOING:
        flags = wb_float_flags()
        wb_set_float_flags(alarm.float_flags)
        with gil:
            if run_signal_handlers():
                wb_write(&alarm.state, SIGNALLED)
        wb_set_float_flags(flags)
        alarm.next_signals = wb_seconds() + SIGNAL_GAP
    return look_as_worker(watch)
