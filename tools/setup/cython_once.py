"""Stands in for `cython`, so that several builds translate each module only once.

The C is the same for every architecture and every copy of the tree. `build/cython/` keeps the latest of each module
for each set of options. A build takes this file from $CYTHON, which tools/setup/environment.sh sets.
"""

import fcntl
import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import Cython

KEPT = Path(__file__).resolve().parents[2] / "build" / "cython"


def files_read(source: Path) -> list[Path]:
    """A module, and all that it includes or cimports."""
    found, waiting = [], [source, source.with_suffix(".pxd")]
    while waiting:
        if (path := waiting.pop()) in found or not path.is_file():
            continue
        found.append(path)
        text = path.read_text()
        for name in re.findall(r"""^\s*include\s+["'](.+?)["']""", text, re.MULTILINE):
            waiting += [path.parent / name, source.parent / name]
        for line in re.findall(r"^.*\bcimport\b.*$", text, re.MULTILINE):
            waiting += [
                path for word in re.findall(r"\w+", line) for path in sorted(source.parent.parent.glob(f"*/{word}.pxd"))
            ]
    return found


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def main(arguments: list[str]) -> int:
    command = [sys.executable, "-m", "cython", *arguments]
    if arguments[-1].startswith("--generate-shared="):
        output, sources = Path(arguments[-1].partition("=")[2]), []
    elif "-M" in arguments and arguments[-2] == "-o":
        output, sources = Path(arguments[-1]), files_read(Path(arguments[-3]))
    else:
        return subprocess.call(command)  # One of Meson's probes.

    # An -I names the build's own copies of the .pxd files.
    options = [argument for argument in arguments[:-3] if not argument.startswith("-I")]
    kept = KEPT / f"{digest(options)}-{output.name}"
    wanted = digest(Cython.__version__, [path.read_bytes() for path in sources])
    KEPT.mkdir(parents=True, exist_ok=True)
    with open(kept.with_suffix(".digest"), "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() == wanted:
            shutil.copyfile(kept, output)
            escaped = [str(path).replace(" ", "\\ ") for path in (output, *sources)]
            Path(f"{output}.dep").write_text(f"{escaped[0]}: {' '.join(escaped[1:])}\n")
            return 0
        stamp.truncate(0)
        if status := subprocess.call(command):
            return status
        shutil.copyfile(output, kept)
        stamp.write(wanted)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
