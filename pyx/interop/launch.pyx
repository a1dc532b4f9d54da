"""Runs one kernel outside any model, on a stream that is kept for the next call, and remembers how.

A call's key is a C struct, and a short kernel runs without a stream. With a tuple for a key and a stream for every
call, each takes 1.3 us longer, and dequantizing 100 rows of 64 is no faster than in PyTorch.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t
from libc.string cimport memcmp

from weebill._kernels.ndarray cimport ALIGNED, C_CONTIGUOUS, WRITEABLE, Array, fields
from weebill._kernels.stream cimport Call, Kernel, Operand

import numpy

from weebill import costs
from weebill._kernels import stream as streams
from weebill.errors import InputError


cdef extern from "Python.h":
    int PyList_SetSlice(list items, Py_ssize_t start, Py_ssize_t stop, PyObject* others) except -1

cdef extern from "machine.h" nogil:
    const uint32_t WB_FLUSH
    uint32_t wb_float_flags()

cdef enum:
    MOST_OPERANDS = 8
    KEY_WORDS = 48

cdef struct Key:  # all that a function's checks and its kernel can depend on
    size_t count
    size_t[KEY_WORDS] words


@cython.final
cdef class Shortcut:
    cdef Key key
    cdef object held  # the objects whose addresses are in the key, so that no others can take them
    cdef Kernel kernel
    cdef object shape, dtype
    cdef Py_ssize_t[MOST_OPERANDS] spans


cdef double WORTH_THREADS = costs.WORTH_THREADS, WORTH_A_STREAM = costs.WORTH_A_STREAM
cdef double WORTH_RELEASING = costs.WORTH_RELEASING
cdef object empty = numpy.empty, current_isa = streams.current_isa
cdef object thread_count = None

# All that the array functions remember: what `cached` has made, and shortcuts under the hashes of their keys.
cdef dict cache = {}
cdef Py_ssize_t cache_used = 0
CACHE_ROOM = 1024  # in entries of a kilobyte or less

# The `execute` of each idle stream, by thread count. A call takes one out and puts it back. That needs only the GIL, or
# without one a critical section, so it is safe in a signal handler or after a fork.
cdef dict idle = {}


def count_threads_with(function):
    """Hand over the function that checks a `threads` argument and finds its default."""
    global thread_count
    thread_count = function


def cached(tuple key, Py_ssize_t room=1):
    """Return `key[0](*key[1:])`, which takes so much of the cache's room."""
    value = cache.get(key)
    if value is None:
        value = key[0](*key[1:])
        remember(key, value, room)
    return value


cdef int remember(key, value, Py_ssize_t room) except -1:
    """A full cache starts again, so that a hit need not record anything."""
    global cache_used
    with cython.critical_section(idle):
        cache_used += room
        if cache_used > CACHE_ROOM:
            cache_used = room
            cache.clear()
    cache[key] = value
    return 0


def execute(Kernel kernel, threads, tuple operands):
    """Run a kernel on arrays whose sizes the caller has checked."""
    run(kernel, threads, (kernel,) + operands)


cdef int run(Kernel kernel, threads, tuple arguments) except -1:
    if threads is None and kernel.cost < WORTH_THREADS:
        threads = 1
    elif type(threads) is not int or threads < 1:
        threads = thread_count(threads)
    cdef list pool = idle.get(threads)
    if pool is None:
        pool = idle.setdefault(threads, [])
    cdef Py_ssize_t count
    method = None
    with cython.critical_section(idle):
        count = len(pool)
        if count:
            method = pool[count - 1]
            PyList_SetSlice(pool, count - 1, count, NULL)
    if method is None:
        method = streams.Stream(threads).execute
    try:
        method(*arguments)
    finally:
        if kernel.scratch_bytes < 1 << 20:
            with cython.critical_section(idle):
                pool.append(method)
    return 0


cdef bint run_here(Shortcut shortcut, threads, result, tuple inputs) except -1:
    """Run a short kernel that needs nothing of a stream, and return whether that worked."""
    cdef Kernel kernel = shortcut.kernel
    cdef Operand[MOST_OPERANDS] operands
    cdef Call call = Call(&operands[0], 1, Operand(NULL, 0), False, NULL)
    cdef bint done
    if kernel.scratch_bytes or kernel.flushes_subnormals or wb_float_flags() & WB_FLUSH:
        return False
    if threads is not None and (type(threads) is not int or threads < 1):
        return False
    if kernel.cost >= WORTH_THREADS and (threads != 1 or kernel.cost >= WORTH_A_STREAM):
        return False
    operands[0] = Operand(fields(result).data, shortcut.spans[0])
    for array in inputs:
        operands[call.count] = Operand(NULL, shortcut.spans[call.count])
        if type(array) is bytes:
            operands[call.count].data = array
        elif array is not None:
            operands[call.count].data = fields(array).data
        call.count += 1
    if kernel.cost < WORTH_RELEASING:
        return run_tasks(kernel, &call)
    with nogil:
        done = run_tasks(kernel, &call)
    return done


