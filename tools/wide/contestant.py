"""One runtime that runs one case through one of its interfaces. `tools.wide` starts a process for each runtime."""

import os
import pickle
import sys
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from time import process_time
from types import ModuleType
from typing import Any

import numpy as np

from ..models.catalog import Feed
from ..speed.contestant import serve
from .usage import Run, caller, read

INTERFACES = ("run", "out", "session", "binding")
"""`Model.run`, the same with `out=`, `InferenceSession.run`, and IOBinding. ONNX Runtime has the last two."""
_ENDED = 64


def _session(module: ModuleType, path: Path) -> Any:
    options = module.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return module.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _bound(session: Any, feed: Feed) -> Run:
    binding, outputs = session.io_binding(), [np.zeros_like(y) for y in session.run(None, feed)]
    for name, x in feed.items():
        binding.bind_cpu_input(name, x)
    for output, y in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(output.name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run(_: Feed) -> list[Any]:
        session.run_with_iobinding(binding)
        return outputs

    return run


def opened(module: ModuleType, interface: str, path: Path, feed: Feed) -> tuple[Run, list[str]]:
    """A function that runs the model on one thread, and the names of its outputs."""
    if module.__name__ != "weebill":
        session = _session(module, path)
        names = [output.name for output in session.get_outputs()]
        return _bound(session, feed) if interface in ("out", "binding") else lambda x: session.run(None, x), names
    model = module.load(path, threads=1)
    names = [output.name for output in model.outputs]
    if interface == "out":
        out = model.run(feed)
        return lambda x: list(model.run(x, out=out).values()), names
    return lambda x: list(model.run(x).values()), names


def runtime_module(runtime: str, interface: str) -> ModuleType:
    return import_module("weebill.ort" if runtime == "weebill" and interface in ("session", "binding") else runtime)


class Contestant:
    """The requests that the driver can make."""

    def __init__(self, runtime: str) -> None:
        self.runtime = runtime

    def start(self, interface: str, path: Path) -> dict[str, Any]:
        """Load the case. Return the seconds to its first result, and the outputs of its first and its fourth call."""
        feed, use = read(path)
        module, start = runtime_module(self.runtime, interface), process_time()
        self.calls = caller(*opened(module, interface, path, feed), feed, use)
        first = self.calls(1)
        seconds = process_time() - start
        return {"first": seconds, "outputs": [*deepcopy(first), *self.calls(3)]}

    def time(self, count: int) -> float:
        """The CPU seconds of one call, as the mean of so many."""
        start = process_time()
        self.calls(count)
        return (process_time() - start) / count

    def end(self) -> None:
        """End this case's process, without a reply of its own."""
        os._exit(_ENDED)


def main(runtime: str) -> None:
    """Serve each case in a child of its own, forked after the imports.

    In one process, earlier cases would raise malloc's thresholds, and so hide the page faults of later ones.
    """
    import_module(runtime)
    while os.fork():
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status == 0:  # The driver has gone.
            return
        reply = None if status == _ENDED else RuntimeError(f"its process ended with the status {status}")
        os.write(1, pickle.dumps(reply))
    serve(Contestant(runtime))


if __name__ == "__main__":
    main(sys.argv[1])
