cdef int charge(double size) except -1