cdef bint run_tasks(Kernel kernel, const Call* call) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(kernel.tasks):
        if kernel.task(call, index):
            return False
    return True


cdef Py_ssize_t span(array) except -1:
    """Return the bytes from the first element of None, bytes or an array to its end."""
    if not fields(array):
        return len(array or b"")
    if not array.size:
        return 0
    return array.itemsize + sum([(size - 1) * max(0, stride) for size, stride in zip(array.shape, array.strides)])


def call(function, tuple inputs, tuple options, out, threads):
    """Return the result of `function(*inputs, *options, out, threads)`, at best without calling it.

    The function checks its arguments and runs one kernel. It returns the result, the kernel, and the operands that came
    after the result. If those were the inputs' own memory, a later call with the same layouts and options goes straight
    to that kernel. Whatever fails on that way is done again by the function, which explains it.
    """
    cdef Key key
    isa = current_isa()
    cdef int digest = make_key(&key, function, isa, inputs, options)
    cdef Shortcut shortcut = cache.get(digest)
    if shortcut is not None and not memcmp(&key, &shortcut.key, (1 + key.count) * sizeof(size_t)):
        if out is None or suits(out, shortcut.shape, shortcut.dtype, inputs):
            try:
                result = empty(shortcut.shape, shortcut.dtype) if out is None else out
                if not run_here(shortcut, threads, result, inputs):
                    run(shortcut.kernel, threads, (shortcut.kernel, result) + inputs)
                return result
            except (InputError, MemoryError):
                pass
    held = function, isa, options, [array.dtype for array in inputs if fields(array)]
    result, kernel, operands = function(*inputs, *options, out, threads)
    if digest >= 0 and in_place(inputs, operands):
        shortcut = Shortcut()
        shortcut.key, shortcut.held = key, held
        shortcut.kernel, shortcut.shape, shortcut.dtype = kernel, result.shape, result.dtype
        shortcut.spans[0] = result.nbytes
        for index, array in enumerate(inputs):
            shortcut.spans[1 + index] = span(array)
        remember(digest, shortcut, 1)
    return result


cdef int make_key(Key* key, function, isa, tuple inputs, tuple options) except -2:
    """Fill in a call's key and return its hash; or return -1, if the arguments are not that plain."""
    cdef const Array* x
    cdef uint32_t mixed = 0
    cdef int index
    key.count = 0
    add(key, <size_t><PyObject*>function, <size_t><PyObject*>isa)
    for option in options:
        if type(option) is int and 0 <= option < 0x7fffffff:
            add(key, 0, option)
        elif option is None or type(option) is bool or type(option) is str:
            add(key, <size_t><PyObject*>option, 0)
        else:
            return -1
    for array in inputs:
        x = fields(array)
        if array is None or type(array) is bytes:
            add(key, 0, 0 if array is None else 1 + len(array))
        elif x and x.flags & ALIGNED:
            add(key, <size_t>x.dtype, x.ndim)
            for index in range(x.ndim):
                add(key, x.shape[index], x.strides[index])
        else:
            return -1
    if key.count > KEY_WORDS or len(inputs) >= MOST_OPERANDS:
        return -1
    for index in range(key.count):
        mixed = (mixed + (mixed >> 15) + key.words[index]) * 0x9e3779b1U
    return mixed >> 2


cdef inline void add(Key* key, size_t first, size_t second) noexcept:
    if key.count < KEY_WORDS:
        key.words[key.count], key.words[key.count + 1] = first, second
    key.count += 2


cdef bint suits(out, shape, dtype, tuple inputs) except -1:
    cdef const Array* y = fields(out)
    if not y or ~y.flags & (C_CONTIGUOUS | ALIGNED | WRITEABLE) or <object>y.dtype is not dtype or out.shape != shape:
        return False
    for array in inputs:
        if array is not None and streams.overlap(out, array):
            return False
    return True


cdef bint in_place(tuple inputs, tuple operands) except -1:
    for given, used in zip(inputs, operands):
        if given is not used and not (fields(given) and fields(used) and fields(given).data == fields(used).data):
            return False
    return True
