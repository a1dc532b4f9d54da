# The size of the cache that kernels block for: one core's share of the second level.

from libc.stdio cimport FILE, fclose, fopen, fread


cdef extern from "cores.h":
    bint wb_runs_in_order()

cdef extern from "machine.h":
    long wb_reported_l2_bytes()

cdef enum:
    LEAST_L2 = 128 << 10
    MOST_L2 = 2 << 20
    MOST_CACHES = 8


cdef bytes read_text(bytes path):
    """Of a small file; nothing if it cannot be read."""
    cdef char[1024] text
    cdef FILE* file = fopen(path, "re")
    if not file:
        return b""
    cdef size_t count = fread(text, 1, sizeof(text), file)
    fclose(file)
    return text[:count].strip()


def l2_share(bytes cpu):
    """In bytes, from a CPU's folder in sysfs. Many boards report no sizes: most of those have a Pi 3's or a Pi 4's."""
    cdef int index
    for index in range(MOST_CACHES):
        folder = b"%s/cache/index%d/" % (cpu, index)
        level = read_text(folder + b"level")
        if level == b"2" and (size := read_text(folder + b"size").removesuffix(b"K")).isdigit() and int(size):
            sharers = int(b"0" + read_text(folder + b"shared_cpu_map").replace(b",", b""), 16).bit_count()
            return min(max(int(size) * 1024 // max(sharers, 1), LEAST_L2), MOST_L2)
    return 128 << 10 if wb_runs_in_order() else 256 << 10


# Two threads of one x86 core work on the same weights, so there the core's whole cache counts.
cdef Py_ssize_t l2_bytes = wb_reported_l2_bytes()
l2_bytes = min(max(l2_bytes, LEAST_L2), MOST_L2) if l2_bytes > 0 else l2_share(b"/sys/devices/system/cpu/cpu0")
