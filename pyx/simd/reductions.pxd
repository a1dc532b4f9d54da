cdef extern from "reduce.h" nogil:
    struct ReduceBlock "reduce_block":
        const float* x
        Py_ssize_t rows, stride, count, results, result_stride
        const float* centre
        int kind, fresh

    struct Standard "standard":
        int centred
        float epsilon
        const float* scale
        const float* bias

    struct ReduceMicrokernels "reduce_microkernels":
        void (*whole)(float* y, const ReduceBlock* block) noexcept nogil
        void (*columns)(float* y, const ReduceBlock* block) noexcept nogil
        void (*dots)(
            float* y, const float* x, Py_ssize_t stride, Py_ssize_t rows, const float* vector, Py_ssize_t count
        ) noexcept nogil
        void (*softmax)(
            float* y, Py_ssize_t y_stride, const float* x, Py_ssize_t x_stride, Py_ssize_t rows, Py_ssize_t count
        ) noexcept nogil
        void (*log_softmax)(
            float* y, Py_ssize_t y_stride, const float* x, Py_ssize_t x_stride, Py_ssize_t rows, Py_ssize_t count
        ) noexcept nogil
        void (*normalize)(
            float* y, Py_ssize_t y_stride, const float* x, Py_ssize_t x_stride, Py_ssize_t rows, Py_ssize_t count,
            const Standard* standard
        ) noexcept nogil
