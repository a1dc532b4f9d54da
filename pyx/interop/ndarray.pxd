# Reads an array's layout where NumPy keeps it. To export a buffer takes longer than to copy a kilobyte.

from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject


cdef extern from *:
    """
    /* These fields are part of NumPy's ABI, in 1.x and 2.x. */
    typedef struct {
        PyObject_HEAD
        char *data;
        int ndim;
        Py_ssize_t *shape, *strides;
        PyObject *base, *dtype;
        int flags;
    } Array;
    typedef struct {
        PyObject_HEAD
        PyTypeObject *scalar_type;
        char kind, letter, byte_order, former_flags;
        int type_num;
    } Descr;
    """
    ctypedef struct Descr:
        int type_num

    ctypedef struct Array:
        char* data
        int ndim
        Py_ssize_t* shape
        Py_ssize_t* strides
        PyObject* dtype
        int flags

cdef enum:  # the flags
    C_CONTIGUOUS = 0x1
    ALIGNED = 0x100
    WRITEABLE = 0x400

cdef extern from *:
    ctypedef class numpy.ndarray [object Array, check_size ignore]:
        pass


cdef inline const Array* fields(array) noexcept:
    """Return the C fields of a NumPy array or of an instance of a subclass, and NULL for any other object."""
    return <const Array*><PyObject*>array if PyObject_TypeCheck(array, <PyTypeObject*>ndarray) else NULL
