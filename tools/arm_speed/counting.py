"""Runs one runtime on an emulated board under the plugin in count.c, and reads what that counted."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cross import builds
from ..cross.builds import AARCH64, SetupError
from .boards import CORES, Board

HERE = Path(__file__).resolve().parent
PHASES = ["python", "import", "load", "first", "warm"]
CXX_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
"""The peers need the C++ library, which comes with the cross compiler."""


class Block(NamedTuple):
    """Instructions that run in a row."""

    address: int
    runs: int
    words: list[int]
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


def count(board: Board, site: Path, arguments: Sequence[str | Path], folder: Path) -> dict[str, Phase]:
    """Run guest.py with the packages in `site`. It leaves its files in `folder`."""
    root, plugin = builds.make_root(AARCH64).resolve(), folder / "count.so"
    builds.run(["cc", "-O2", "-shared", "-fPIC", HERE / "count.c", "-o", plugin])
    board.describe(folder / "board")
    own = root / "usr/lib" / AARCH64.triple
    libraries = [root / "lib" / AARCH64.triple, own, own / "blas", own / "lapack", CXX_LIBRARIES]
    # Not `ld.so python3`: started so, ncnn finds no CPU features in QEMU's /proc/self/auxv.
    (folder / "board/lib").mkdir()
    shutil.copy(libraries[0] / "ld-linux-aarch64.so.1", folder / "board/lib")
    settings = [f"file={plugin}", f"out={folder}/counts", *[f"caches={board.hierarchy(busy)}" for busy in (1, CORES)]]
    command = [builds.require("qemu-aarch64", "qemu-user"), "-cpu", board.cpu, "-L", folder / "board"]
    command += ["-plugin", ",".join(setting.replace(",", ",,") for setting in settings)]
    command += ["-E", "LD_LIBRARY_PATH=" + ":".join(map(str, libraries))]
    command += [root / "usr/bin/python3", "-s", "-P", HERE / "guest.py", *arguments, folder]
    environment = {"PYTHONHOME": f"{root}/usr", "PYTHONPATH": str(site), "PYTHONHASHSEED": "0", "HOME": str(folder)}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"it ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return dict(zip(PHASES, read_phases((folder / "counts").read_text()), strict=True))


def read_phases(text: str) -> Iterator[Phase]:
    blocks: dict[int, Block] = {}
    windows: list[list[int]] = []
    caches: list[list[int]] = []
    for first, *rest in filter(None, map(str.split, text.splitlines())):
        if first == "block":
            words = [int(rest[3][at : at + 8], 16) for at in range(0, len(rest[3]), 8)]
            blocks[int(rest[0])] = Block(int(rest[1]), int(rest[2]), words, list(map(int, rest[4:])))
        elif first == "caches":
            caches.append(list(map(int, rest)))
        elif first == "end":
            yield Phase(blocks, windows[:-1], caches, *map(int, rest))  # The last window may be cut short.
            blocks, windows, caches = {}, [], []
        else:
            windows.append([int(first), *map(int, rest)])
