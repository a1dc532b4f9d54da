cdef int charge(double size) except -1
cdef object new_array(dtype, int ndim, const Py_ssize_t* shape)


cdef class Meter:
    cdef void* memory  # of its handler
    cdef object capsule, outer, refusal
    cdef int depth
    cdef public bint keeps_memory
    cdef object start_outputs(self, double nbytes)
    cdef int finish_outputs(self, outer) except -1
    cpdef int settle(self) except -1
