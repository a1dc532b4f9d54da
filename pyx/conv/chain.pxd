# What a stage of a chain is. Sizes have three spatial axes: a picture is (rows, 1, width), a signal (length, 1, 1).

from weebill._kernels.gemm cimport Epilogue
from weebill._kernels.stream cimport Kernel, Operand, round_up, uint8s


# The element types of links. simd/rounding.h says how int8 is held. Only ConvInteger gives int32.
cpdef enum:
    FLOAT32, FLOAT16, INT8, INT32

cdef struct Image:
    Py_ssize_t[3] size
    Py_ssize_t[3] pitch  # in elements; channels are adjacent
    Py_ssize_t channels, itemsize
    int element
    bint in_scratch

cdef struct Held:
    Operand memory  # holds some rows of an image, with its borders
    Py_ssize_t origin  # where pixel (0, 0, 0) would be, in elements

cdef struct Band:
    Held x, y
    Py_ssize_t image  # in the batch
    Py_ssize_t start, stop  # the rows of y to write
    Py_ssize_t left, right  # its columns
    Py_ssize_t first, last  # and its channels
    const Operand* operands  # the stage's own
    Operand scratch

# Along one axis, output i reads the inputs from (i * step + low) // divisor to (i * step + high) // divisor.
cdef struct Reach:
    Py_ssize_t step, low, high, divisor
    Py_ssize_t granule  # outputs are computed in aligned groups of this many, also past the edge


cdef class Stage:
    # Set by the subclass's constructor.
    cdef str name
    cdef Reach[3] reach
    cdef Epilogue epilogue
    cdef Py_ssize_t operand_count
    cdef Py_ssize_t column_unit  # the channels of y can be shared out in multiples of this; 0 if they cannot
    cdef Py_ssize_t weight_bytes
    cdef Py_ssize_t least_pixels  # of y in a band, for the stage to run well
    cdef Py_ssize_t block_pixels, block_bytes  # of y and of scratch, if it reads its weights for each block of a band
    cdef double block_cost  # of preparing the weights for such a block
    cdef float fill  # of x's borders
    cdef bint flushes_subnormals  # it computes sums of float products
    cdef bint reads_vectors  # it reads whole vectors, past x's last channel
    # Set by the chain, before `bind`. The constructor already finds the element type of y.
    cdef Image x, y
    # Set by `bind`.
    cdef Py_ssize_t scratch_bytes

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1
    cdef float border(self, const Operand* operands) noexcept nogil
    cdef void run(self, const Band* band) noexcept nogil


cdef inline void* address(const Held* held, const Image* image, Py_ssize_t index) noexcept nogil:
    """Return the address of the element that lies `index` elements into the memory that holds an image."""
    return &uint8s(held.memory)[index * image.itemsize]


cdef inline Py_ssize_t floor_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return a // b - (a % b < 0)


cdef inline Py_ssize_t first_input(const Reach* reach, Py_ssize_t start) noexcept nogil:
    return floor_div(start * reach.step + reach.low, reach.divisor)


cdef inline Py_ssize_t stop_input(const Reach* reach, Py_ssize_t stop) noexcept nogil:
    return floor_div((round_up(stop, reach.granule) - 1) * reach.step + reach.high, reach.divisor) + 1
