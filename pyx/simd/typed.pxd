from libc.stdint cimport int64_t
from libc.string cimport strcmp


cdef extern from "typed.h" nogil:
    ctypedef int (*MapFunction "map_function")(
        void* y, const void* a, const void* b, const void* c, Py_ssize_t count
    ) noexcept nogil

    struct MapEntry "map_entry":
        const char* name
        int arity, itemsize
        MapFunction map

    struct Lines "lines":
        Py_ssize_t lines, count, y_stride, y_step, x_stride, x_step

    struct ScanEntry "scan_entry":
        void (*scan)(void* y, const void* x, const Lines* lines) noexcept nogil

    struct ArgEntry "arg_entry":
        void (*find)(int64_t* y, const void* x, const Lines* lines) noexcept nogil

    struct ProductEntry "product_entry":
        void (*multiply)(
            void* y, const void* a, const void* b, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t columns,
            Py_ssize_t stride,
        ) noexcept nogil

    struct TypedMicrokernels "typed_microkernels":
        const MapEntry* maps
        const ScanEntry* scans
        const ArgEntry* args
        const ProductEntry* products
        void (*move)(
            void* y, Py_ssize_t y_step, const void* x, Py_ssize_t x_step, Py_ssize_t count, int itemsize
        ) noexcept nogil


cdef inline const void* find_entry(const void* entries, size_t entry_bytes, str name) except NULL:
    """Return the entry of this name from one of the lists, each of whose entries starts with its name."""
    cdef const char* entry = <const char*>entries
    cdef bytes encoded = name.encode()
    cdef const char* wanted = encoded
    while entry[0]:
        if entry[0] == wanted[0] and strcmp(entry, wanted) == 0:
            return entry
        entry += entry_bytes
    raise KeyError(name)
