"""One runtime in a process of its own, which `tools.speed.compare` drives with pickles over a pipe.

It imports only NumPy before it measures, so that cold start and memory are the runtime's own.
"""

import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ..models.decoding import next_feed

Feed = dict[str, Any]
Run = Callable[[Feed], Any]


def load_weebill(path: str, threads: int, shapes: dict[str, tuple[int, ...]] | None = None) -> Run:
    import weebill

    return weebill.load(path, threads=threads).run


def load_onnxruntime(
    path: str, threads: int, shapes: dict[str, tuple[int, ...]] | None = None, exact: bool = False
) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def load_openvino(path: str, threads: int, shapes: dict[str, tuple[int, ...]] | None = None) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # Its converter sends usage statistics when it is imported.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True)


LOADERS = {"weebill": load_weebill, "onnxruntime": load_onnxruntime, "openvino": load_openvino}


def arrays(result: Any) -> list[Any]:
    """What any of the runtimes has returned, as a list."""
    return result if isinstance(result, list) else list(result.values())


def _numbers(output: Any) -> Any:
    """A classifier's list of dicts becomes a matrix."""
    return np.array([[row[key] for key in sorted(row)] for row in output] if isinstance(output, list) else output)


def memory(field: str) -> int | None:
    try:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))
    except OSError:
        return None


class Contestant:
    """The requests that the driver can make."""

    def start(self, runtime: str, path: str, threads: int, feed: Feed, static: bool) -> dict[str, Any]:
        """Import, load and run. Return the outputs, the cold start, and the peak memory after three runs."""
        shapes = {name: x.shape for name, x in feed.items()} if static else None
        before, start = memory("VmRSS"), perf_counter()
        self.load, self.feed = partial(LOADERS[runtime], path, threads, shapes), feed
        self.run = self.load()
        result = self.run(feed)
        cold = perf_counter() - start
        for _ in range(2):
            result = self.run(feed)
        peak = memory("VmHWM")
        return {
            "version": sys.modules[runtime].__version__.split("-")[0],
            "cold": cold,
            "memory": peak and before and peak - before,
            "outputs": [_numbers(y) for y in arrays(result)],
        }

    def exact_outputs(self) -> list[Any]:
        """ONNX Runtime's, by its slower 8-bit products. Without VNNI, the sums of those that are timed saturate."""
        return [_numbers(y) for y in self.load(exact=True)(self.feed)]

    def time(self, feeds: list[Feed]) -> list[float]:
        """Return the seconds that each feed takes."""
        run, seconds = self.run, []
        for feed in feeds:
            start = perf_counter()
            run(feed)
            seconds.append(perf_counter() - start)
        return seconds

    def time_afresh(self, warm: list[Feed], feeds: list[Feed]) -> list[float]:
        """Like `time`, on a new load of the model, which has seen only the `warm` feeds."""
        self.run = self.load()
        return self.time(warm + feeds)[len(warm) :]

    def decode(self, outputs: list[str], tokens: list[int]) -> list[float]:
        """Go on with the conversation that the first feed began, and return the seconds of each run."""
        seconds = []
        for token in tokens:
            start = perf_counter()
            result = self.run(self.feed)
            seconds.append(perf_counter() - start)
            self.feed = next_feed(self.feed, dict(zip(outputs, arrays(result), strict=True)), token)
        return seconds

    def flops(self, feed: Feed) -> int:
        """Weebill's count of the model's arithmetic."""
        return sum(step.flops for step in self.run.__self__._engine.profile(feed))


def serve(contestant: object) -> None:
    """Answer each request, which names one of the object's methods."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a runtime prints must not get among the replies.
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(contestant, method)(*arguments)
        except Exception as error:
            reply = RuntimeError(" ".join(f"{type(error).__name__}: {error}".split())[:300])
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(Contestant())
