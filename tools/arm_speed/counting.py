"""Runs one runtime on an emulated board under the plugin in count.c, and reads what that counted."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cross import builds
from ..cross.builds import SetupError
from .boards import CORES, Board

HERE = Path(__file__).resolve().parent
PHASES = ["python", "import", "load", "first", "warm", "setup", "team"]
FUTEX = {"aarch64": 98, "arm": 240}
"""The number of that system call."""


class Block(NamedTuple):
    """Instructions that run in a row."""

    address: int
    runs: int
    code: list[str]
    """The bytes of each instruction, in hexadecimal."""
    misses: list[int]
    """Of each hierarchy, those in its first level and those in all."""


class Phase(NamedTuple):
    """The hierarchies are those of one busy core, and of one among four."""

    blocks: dict[int, Block]
    windows: list[list[int]]
    """Samples of consecutive blocks."""
    caches: list[list[int]]
    """Of each hierarchy, each level's misses and write-backs."""
    instructions: int
    other_threads: int


def emulate(board: Board, site: Path, arguments: Sequence[str | Path], folder: Path) -> list[Phase]:
    """Run Python with these arguments and the packages in `site`, and return the phases that it marks."""
    architecture, plugin = board.architecture, folder / "count.so"
    root, triple = builds.make_root(architecture).resolve(), architecture.triple
    builds.run(["cc", "-O2", "-shared", "-fPIC", HERE / "count.c", "-o", plugin])
    board.describe(folder / "board")
    own = root / "usr/lib" / triple
    # The peers need the C++ library, which comes with the cross compiler.
    libraries = [root / "lib" / triple, own, own / "blas", own / "lapack", Path("/usr", triple, "lib")]
    # Not `ld.so python3`: started so, ncnn finds no CPU features in QEMU's /proc/self/auxv.
    (folder / "board/lib").mkdir()
    shutil.copy(next(libraries[0].glob("ld-linux*")), folder / "board/lib")
    settings = [f"file={plugin}", f"out={folder}/counts", f"futex={FUTEX[architecture.family]}"]
    settings += [f"caches={board.hierarchy(busy)}" for busy in (1, CORES)]
    command = [builds.require(f"qemu-{architecture.family}", "qemu-user"), "-cpu", board.cpu, "-L", folder / "board"]
    command += ["-plugin", ",".join(setting.replace(",", ",,") for setting in settings)]
    command += ["-E", "LD_LIBRARY_PATH=" + ":".join(map(str, libraries))]
    command += [root / "usr/bin/python3", "-s", "-P", *arguments]
    environment = {"PYTHONHOME": f"{root}/usr", "PYTHONPATH": str(site), "PYTHONHASHSEED": "0", "HOME": str(folder)}
    environment |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1", "PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"it ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return list(read_phases((folder / "counts").read_text()))


def count(board: Board, site: Path, arguments: Sequence[str | Path], folder: Path) -> dict[str, Phase]:
    """Run guest.py, which leaves its files in `folder`."""
    phases = emulate(board, site, [HERE / "guest.py", *arguments, str(CORES), folder], folder)
    return dict(zip(PHASES, phases, strict=True))


def read_phases(text: str) -> Iterator[Phase]:
    blocks: dict[int, Block] = {}
    windows: list[list[int]] = []
    caches: list[list[int]] = []
    for first, *rest in filter(None, map(str.split, text.splitlines())):
        if first == "block":
            blocks[int(rest[0])] = Block(int(rest[1]), int(rest[2]), rest[3].split(","), list(map(int, rest[4:])))
        elif first == "caches":
            caches.append(list(map(int, rest)))
        elif first == "end":
            yield Phase(blocks, windows[:-1], caches, *map(int, rest))  # The last window may be cut short.
            blocks, windows, caches = {}, [], []
        else:
            windows.append([int(first), *map(int, rest)])
