cdef extern from "unary.h" nogil:
    struct UnaryTiles "unary_tiles":
        void (*row)(int kind, float* y, const float* x, Py_ssize_t count, float alpha, float beta) noexcept nogil
