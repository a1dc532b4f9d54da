"""The stream, which runs programs of kernels on its threads, in its arena, without the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memset

from weebill._kernels.meter cimport Meter, charge, new_array

import mmap
import sys

from weebill import costs, limits
from weebill.errors import CancelledError, InputError, MemoryLimitError, UnsupportedError, blame, printable
from weebill.system import cores, platform


cdef extern from "system.h" nogil:
    struct Cpus "cpus":
        uint64_t[16] words
    double wb_seconds()
    const char* wb_variable(const char* name)
    Py_ssize_t wb_reported_l2_bytes()
    bint wb_was_forked()
    void wb_after_fork(void (*function)() noexcept nogil)
    bint wb_is_first_thread()
    int wb_startable_threads(int wanted)
    void wb_own_cpus(Cpus* cpus)
    void wb_move_to(const Cpus* cpus)

cdef extern from "machine.h" nogil:
    const int WB_OPENMP, WB_GUARD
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
    int wb_count_bits(uint64_t word)
    struct Pool "pool":
        int workers
        double next_probe
    Pool* wb_own_pool()
    bint wb_openmp_binds()
    int wb_openmp_cpus(int* cpus, int room)

include "cores.pxi"
include "gemm_config.pxi"
include "isa.pxi"
include "arrays.pxi"
include "arenas.pxi"
include "watch.pxi"
include "threads.pxi"
include "workers.pxi"
include "waking.pxi"

cdef enum:
    LINE = 64
    SETTLING_RUNS = 16
    USUAL_ARENA = 32 << 20  # a larger one is kept only for shapes that recur

cdef double STEP_COST = costs.STEP, SHARED_STEP = costs.WORTH_SHARING, FAULT_COST = costs.PAGE_FAULT_BYTE

cdef object is_finalizing = sys.is_finalizing

OPENMP = WB_OPENMP
GUARD_BYTES = WB_GUARD


cdef void* allocate(Py_ssize_t count, Py_ssize_t itemsize) except NULL:
    cdef void* memory = wb_calloc(max(count, 1), itemsize)
    if not memory:
        raise MemoryLimitError(f"the system refused {<object>count * itemsize} bytes")
    return memory


cdef str variable(const char* name):
    cdef const char* value = wb_variable(name)
    return value.decode("utf-8", "replace") if value else ""


def thread_variables():
    """WEEBILL_THREADS and OMP_NUM_THREADS, or "". Every array function asks, and os.environ is ten times slower."""
    return variable("WEEBILL_THREADS"), variable("OMP_NUM_THREADS")


def openmp_cpus():
    """The CPUs that OpenMP binds its threads to: none, unless its environment variables ask for that."""
    cdef int[MOST_THREADS] cpus
    return {cpus[index] for index in range(wb_openmp_cpus(cpus, MOST_THREADS))}


cdef class Kernel:
    """A descriptor: all that one kernel works out from shapes, made as `Kind(isa, *geometry)` and never changed.

    A subclass sets `name` and `tasks`, and gives `task`, which does one of the independent parts of the work. It sets
    `cost`, in nanoseconds on one fast core; `flops` for the profile; `scratch_bytes` if it needs memory for each
    thread; and `flushes_subnormals` if it computes sums of float products. A task returns 0, or a code that `error`
    explains. One whose length has no bound calls `interrupted` as it goes.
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
        """Return the exception for the smallest error code that a task returned."""
        return InputError(f"{self.name} failed with code {code}")


include "jumps.pxi"
include "program.pxi"

cdef struct Run:
    const Step* steps
    Py_ssize_t next, stop, failure
    double* seconds  # that each step has taken, or NULL
    double clock  # when the last step ended


