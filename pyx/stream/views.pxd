# Typed memoryviews of an operand in its real shape. Like the flat ones of stream.pxd, they cost nothing to make.
#
# Strides count elements. A view that does not fit its operand's buffer has no rows, so in the build with bounds checks
# any use of it fails.

from libc.stdint cimport int32_t, uint8_t, uint16_t

from weebill._kernels.stream cimport Operand


cdef extern from *:
    """
    #define WB_IF_FITS(operand, size, count, rows) ((size) * (count) <= (operand).nbytes ? (rows) : 0)
    #define WB_ROWS(size, operand, rows, columns, stride) WB_SLICE((operand).data, \
        {WB_IF_FITS(operand, size, ((rows) - 1) * (stride) + (columns), rows), columns}, {(size) * (stride), size})
    #define WB_CUBE(size, operand, planes, rows, columns) WB_SLICE((operand).data, \
        {WB_IF_FITS(operand, size, (planes) * (rows) * (columns), planes), rows, columns}, \
        {(size) * (rows) * (columns), (size) * (columns), size})
    #define WB_ROWS_1(...) WB_ROWS(1, __VA_ARGS__)
    #define WB_ROWS_2(...) WB_ROWS(2, __VA_ARGS__)
    #define WB_ROWS_4(...) WB_ROWS(4, __VA_ARGS__)
    #define WB_CUBE_1(...) WB_CUBE(1, __VA_ARGS__)
    #define WB_CUBE_4(...) WB_CUBE(4, __VA_ARGS__)
    """
    uint8_t[:, ::1] uint8_rows "WB_ROWS_1"(Operand, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride) nogil
    uint16_t[:, ::1] half_rows "WB_ROWS_2"(Operand, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride) nogil
    int32_t[:, ::1] int_rows "WB_ROWS_4"(Operand, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride) nogil
    float[:, ::1] float_rows "WB_ROWS_4"(Operand, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t stride) nogil
    uint8_t[:, :, ::1] uint8_cube "WB_CUBE_1"(Operand, Py_ssize_t planes, Py_ssize_t rows, Py_ssize_t columns) nogil
    float[:, :, ::1] float_cube "WB_CUBE_4"(Operand, Py_ssize_t planes, Py_ssize_t rows, Py_ssize_t columns) nogil
