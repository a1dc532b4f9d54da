"""Runs under QEMU: loads a model in one runtime, and tells the plugin where each phase ends.

Arguments: RUNTIME PRECISION MODEL FEED.npz CORES FOLDER. The model runs on one thread, and then on CORES of them. The
first output and the memory map are left in FOLDER.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

MARK_FD, MARK_MODE = 32767, 0o7770
COUNTED, ALONE, TEAM = range(3)

Feed = dict[str, Any]
Phases = Iterator[Callable[[], Any] | None]
"""A runtime yields once it is imported, and then yields a function that runs the model."""


def mark(next_mode: int = COUNTED) -> None:
    with contextlib.suppress(OSError):
        os.fchmod(MARK_FD, MARK_MODE + next_mode)


def weebill(path: str, feed: Feed, precision: str, threads: int) -> Phases:
    os.environ["WEEBILL_PRECISION"] = precision
    import weebill

    yield None
    model = weebill.load(path, threads=threads)
    yield lambda: next(iter(model.run(feed).values()))


def onnxruntime(path: str, feed: Feed, precision: str, threads: int) -> Phases:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise it starts a thread that uploads events.
    import onnxruntime

    yield None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    yield lambda: session.run(None, feed)[0]


def ncnn(path: str, feed: Feed, precision: str, threads: int) -> Phases:
    """`path` is the .param file, with its .bin beside it."""
    import ncnn

    yield None
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = precision == "float16"
    if net.load_param(path) or net.load_model(path.removesuffix(".param") + ".bin"):
        sys.exit(f"ncnn cannot load {path}")
    picture = ncnn.Mat(next(iter(feed.values()))[0]).clone()

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], picture)
            return np.array(extractor.extract(net.output_names()[0])[1])

    yield run


def xnnpack(path: str, feed: Feed, precision: str, threads: int) -> Phases:
    """XNNPACK is LiteRT's default delegate. The model takes one picture, channels last."""
    from ai_edge_litert.interpreter import Interpreter

    yield None
    interpreter = Interpreter(path, num_threads=threads)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    picture = np.ascontiguousarray(next(iter(feed.values())).transpose(0, 2, 3, 1))

    def run() -> Any:
        interpreter.set_tensor(source, picture)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    yield run


def main(runtime: str, precision: str, model: str, feed: str, cores: str, folder: str) -> None:
    start, arrays = globals()[runtime], dict(np.load(feed))
    phases = start(model, arrays, precision, 1)
    mark()  # python: the interpreter, NumPy and the feed
    next(phases)
    mark()  # import
    run = next(phases)
    mark()  # load
    run()
    mark(ALONE)  # first
    result = run()
    mark()  # warm
    _, run = start(model, arrays, precision, int(cores))
    run()
    time.sleep(0.3)  # Under emulation, Weebill takes its workers' slow start for a lack of cores, and then shuns them.
    mark(TEAM)  # setup
    run()
    mark()  # team
    np.save(Path(folder, "output.npy"), result)
    Path(folder, "maps").write_text(Path("/proc/self/maps").read_text())
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
