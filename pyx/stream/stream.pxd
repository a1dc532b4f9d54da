# What a kernel module needs from the stream.

from libc.stdint cimport int32_t, int64_t, uint8_t


# Where a buffer lives. A slot from 0 up is one of the arrays that a run is handed.
cpdef enum:
    ARENA = -1
    CONSTANT = -2

cdef struct Operand:
    char* data  # the tensor's first element, or NULL for an omitted operand
    Py_ssize_t nbytes  # from there to the end of its buffer

cdef struct Watch:  # one thread's look-out for the end of a run: see watch.pxi
    double unchecked  # the work since it last looked
    bint (*look)(Watch* watch) noexcept nogil
    void* alarm

cdef enum:
    WORK_BETWEEN_LOOKS = 20000  # a look reads the clock, which must not count beside this many nanoseconds

cdef struct Call:
    const Operand* operands  # as given to Builder.step: outputs first
    Py_ssize_t count
    Operand scratch  # this thread's own, on a cache line, with undefined contents
    bint resumes  # the scratch is as the task before this one left it
    Watch* watch  # or NULL, if the call is too short to be interrupted


cdef class GemmConfig:
    cdef readonly int lanes, nr, kr
    cdef readonly bint signed_bytes, halved
    cdef readonly GemmConfig reduced_range
    cdef const void* microkernels
    cdef object target


cdef class Isa:
    cdef readonly str name
    cdef readonly int lanes
    cdef readonly Py_ssize_t l2_bytes
    cdef readonly object target
    cdef dict tables, gemms
    cdef const void* microkernels(self, str family) except NULL


cdef class Kernel:
    cdef readonly str name
    cdef readonly Py_ssize_t tasks, scratch_bytes, table_bytes
    cdef readonly double flops, cost
    cdef readonly bint flushes_subnormals
    cdef void** tables
    cdef void* table(self, Py_ssize_t count, Py_ssize_t itemsize) except NULL
    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil


# Typed memoryviews of an operand. They have no owning object, so making and dropping one needs neither the GIL nor an
# atomic count, and the build with bounds checks tests every index against the operand's buffer.
cdef extern from *:
    """
    /* The one use of Cython's private struct. After the data come the shape and the strides. */
    #define WB_SLICE(data, ...) ((__Pyx_memviewslice){(struct __pyx_memoryview_obj *)Py_None, data, __VA_ARGS__})
    #define WB_VIEW(operand, size) WB_SLICE((operand).data, {(operand).nbytes / (size)}, {size})
    #define WB_VIEW_1(operand) WB_VIEW(operand, 1)
    #define WB_VIEW_4(operand) WB_VIEW(operand, 4)
    #define WB_VIEW_8(operand) WB_VIEW(operand, 8)
    """
    uint8_t[::1] uint8s "WB_VIEW_1"(Operand operand) noexcept nogil
    float[::1] floats "WB_VIEW_4"(Operand operand) noexcept nogil
    int32_t[::1] ints "WB_VIEW_4"(Operand operand) noexcept nogil
    int64_t[::1] longs "WB_VIEW_8"(Operand operand) noexcept nogil


cdef inline bint interrupted(const Call* call, double cost) noexcept nogil:
    """Return whether the run must end, after about `cost` nanoseconds of work since the last call.

    A task whose length has no bound calls this in its outer loop, and returns 0 at once if so. Its results are dropped.
    """
    if not call.watch:
        return False
    call.watch.unchecked += cost
    return call.watch.unchecked > WORK_BETWEEN_LOOKS and call.watch.look(call.watch)


cdef inline Py_ssize_t ceil_div(Py_ssize_t size, Py_ssize_t part) noexcept nogil:
    return (size + part - 1) // part


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t unit) noexcept nogil:
    return ceil_div(size, unit) * unit
