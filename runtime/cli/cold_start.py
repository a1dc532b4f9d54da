"""`weebill bench` runs this in a new process. It reads a pickled request, and prints its figures as JSON."""

import os
import pickle
import sys
from importlib.machinery import SourceFileLoader
from time import perf_counter
from types import ModuleType

import numpy  # noqa: F401  (It is part of the baseline.)


def _platform() -> ModuleType:
    """Load that one module by its path, since the rest of Weebill must not be imported yet."""
    path = os.path.join(os.path.dirname(__file__), "..", "system", "platform.py")
    module = ModuleType("weebill_platform")
    SourceFileLoader(module.__name__, path).exec_module(module)
    return module


def _main() -> None:
    path, settings, feed = pickle.load(sys.stdin.buffer)
    resident_bytes = _platform().resident_bytes
    before, start = resident_bytes()[0], perf_counter()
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
        "memory_mb": (resident_bytes()[1] - before) / 1e6,
    }
    import json

    print(json.dumps(figures))


if __name__ == "__main__":
    _main()
