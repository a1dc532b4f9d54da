# The cores that will do the work, and the cache that kernels block for: one such core's share of the second level.

cdef extern from "cores.h":
    bint wb_runs_in_order()

cdef enum:
    LEAST_L2 = 128 << 10
    MOST_L2 = 2 << 20


def l2_bytes_of(cpus, root=""):
    """Many boards report no size. Most of those have a Pi 3's cache or a Pi 4's."""
    share = cores.l2_share(min(cores.big_cpus(cpus, root) or cpus), root)
    return min(max(share, LEAST_L2), MOST_L2) if share else 128 << 10 if wb_runs_in_order() else 256 << 10


cdef object own_cpus = cores.affinity(0) or {0}
cdef Py_ssize_t l2_bytes = wb_reported_l2_bytes()
l2_bytes = min(max(l2_bytes, LEAST_L2), MOST_L2) if l2_bytes else l2_bytes_of(own_cpus)
