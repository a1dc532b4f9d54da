"""Cold start with and without a filled cache folder, beside ONNX Runtime's; and the memory of four processes together.

It takes the arguments of tools/compare, and prints a table. The files are in the system's page cache. Memory is the sum
of the processes' PSS, above that of four which have only NumPy. It needs Linux.
"""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from ..models import catalog
from .compare import parse
from .turns import PAUSE, Runtime
from .work import Work, find_work

WORKERS = 4


def proportional_bytes(pids: list[int]) -> int:
    texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return 1024 * sum(int(re.findall(r"^Pss: +(\d+)", text, re.MULTILINE)[0]) for text in texts)


def bare_bytes() -> int:
    command = [sys.executable, "-c", "import numpy, sys; print(flush=True); sys.stdin.read()"]
    with ExitStack() as stack:
        pipe = subprocess.PIPE
        processes = [stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe)) for _ in range(WORKERS)]
        for process in processes:
            process.stdout.readline()
        return proportional_bytes([process.pid for process in processes])


def start(runtime: str, folder: str, work: Work, count: int = 1) -> tuple[float, int]:
    """The first's cold start in seconds, and the memory of all."""
    os.environ["WEEBILL_CACHE_DIR"] = folder
    time.sleep(PAUSE)
    with ExitStack() as stack:
        started = [Runtime(stack, runtime, work, 2, False) for _ in range(count)]
        return started[0].first["cold"], proportional_bytes([each.process.pid for each in started])


def figures(work: Work, rounds: int) -> list[str]:
    with TemporaryDirectory(dir=catalog.CACHE) as folder:
        start("weebill", folder, work)
        ways = [("weebill", folder), ("weebill", ""), ("onnxruntime", "")]
        turns = [[start(*way, work)[0] for way in ways] for _ in range(rounds)]
        bare = bare_bytes()
        memory = [start(*way, work, WORKERS)[1] - bare for way in ways[:2]]
    times = [f"{1e3 * median(column):.0f}" for column in zip(*turns, strict=True)]
    ratio = median(cached / peer for cached, _, peer in turns)
    return [*times, f"**{ratio:.2f}**", *[f"{n / 1e6:.0f}" for n in (work.path.stat().st_size, *memory)]]


def main() -> None:
    options = parse()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    catalog.CACHE.mkdir(parents=True, exist_ok=True)
    heads = ["name", "with the folder, ms", "without, ms", "ONNX Runtime, ms", "ratio", "file, MB"]
    heads += ["four with the folder, MB", "four without, MB"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for name in options.models:
        work = find_work(name, options)
        print("|", " | ".join([work.name, *figures(work, options.rounds)]), "|", flush=True)


if __name__ == "__main__":
    main()
