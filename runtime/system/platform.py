"""The calls that differ between Linux, macOS and Windows: mapping, locking, processes, cores and memory.

What Linux says under /proc and /sys is read in memory.py and cores.py. The compiled side is pyx/stream/system.c.
This module imports nothing of Weebill's, so that `weebill bench` can measure memory before Weebill is imported.
"""

import mmap
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

IS_WINDOWS = sys.platform == "win32"
"""There, a file can be neither renamed nor removed while Python's `open` holds it, nor replaced while it is mapped."""

if sys.platform == "win32":

    def anonymous_mapping(nbytes: int) -> mmap.mmap:
        return mmap.mmap(-1, nbytes)

    def discard(mapping: mmap.mmap, start: int) -> None:
        import ctypes

        mem_reset, page_noaccess = 0x80000, 1
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping, start)))
        size = ctypes.c_size_t(len(mapping) - start)
        _kernel32().VirtualAlloc(address, size, mem_reset, page_noaccess)
        _kernel32().VirtualUnlock(address, size)  # Pages that were never locked leave the working set.

    def trim_heap() -> None:
        """The heap gives free pages back by itself here."""

    def open_for_reading(path: str, flags: int) -> int:
        import _winapi
        import msvcrt

        share_everything = 7
        handle = _winapi.CreateFile(path, _winapi.GENERIC_READ, share_everything, 0, _winapi.OPEN_EXISTING, 0, 0)
        return msvcrt.open_osfhandle(handle, flags)

    def lock(file: BinaryIO, wait: bool = True) -> None:
        """A file that is open for writing cannot be removed here, which is all that a lock is for."""

    def is_read_only(file: BinaryIO) -> bool:
        return False

    def at_fork(**functions: Callable[[], object]) -> None:
        """Do nothing, since this system has no fork."""

    def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda number, frame: None)  # The console gives Ctrl-C to the child too.
        sys.exit(subprocess.call(command, env=environment))

    def fast_cores() -> int:
        import ctypes
        import struct

        kernel32, size, allowed = _kernel32(), ctypes.c_ulong(0), (ctypes.c_size_t * 2)()
        kernel32.GetProcessAffinityMask(ctypes.c_void_p(-1), allowed, ctypes.byref(allowed, 8))
        kernel32.GetLogicalProcessorInformationEx(0, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        kernel32.GetLogicalProcessorInformationEx(0, records, ctypes.byref(size))
        ratings, start = [], 0
        while start < size.value:
            length, rating, cpus = struct.unpack_from("<4xIxB22xQ", records, start)  # of one core
            if cpus & allowed[0] or not allowed[0]:  # A process that spans several groups of CPUs has no mask.
                ratings.append(rating)
            start += length or size.value
        return ratings.count(max(ratings, default=0))

    def free_bytes() -> int:
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        _kernel32().GlobalMemoryStatusEx(status)
        return int(status[4])  # What can still be committed, in memory or in the page file.

    def resident_bytes() -> tuple[int, int]:
        import ctypes

        counters = (ctypes.c_size_t * 9)(72)  # PROCESS_MEMORY_COUNTERS, which starts with its own size
        _kernel32().K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 72)
        return counters[2], counters[1]

    def _kernel32() -> Any:
        import ctypes

        return ctypes.windll.kernel32

else:

    def anonymous_mapping(nbytes: int) -> mmap.mmap:
        """Return zeroed memory that goes back to the system at once when it is dropped."""
        return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)

    def discard(mapping: mmap.mmap, start: int) -> None:
        """Give back an anonymous mapping's pages from `start` on. They stay usable, with any contents."""
        mapping.madvise(mmap.MADV_DONTNEED if sys.platform == "linux" else mmap.MADV_FREE, start)

    def trim_heap() -> None:
        """Give back the free pages in the middle of the heap, which glibc would keep."""
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).malloc_trim(0)

    def open_for_reading(path: str, flags: int) -> int:
        """Open a file for `open`, without waiting for a pipe's writer. Others may rename the file meanwhile."""
        return os.open(path, flags | os.O_NONBLOCK)

    def lock(file: BinaryIO, wait: bool = True) -> None:
        """Hold a file until it is closed. Unless `wait`, raise OSError if another holds it."""
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)

    def is_read_only(file: BinaryIO) -> bool:
        """Return whether its whole file system is."""
        return bool(os.fstatvfs(file.fileno()).f_flag & os.ST_RDONLY)

    def at_fork(**functions: Callable[[], object]) -> None:
        os.register_at_fork(**functions)

    def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
        """Run another program in place of this one."""
        os.execve(command[0], command, environment)

    def fast_cores() -> int:
        """Return how many physical cores of the fastest kind there are, or 0 where cores.py finds that out."""
        if sys.platform != "darwin":
            return 0
        return _sysctl(b"hw.perflevel0.physicalcpu") or _sysctl(b"hw.physicalcpu")

    def free_bytes() -> int:
        """Return the memory that can still be had, for a system without /proc/meminfo."""
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        percent = _sysctl(b"kern.memorystatus_level") if sys.platform == "darwin" else 0
        return total * (percent or 100) // 100

    def resident_bytes() -> tuple[int, int]:
        """Return this process's resident memory now and at its peak. Without /proc, both are the peak."""
        if os.path.exists("/proc/self/status"):
            with open("/proc/self/status") as status:
                sizes = {line[:5]: 1024 * int(line.split()[1]) for line in status if line[:5] in ("VmRSS", "VmHWM")}
            return sizes["VmRSS"], sizes.get("VmHWM", sizes["VmRSS"])
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return peak, peak

    def _sysctl(name: bytes) -> int:
        import ctypes

        system: Any = ctypes.CDLL(None)
        value, size = ctypes.c_int(0), ctypes.c_size_t(4)
        system.sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
        return value.value
