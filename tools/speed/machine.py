"""What this machine is and can do at best: its CPU's name, FMA peak and copy speed."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith(("model name", "Model"))]
    return names[-1] if names else platform.processor() or platform.machine()


def _flags(isa: str) -> list[str]:
    if isa.startswith("avx512"):
        return ["-mavx512f", "-DBYTES=64", "-DCHAINS=24"]
    if isa in ("avx2", "avxvnni"):
        return ["-mavx2", "-mfma", "-DBYTES=32", "-DCHAINS=12"]
    if platform.machine() in ("aarch64", "arm64"):
        return ["-DBYTES=16", "-DCHAINS=24"]
    # On armv7, GCC keeps float vectors out of NEON unless it may ignore subnormals.
    return ["-DBYTES=16", "-DCHAINS=12", *(["-mfpu=neon", "-funsafe-math-optimizations"] if isa == "neon" else [])]


@cache
def _library(isa: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        cc = shlex.split(os.environ.get("CC", "cc"))
        compiler = [*cc, "-O2", "-ffp-contract=fast", "-fPIC", *_flags(isa)]
        subprocess.run([*compiler, "-c", Path(__file__).with_name("peak.c"), "-o", f"{folder}/peak.o"], check=True)
        subprocess.run([*cc, "-shared", f"{folder}/peak.o", "-o", f"{folder}/peak.so"], check=True)
        library = ctypes.CDLL(f"{folder}/peak.so")
    library.spin.restype = ctypes.c_double
    return library


def fma_peak(isa: str, threads: int) -> float:
    """The best of five short measurements, in GFLOP/s."""
    library = _library(isa)

    def spin(_: int) -> float:
        return library.spin(ctypes.c_long(4_000_000), (ctypes.c_float * 2)(0, 0))

    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = perf_counter()
            rates.append(sum(pool.map(spin, range(threads))) / (perf_counter() - start) / 1e9)
    return max(rates)


def copy_speed() -> float:
    """GB/s of `memcpy` on one thread, over 32 MB."""
    source, destination = np.ones((2, 32 << 20), np.uint8)
    seconds = []
    for _ in range(5):
        start = perf_counter()
        np.copyto(destination, source)
        seconds.append(perf_counter() - start)
    return source.nbytes / min(seconds) / 1e9
