"""`weebill bench` runs this in a new process. It reads a pickled request, and prints its figures as JSON."""

import pickle
import sys
from time import perf_counter

import numpy  # noqa: F401  (It is part of the baseline.)


def _resident(field: str) -> int:
    """Return the resident bytes now (VmRSS) or at the peak (VmHWM). Without /proc, both are the peak."""
    try:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))
    except (OSError, StopIteration):
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _main() -> None:
    path, settings, feed = pickle.load(sys.stdin.buffer)
    before, start = _resident("VmRSS"), perf_counter()
    load = __import__("weebill").load
    imported = perf_counter()
    model = load(path, **settings)
    loaded = perf_counter()
    model.run(feed)
    ran = perf_counter()
    model.run(feed)
    figures = {
        "cold_start_ms": (ran - start) * 1e3,
        "import_ms": (imported - start) * 1e3,
        "load_ms": (loaded - imported) * 1e3,
        "first_run_ms": (ran - loaded) * 1e3,
        "memory_mb": (_resident("VmHWM") - before) / 1e6,
    }
    import json

    print(json.dumps(figures))


if __name__ == "__main__":
    _main()
