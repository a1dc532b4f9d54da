"""Stands in for `cython`, so that several builds of one tree translate each module only once.

Usage: cython_once.py FOLDER ARGUMENT... The C is the same for every architecture; FOLDER keeps the latest.
"""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import Cython

SOURCES = Path(__file__).resolve().parent.parent / "pyx"


def main(folder: Path, arguments: list[str]) -> int:
    command = [sys.executable, "-m", "cython", *arguments]
    inputs = [Path(argument) for argument in arguments if argument.endswith(".pyx")]
    if arguments[-1].startswith("--generate-shared="):
        outputs = [Path(arguments[-1].partition("=")[2])]
    elif "-M" in arguments and all(SOURCES in path.resolve().parents for path in inputs):
        output = arguments[arguments.index("-o") + 1]
        outputs = [Path(output), Path(output + ".dep")]
    else:
        return subprocess.call(command)  # One of Meson's probes.

    # An -I names the build's own copies of the .pxd files.
    digest = hashlib.sha256(repr([Cython.__version__, *[x for x in arguments if not x.startswith("-I")]]).encode())
    for path in inputs + sorted(SOURCES.rglob("*.px[di]")):
        digest.update(path.read_bytes())
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{outputs[0].name}.digest", "a+") as kept:
        fcntl.flock(kept, fcntl.LOCK_EX)
        kept.seek(0)
        if kept.read() == digest.hexdigest():
            for path in outputs:
                shutil.copyfile(folder / path.name, path)
            return 0
        kept.truncate(0)
        if status := subprocess.call(command):
            return status
        for path in outputs:
            shutil.copyfile(path, folder / path.name)
        kept.write(digest.hexdigest())
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
