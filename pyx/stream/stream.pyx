"""The stream, which runs programs of kernels on its threads, in its arena, without the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cython.parallel cimport prange
from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free, getenv
from libc.string cimport memset

from weebill._kernels.meter cimport charge

import mmap
import sys

from weebill import costs
from weebill.errors import InputError, MemoryLimitError, UnsupportedError, blame, printable


cdef extern from "machine.h" nogil:
    const int WB_OPENMP, WB_LINUX, WB_GUARD
    bint wb_was_forked()
    bint wb_is_first_thread()
    bint wb_is_placed()
    void wb_poison(const void* memory, size_t size)
    void wb_unpoison(const void* memory, size_t size)
    void* wb_calloc(size_t count, size_t size)
    void wb_free(void* memory)
    uint32_t wb_read(const uint32_t* word)
    void wb_write(uint32_t* word, uint32_t value)
    void wb_subtract(uint32_t* word, uint32_t value)
    bint wb_exchange(uint32_t* word, uint32_t expected, uint32_t value)
    void wb_relax(unsigned turn)
    uint32_t wb_float_flags()
    void wb_set_float_flags(uint32_t flags)
    void wb_flush_subnormals(bint flushes)
    double wb_seconds()
    int wb_openmp_cpus(int* cpus, int room)

include "caches.pxi"
include "isa.pxi"
include "threads.pxi"
include "workers.pxi"
include "waking.pxi"

cdef enum:
    LINE = 64
    SETTLING_RUNS = 16

cdef double STEP_COST = costs.STEP, SHARED_STEP = costs.WORTH_SHARING, LONG_STEP = costs.LONG_STEP
cdef double SIGNAL_GAP = 0.05  # seconds between checks for Ctrl-C

OPENMP = WB_OPENMP
GUARD_BYTES = WB_GUARD


cdef void* allocate(Py_ssize_t count, Py_ssize_t itemsize) except NULL:
    cdef void* memory = wb_calloc(max(count, 1), itemsize)
    if not memory:
        raise MemoryLimitError(f"the system refused {<object>count * itemsize} bytes")
    return memory


def thread_variables():
    """WEEBILL_THREADS and OMP_NUM_THREADS, or "". Every array function asks, and os.environ is ten times slower."""
    cdef const char* own = getenv("WEEBILL_THREADS")
    cdef const char* openmp = getenv("OMP_NUM_THREADS")
    return own.decode("latin-1") if own else "", openmp.decode("latin-1") if openmp else ""


def openmp_cpus():
    """The CPUs that OpenMP binds its threads to: none, unless its environment variables ask for that."""
    cdef int[MOST_THREADS] cpus
    return {cpus[index] for index in range(wb_openmp_cpus(cpus, MOST_THREADS))}


cdef class Kernel:
    """A descriptor: all that one kernel works out from shapes, made as `Kind(isa, *geometry)` and never changed.

    A subclass sets `name` and `tasks`, and gives `task`, which does one of the independent parts of the work. It sets
    `cost`, in nanoseconds on one fast core; `flops` for the profile; `scratch_bytes` if it needs memory for each
    thread; and `flushes_subnormals` if it computes sums of float products. A task returns 0, or a code that `error`
    explains.
    """

    def __dealloc__(self):
        cdef void** block
        while self.tables:
            block, self.tables = self.tables, <void**>self.tables[0]
            wb_free(block)

    cdef void* table(self, Py_ssize_t count, Py_ssize_t itemsize) except NULL:
        """Zeroed memory that lives as long as the descriptor, and counts towards the cache."""
        if <double>count * itemsize > 1024:
            charge(<double>count * itemsize)
        cdef void** block = <void**>allocate(count + ceil_div(16, itemsize), itemsize)
        block[0], self.tables = self.tables, block
        self.table_bytes += count * itemsize + 32
        return <char*>block + 16

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        return -1

    def error(self, code):
        """The exception for the smallest code that a task returned."""
        return InputError(f"{self.name} failed with code {code}")


include "program.pxi"

cdef struct Run:
    const Step* steps
    Py_ssize_t next, stop, failure
    Py_ssize_t task  # the next one, in a long step
    double* finished  # when each step did, or NULL


@cython.final
cdef class Stream:
    """A thread count, an instruction set, and an arena that holds a plan's tensors and then each thread's scratch.

    One call at a time may use a stream.
    """

    cdef readonly int threads
    cdef readonly Isa isa
    cdef readonly Py_ssize_t arena_bytes
    cdef readonly Py_ssize_t in_use  # of those, by the program that is running
    cdef object arena
    cdef char* memory
    cdef Py_ssize_t recent_need, recent_runs, capacity, held
    cdef Py_buffer* views  # of the arrays of the current call
    cdef Operand* operands  # of the current step
    cdef char* scratch
    cdef Team team
    cdef Waking waking

    def __init__(self, threads):
        self.threads = min(threads, MOST_THREADS) if WB_OPENMP else 1
        self.isa = current_isa()
        self.team.members = <Member*>allocate(self.threads, sizeof(Member))

    def __dealloc__(self):
        wb_free(self.team.members)
        wb_free(self.views)
        wb_free(self.operands)

    def resize(self, nbytes):
        """Replace the arena. It is a mapping of its own, so that the system gets it back at once."""
        self.arena, self.memory, self.arena_bytes = None, NULL, 0
        if not nbytes:
            return
        try:
            arena = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError, MemoryError) as error:
            raise MemoryLimitError(f"the system refused an arena of {nbytes} bytes") from error
        if nbytes >= 4 << 20 and hasattr(mmap, "MADV_HUGEPAGE"):
            try:
                arena.madvise(mmap.MADV_HUGEPAGE)
            except OSError:
                pass  # the kernel was built without huge pages
        self.arena, self.memory, self.arena_bytes = arena, <char*>address(arena), nbytes

    def shed(self):
        """Give back the part of the arena that no running program uses."""
        cdef Py_ssize_t kept = round_up(self.in_use, mmap.PAGESIZE)
        if not kept:
            self.resize(0)
        elif kept < self.arena_bytes:
            self.arena.madvise(mmap.MADV_DONTNEED, kept)
            self.arena_bytes = kept

    def settle(self):
        """Count a finished run, and shrink an arena that has been far too large for some of them."""
        self.recent_runs += 1
        if self.recent_runs == SETTLING_RUNS:
            if self.arena_bytes // 2 > self.recent_need + (256 << 10):
                self.resize(self.recent_need)
            self.recent_runs = self.recent_need = 0

    def run(self, Program program, list arrays, list times=None):
        """Run a program on the arrays of its slots. `times` receives the clock at the start and after each step."""
        cdef Run run = Run(program.steps, 0, program.count, 0, 0, NULL)
        if len(arrays) < program.slots:
            raise InputError(f"the program takes {program.slots} arrays, not {len(arrays)}")
        try:
            self.prepare(arrays, program.most_operands, program.tensor_bytes, program.scratch_bytes)
            if times is not None:
                run.finished = <double*>allocate(program.count, sizeof(double))
                times.append(wb_seconds())
            while run.next < run.stop:
                if run.steps[run.next].kernel:
                    self.advance(&run, program.shared_cost)
                    if run.failure:
                        raise blame(program.nodes[run.next], program.actions[run.next].error(run.failure))
                else:
                    program.call_python(run.next, self.arena, arrays)
                    end_step(&run)
            if times is not None:
                times += [run.finished[index] for index in range(program.count)]
        finally:
            wb_free(run.finished)
            self.release()

    def execute(self, Kernel kernel, *arrays):
        """Run one kernel straight on arrays, or None for omitted ones. The caller has checked their sizes."""
        cdef Py_ssize_t index, count = len(arrays)
        cdef Step step = Step(<PyObject*>kernel, NULL, count)
        cdef Run run = Run(&step, 0, 1, 0, 0, NULL)
        try:
            self.prepare(arrays, count, 0, scratch_pitch(kernel))
            for index in range(count):
                self.operands[index] = Operand(<char*>self.views[index].buf, reach(&self.views[index], 1))
            while run.next < run.stop and not run.failure:
                self.advance(&run, kernel.cost if is_shared(step.kernel) else 0)
        finally:
            self.release()
        if run.failure:
            raise kernel.error(run.failure)

    cdef int prepare(self, arrays, Py_ssize_t operands, Py_ssize_t tensor_bytes, Py_ssize_t scratch_bytes) except -1:
        cdef Py_ssize_t capacity = max(operands, len(arrays))
        if tensor_bytes + <double>scratch_bytes * self.threads > self.arena_bytes:
            self.resize(min(<object>tensor_bytes + <object>scratch_bytes * self.threads, sys.maxsize))
        self.in_use = tensor_bytes + scratch_bytes * self.threads
        self.recent_need = max(self.recent_need, self.in_use)
        self.scratch, self.team.scratch_pitch = self.memory + tensor_bytes if scratch_bytes else NULL, scratch_bytes
        if capacity > self.capacity:
            wb_free(self.views)
            wb_free(self.operands)
            self.views, self.operands, self.capacity = NULL, NULL, 0
            self.views = <Py_buffer*>allocate(capacity, sizeof(Py_buffer))
            self.operands = <Operand*>allocate(capacity, sizeof(Operand))
            self.capacity = capacity
        for array in arrays:
            if array is None:
                memset(&self.views[self.held], 0, sizeof(Py_buffer))
            else:
                PyObject_GetBuffer(array, &self.views[self.held], PyBUF_STRIDES)
            self.held += 1
        return 0

    cdef void release(self) noexcept:
        self.in_use = 0
        while self.held:
            self.held -= 1
            PyBuffer_Release(&self.views[self.held])

    cdef int advance(self, Run* run, double shared_cost) except -1:
        """Run kernels up to the next Python step, a failure, or the time to look for signals."""
        cdef int size = self.threads if should_wake(&self.waking, shared_cost) and has_shared_step(run) else 1
        cdef bint opens_region = size > 1 and opens_own_region()
        self.team.size, self.team.dismissed = size, False
        cdef Host* host = call_host(&self.team) if size > 1 and not opens_region else NULL
        with nogil:
            if opens_region:
                self.run_region(run)
            elif host:
                self.run_hosted(run, host)
            else:
                self.team.size = 1
                self.run_kernels(run)
        if host:
            return_host(host)
        wb_unpoison(self.memory, self.in_use)
        note_finish(&self.waking, shared_cost)
        return PyErr_CheckSignals()

    cdef void run_region(self, Run* run) noexcept nogil:
        cdef int member, size = region_size(self.team.size)
        cdef double start = wb_seconds()
        cdef double[2] working = [start, start]
        for member in prange(size, num_threads=size, schedule="static"):
            if member == 0:
                working[0] = wb_seconds()
                self.run_kernels(run)
                working[1] = wb_seconds()
                wb_write(&self.team.dismissed, True)
            else:
                follow(&self.team, member)
        note_wait(&self.waking, working[0] - start + wb_seconds() - working[1])

    cdef void run_hosted(self, Run* run, Host* host) noexcept nogil:
        self.run_kernels(run)
        cdef double done = wb_seconds()
        dismiss_host(host)
        note_wait(&self.waking, wb_seconds() - done)

    cdef void run_kernels(self, Run* run) noexcept nogil:
        cdef const Step* step
        cdef Call call = Call(self.operands, 0, Operand(self.scratch, 0), False)
        cdef double cost, unchecked = 0, deadline = 0
        cdef Py_ssize_t tasks, stop, size
        while run.next < run.stop and run.steps[run.next].kernel:
            step = &run.steps[run.next]
            call.count, call.resumes = step.count, False
            call.scratch.nbytes = round_up((<Kernel>step.kernel).scratch_bytes, LINE)
            if step.places:
                self.resolve(step)
            if WB_GUARD:
                self.guard(step, call.scratch.nbytes)
            size = self.team.size if is_shared(step.kernel) else 1
            cost, tasks = (<Kernel>step.kernel).cost, (<Kernel>step.kernel).tasks
            stop = tasks
            if cost > LONG_STEP * size:
                stop = min(tasks, run.task + size * (1 + <Py_ssize_t>(tasks * LONG_STEP / cost)))
            if size > 1:
                run.failure = lead(&self.team, step.kernel, &call, run.task, stop)
            else:
                run.failure = run_tasks(step.kernel, &call, run.task, stop)
            if run.failure:
                return
            run.task = stop
            if stop == tasks:
                end_step(run)
            unchecked += STEP_COST + cost
            if unchecked > 1e5:
                if not deadline:
                    deadline = wb_seconds() + SIGNAL_GAP
                elif wb_seconds() > deadline:
                    return
                unchecked = 0

    cdef void guard(self, const Step* step, Py_ssize_t scratch_bytes) noexcept nogil:
        """Leave a step only its own buffers in the arena, and NaNs in its scratch."""
        cdef const Place* place
        cdef Py_ssize_t index
        wb_poison(self.memory, self.in_use)
        for index in range(step.count if step.places else 0):
            place = &step.places[index]
            if place.slot == ARENA and place.before + place.nbytes:
                wb_unpoison(self.memory + place.offset - place.before, place.before + place.nbytes)
        for index in range(self.team.size):
            wb_unpoison(self.scratch + index * self.team.scratch_pitch, scratch_bytes)
            memset(self.scratch + index * self.team.scratch_pitch, 0xff, scratch_bytes)

    cdef void resolve(self, const Step* step) noexcept nogil:
        cdef const Place* place
        cdef char* data
        cdef Py_ssize_t index
        for index in range(step.count):
            place = &step.places[index]
            if place.slot == CONSTANT:
                data = <char*>place.offset
            else:
                data = (self.memory if place.slot == ARENA else <char*>self.views[place.slot].buf) + place.offset
            self.operands[index] = Operand(data, place.nbytes)


cdef bint has_shared_step(const Run* run) noexcept nogil:
    """Before the next Python step. To end a parallel region takes milliseconds if a worker has lost its core."""
    cdef Py_ssize_t index = run.next
    while index < run.stop and run.steps[index].kernel:
        if is_shared(run.steps[index].kernel):
            return True
        index += 1
    return False


cdef inline void end_step(Run* run) noexcept nogil:
    if run.finished:
        run.finished[run.next] = wb_seconds()
    run.next += 1
    run.task = 0