@cython.final
cdef class Stream:
    """A thread count, an instruction set, and a claim on an arena. One call at a time may use a stream.

    While a program runs, the arena holds its tensors and then each thread's scratch.
    """

    cdef readonly int threads
    cdef readonly Isa isa
    cdef readonly Py_ssize_t arena_bytes  # its claim: see arenas.pxi
    cdef readonly Py_ssize_t in_use  # by the program that is running
    cdef readonly bint running  # between `begin` and `settle`
    cdef Cancellation cancellation  # of the current run, or None
    cdef public Py_ssize_t trips  # of all the loops of the current run
    cdef Py_ssize_t most_trips
    cdef double most_cost
    cdef Arena arena  # while a program runs
    cdef char* memory
    cdef char* scratch
    cdef Py_ssize_t run_need, recent_need, recent_runs, recurring_need
    cdef double run_cost
    cdef list large_needs  # of the last few runs that had one
    cdef Py_ssize_t capacity  # of the next two
    cdef char** slots  # the arrays of the current call
    cdef Operand* operands  # of the current step
    cdef Team team
    cdef Alarm alarm
    cdef Waking waking

    def __init__(self, threads):
        self.threads = min(threads, MOST_THREADS)
        self.isa = current_isa()
        self.large_needs = []
        self.team.members = <Member*>allocate(self.threads, sizeof(Member))
        for member in range(self.threads):
            self.team.members[member].watch = Watch(0, &look_as_worker, &self.alarm)
        self.team.members[0].watch.look = &look_as_caller

    def __dealloc__(self):
        wb_free(self.team.members)
        wb_free(self.slots)
        wb_free(self.operands)
        # While Python shuts down, the modules that give memory back may already be empty.
        if self.arena_bytes and claims is not None and not is_finalizing():
            self.claim(0)

    cdef int claim(self, Py_ssize_t nbytes) except -1:
        cdef Py_ssize_t before = self.arena_bytes
        self.arena_bytes = nbytes
        note_claim(<size_t><PyObject*>self, nbytes)
        return release_unclaimed() if nbytes < before else 0

    cpdef bint holds(self, Py_ssize_t nbytes) except -1:
        """Return whether a program that needs an arena of this size would find it resident, and within the claim."""
        return not nbytes or (nbytes <= self.arena_bytes and is_resident(nbytes))

    def shed(self):
        """Give up the claim on all that no running program uses."""
        if self.arena is not None:
            self.arena.shrink(self.in_use)
        self.claim(self.in_use)

    cpdef int begin(self, Cancellation cancellation) except -1:
        """Start a run, which may have several programs."""
        self.running, self.cancellation = True, cancellation
        return 0

    cpdef int settle(self) except -1:
        """End a run, and lower a claim that the next runs are unlikely to need."""
        self.running, self.cancellation = False, None
        if self.run_need > USUAL_ARENA:
            self.settle_large_run()
        self.recent_need = max(self.recent_need, self.run_need)
        self.recent_runs += 1
        self.run_cost = self.run_need = self.trips = 0
        if self.recent_runs == SETTLING_RUNS:
            if self.arena_bytes // 2 > self.recent_need + (256 << 10):
                self.claim(self.recent_need)
            self.recurring_need = min(self.recurring_need, self.recent_need)
            self.recent_runs = self.recent_need = 0
        return 0

    cdef int settle_large_run(self) except -1:
        """A camera's frames need the same arena again and again. A long utterance or prompt needs its own just once."""
        if self.run_need in self.large_needs:
            self.recurring_need = max(self.recurring_need, self.run_need)
        else:
            self.large_needs = [self.run_need] + self.large_needs[:SETTLING_RUNS]
        cdef Py_ssize_t kept = max(<Py_ssize_t>USUAL_ARENA, self.recurring_need)
        if kept < self.arena_bytes and (self.run_need - kept) * FAULT_COST < self.run_cost / 4:
            self.claim(kept)
        return 0

    cpdef int check(self) except -1:
        """Raise `CancelledError` if the current run must end now."""
        return 0 if self.cancellation is None else self.cancellation.check()

    def run(self, Program program, list arrays, list times=None):
        """Run a program on the arrays of its slots. `times` receives the clock, and each step's seconds."""
        self.launch(program, arrays, times)

    cdef int launch(self, Program program, list arrays, list times) except -1:
        cdef Run run = Run(program.steps, 0, program.count, 0, NULL, 0)
        cdef Py_ssize_t index
        if len(arrays) < program.slots:
            raise InputError(f"the program takes {program.slots} arrays, not {len(arrays)}")
        self.check()
        self.run_cost += program.cost
        if program.has_loop:
            self.most_trips, self.most_cost = limits.LOOP_TRIPS, 1e9 * limits.RUN_SECONDS
        try:
            self.prepare(max(program.most_operands, program.slots), program.tensor_bytes, program.scratch_bytes)
            for index in range(program.slots):
                self.slots[index] = checked_fields(arrays[index]).data
            if times is not None:
                run.seconds, run.clock = <double*>allocate(program.count, sizeof(double)), wb_seconds()
                times.append(run.clock)
            while run.next < run.stop:
                if run.steps[run.next].kernel:
                    self.advance(&run, program.shared_cost)
                    if run.failure:
                        raise blame(program.nodes[run.next], program.actions[run.next].error(run.failure))
                else:
                    program.call_python(run.next, None if self.arena is None else self.arena.mapping, arrays)
                    end_step(&run)
                    self.check()
            if times is not None:
                times += [run.seconds[index] for index in range(program.count)]
        finally:
            wb_free(run.seconds)
            self.release()
        return 0

    def execute(self, Kernel kernel, *arrays):
        """Run one kernel straight on arrays, or None for omitted ones. The caller has checked their sizes."""
        cdef Py_ssize_t index, count = len(arrays)
        cdef Step step = Step(<PyObject*>kernel, NULL, count, False, 0)
        cdef Run run = Run(&step, 0, 1, 0, NULL, 0)
        try:
            self.prepare(count, 0, scratch_pitch(kernel))
            for index in range(count):
                self.operands[index] = operand_of(arrays[index])
            self.advance(&run, kernel.cost if is_shared(step.kernel) else 0)
        finally:
            self.release()
        if run.failure:
            raise kernel.error(run.failure)

    cdef int prepare(self, Py_ssize_t capacity, Py_ssize_t tensor_bytes, Py_ssize_t scratch_bytes) except -1:
        """Borrow an arena, and make room for so many slots and operands."""
        if tensor_bytes + <double>scratch_bytes * self.threads >= PY_SSIZE_T_MAX:
            raise MemoryLimitError("the arena is more than this system can address")
        cdef Py_ssize_t need = tensor_bytes + scratch_bytes * self.threads
        if need:
            self.arena = borrow_arena(need)
            self.memory, self.in_use, self.run_need = self.arena.memory, need, max(self.run_need, need)
            if need > self.arena_bytes:
                self.claim(need)
        self.scratch, self.team.scratch_pitch = self.memory + tensor_bytes if scratch_bytes else NULL, scratch_bytes
        if capacity > self.capacity:
            wb_free(self.slots)
            wb_free(self.operands)
            self.slots, self.operands, self.capacity = NULL, NULL, 0
            self.slots = <char**>allocate(capacity, sizeof(char*))
            self.operands = <Operand*>allocate(capacity, sizeof(Operand))
            self.capacity = capacity
        return 0

    cdef int release(self) except -1:
        cdef Arena arena = self.arena
        self.arena, self.memory, self.in_use = None, NULL, 0
        if arena is not None:
            return_arena(arena)
        return 0

    cdef int advance(self, Run* run, double shared_cost) except -1:
        """Run kernels up to the next Python step or a failure. Raise if the run is interrupted."""
        cdef int size = self.threads if should_wake(&self.waking, shared_cost) and has_shared_step(run) else 1
        self.alarm = Alarm(Terms(NULL, 0), GOING, wb_float_flags(), 0)
        if self.cancellation is not None:
            self.alarm.terms = self.cancellation.terms
        self.team.size, self.team.dismissed = size, False
        with nogil:
            if size == 1:
                self.run_kernels(run)
            elif opens_region():
                self.run_in_region(run)
            else:
                self.run_with_workers(run)
        wb_unpoison(self.memory, self.in_use)
        note_finish(&self.waking, shared_cost)
        if self.alarm.state == SIGNALLED:
            return -1  # the handler's exception is pending
        if self.alarm.state != GOING:
            self.cancellation.explain(self.alarm.state)
        return PyErr_CheckSignals()

    cdef void run_in_region(self, Run* run) noexcept nogil:
        cdef int member, size = region_size(self.team.size)
        cdef double start = wb_seconds()
        cdef double[2] working = [start, start]
        place_followers(&self.team, True)
        for member in prange(size, num_threads=size, schedule="static"):
            if member == 0:
                working[0] = wb_seconds()
                self.run_kernels(run)
                working[1] = wb_seconds()
                wb_write(&self.team.dismissed, True)
            else:
                follow(&self.team, member)
        note_wait(&self.waking, working[0] - start + wb_seconds() - working[1])

    cdef void run_with_workers(self, Run* run) noexcept nogil:
        place_followers(&self.team, False)
        cdef Worker* borrowed = borrow_workers(&self.team)
        self.run_kernels(run)
        cdef double done = wb_seconds()
        wb_write(&self.team.dismissed, True)
        return_workers(borrowed)
        note_wait(&self.waking, wb_seconds() - done)

    cdef void run_kernels(self, Run* run) noexcept nogil:
        cdef const Step* step
        cdef Call call = Call(self.operands, 0, Operand(self.scratch, 0), False, &self.team.members[0].watch)
        while run.next < run.stop and run.steps[run.next].kernel:
            step = &run.steps[run.next]
            call.count, call.resumes = step.count, False
            call.scratch.nbytes = round_up((<Kernel>step.kernel).scratch_bytes, LINE)
            if step.places:
                self.resolve(step)
            if WB_GUARD:
                self.guard(step, call.scratch.nbytes)
            if step.jumps:
                if not self.jump(run, step, &call):
                    return
                continue
            if self.team.size > 1 and is_shared(step.kernel):
                run.failure = lead(&self.team, step.kernel, &call)
            else:
                run.failure = run_tasks(step.kernel, &call, 0, (<Kernel>step.kernel).tasks)
            if run.failure or wb_read(&self.alarm.state) != GOING:
                return
            end_step(run)

    cdef bint jump(self, Run* run, const Step* step, const Call* call) noexcept nogil:
        """Run a `Jump`, and return whether the run goes on."""
        cdef bint is_taken = (<Jump>step.kernel).is_taken(self.operands)
        if is_taken and (<Jump>step.kernel).distance <= 0:
            self.trips += 1
            self.run_cost += step.trip_cost
            if self.trips >= self.most_trips:
                run.failure = TOO_MANY_TRIPS
            elif step.trip_cost and self.run_cost > self.most_cost:
                run.failure = TOO_MUCH_WORK
            if run.failure or interrupted(call, STEP_COST):
                return False
        end_step(run)
        if is_taken:
            run.next += (<Jump>step.kernel).distance - 1
        return True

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
                data = (self.memory if place.slot == ARENA else self.slots[place.slot]) + place.offset
            self.operands[index] = Operand(data, place.nbytes)


include "warm_call.pxi"


cdef bint has_shared_step(const Run* run) noexcept nogil:
    """Before the next Python step. To end a parallel region takes milliseconds if a worker has lost its core."""
    cdef Py_ssize_t index = run.next
    while index < run.stop and run.steps[index].kernel:
        if is_shared(run.steps[index].kernel):
            return True
        index += 1
    return False


cdef inline void end_step(Run* run) noexcept nogil:
    cdef double now
    if run.seconds:
        now = wb_seconds()
        run.seconds[run.next] += now - run.clock
        run.clock = now
    run.next += 1
