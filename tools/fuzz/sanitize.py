"""Builds Weebill with AddressSanitizer, UBSan and Cython's bounds checks, and runs Python on that build.

Without arguments it runs a few cases of each kernel test, and with --full all. It needs GCC's sanitizer libraries.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "sanitize"
SITE = BUILD / "site"

OPTIONS = [
    "-Db_sanitize=address,undefined",
    "-Db_lundef=false",
    "-Dbounds_checks=true",
    "-Doptimization=1",
    "-Dc_args=-g1 -fsanitize=float-cast-overflow -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope",
    "-Dpython.platlibdir=/",
    "-Dpython.purelibdir=/",
]
TESTS = [
    "tests/ops",
    "tests/arrays",
    "tests/passes",
    "tests/engine/test_symbolic_plans.py",
    "tests/engine/test_hostile.py",
    "tests/engine/test_loops.py",
    "tests/engine/test_warm_calls.py",
    "tests/conformance/test_random_graphs.py",
]
SAMPLE = ["-p", "tools.cross.selection", "--cases=5", "--whole=tests/engine/test_hostile.py"]


def build() -> None:
    if not (BUILD / "build.ninja").exists():
        run("meson", "setup", BUILD, ROOT, *OPTIONS)
    run("meson", "compile", "-C", BUILD, "-j", str(len(os.sched_getaffinity(0))))
    shutil.rmtree(SITE, ignore_errors=True)
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", SITE)


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout[-5000:])


def environment() -> dict[str, str]:
    """Python itself is not instrumented, so the sanitizer's library must be loaded ahead of it."""
    compiler = os.environ.get("CC", "cc").split()
    # Without the C++ library at the start, a peer's first exception would abort the process.
    libraries = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    return os.environ | {
        "LD_PRELOAD": " ".join(filter(os.path.isabs, libraries)),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "PYTHONPATH": os.pathsep.join([str(SITE), str(ROOT)]),
    }


def main(arguments: list[str]) -> None:
    build()
    if arguments in ([], ["--full"]):
        os.chdir(ROOT)
        sample = [] if arguments else SAMPLE
        # A sanitizer's report goes straight to the file descriptor, and ends the process before pytest could show it.
        arguments = ["-m", "pytest", "-q", "--capture=sys", *sample, *TESTS]
    os.execve(sys.executable, [sys.executable, *arguments], environment())


if __name__ == "__main__":
    main(sys.argv[1:])
