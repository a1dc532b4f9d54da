cdef extern from "unary.h" nogil:
    struct UnaryMicrokernels "unary_microkernels":
        void (*row)(int kind, float* y, const float* x, Py_ssize_t count, float alpha, float beta) noexcept nogil
