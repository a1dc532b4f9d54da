cdef extern from "binary.h" nogil:
    enum:
        BINARY_ADD
        BINARY_SUB
        BINARY_MUL

    struct Block "block":
        float* data
        Py_ssize_t stride, step

    struct BinaryMicrokernels "binary_microkernels":
        void (*block)(
            int kind, const Block* y, const Block* a, const Block* b, Py_ssize_t rows, Py_ssize_t columns
        ) noexcept nogil
