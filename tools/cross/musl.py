"""A Python for musl, Alpine's C library, built from Debian's sources. NumPy is PyPI's musllinux wheel."""

import os
import re
import shutil
import sys
from pathlib import Path

from . import builds
from .builds import WORK, Architecture, run

FOLDER = WORK / "roots" / "musl"
SOURCE = FOLDER / "cpython"
MODULES = """_asyncio _bisect _blake2 _contextvars _csv _ctypes _datetime _heapq _json _md5 _multiprocessing
_opcode _pickle _posixshmem _posixsubprocess _queue _random _sha1 _sha2 _sha256 _sha3 _sha512 _socket _struct array
binascii cmath fcntl math mmap resource select termios unicodedata zlib"""
"""The optional modules that NumPy, pytest and the tests import. They are linked into the interpreter."""


def make_python(architecture: Architecture, script: Path) -> Path:
    """Write a script that runs this Python. The first call builds it, in the version of Debian's own."""
    version = next(builds.make_root(architecture).glob("usr/include/python3.*")).name.removeprefix("python")
    with builds.only_one("root-musl"):
        if not (FOLDER / "complete").exists():
            print(f"Building Python {version} for musl", flush=True)
            shutil.rmtree(FOLDER, ignore_errors=True)
            _fetch(architecture, version)
            _compile(architecture, version)
            # NumPy's wheels for musl 1.2 have packed relocations, which the loader in Debian 12 does not know.
            pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--no-compile", "numpy"]
            pip += [f"--platform=musllinux_1_1_{architecture.machine}", f"--python-version={version}"]
            run([*pip, f"--target={FOLDER / f'lib/python{version}/site-packages'}"])
            (FOLDER / "complete").touch()
    return builds.write_script(script, ["env", "PYTHONNOUSERSITE=1", SOURCE / "python"])


def _fetch(architecture: Architecture, version: str) -> None:
    with builds.own_apt(FOLDER / "apt", architecture, "deb-src") as apt_get:
        run([*apt_get, "source", "--download-only", f"python{version}"], folder=FOLDER)
    SOURCE.mkdir()
    run(["tar", "-xf", next(FOLDER.glob("*.orig.tar.?z")), "--strip-components=1"], folder=SOURCE)


def _compile(architecture: Architecture, version: str) -> None:
    # Debian's static zlib and libffi ask for nothing that only glibc has.
    lent = FOLDER / "lent"
    lent.mkdir()
    for name in ("zlib.h", "zconf.h", f"{architecture.triple}/ffi.h", f"{architecture.triple}/ffitarget.h"):
        shutil.copy(builds.require_header(name, "zlib1g-dev", "libffi-dev"), lent)
    for name in ("libz.a", "libffi.a"):
        shutil.copy(f"/usr/lib/{architecture.triple}/{name}", lent)

    # As on Alpine, Python's own threads get a larger stack, which its imports need. Weebill's workers keep musl's.
    settings = [f"CC={builds.require('musl-gcc', 'musl-tools')}", "OPT=-O0", f"LDFLAGS=-L{lent}"]
    settings.append(f"CPPFLAGS=-I{lent} -DTHREAD_STACK_SIZE=0x100000")
    # Debian's musl-gcc gives glibc's triple as its own, and `configure` insists on that. NumPy's files have musl's.
    run(
        ["./configure", f"--prefix={FOLDER}", f"--build={architecture.triple}", "PKG_CONFIG=false", *settings],
        folder=SOURCE,
    )
    suffix = f"SOABI=cpython-{version.replace('.', '')}-{architecture.machine}-linux-musl"
    lines = re.findall(
        rf"^#((?:{'|'.join(MODULES.split())}) .*\.c\b.*\n)", (SOURCE / "Modules/Setup").read_text(), re.M
    )
    (SOURCE / "Modules/Setup.local").write_text("".join(lines))
    run([builds.require("make", "make"), "Makefile"], folder=SOURCE)
    run(["make", f"-j{len(os.sched_getaffinity(0))}", suffix, "python", "pybuilddir.txt"], folder=SOURCE)
