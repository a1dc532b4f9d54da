"""Measures how the time and memory of a load and a first run grow with the number of nodes.

Usage: python -m tools.speed.scaling [NODES...]. Each figure comes from a process of its own, and times are CPU times.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import weebill
from weebill.graph import Graph, Node, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

X = np.zeros((1, 4, 3, 3), np.float32)


def layers(count: int) -> list[Node]:
    """Convolutions with weights of their own, residual sums and activations."""
    ops = [("Conv", "w{0}"), ("Add", "t{1}"), ("Mul", "k{0}"), ("Tanh",)]
    return [
        Node(ops[i % 4][0], [f"t{i}", *[name.format(i, i - 1) for name in ops[i % 4][1:]]], [f"t{i + 1}"])
        for i in range(count)
    ]


def chain(op: str, *others: str) -> Callable[[int], list[Node]]:
    return lambda count: [Node(op, [f"t{i}", *[x.format(i) for x in others]], [f"t{i + 1}"]) for i in range(count)]


def fan(count: int) -> list[Node]:
    """Every tensor lives until one node reads them all."""
    nodes = [Node("Add", ["t0", f"k{i}"], [f"t{i + 1}"]) for i in range(count - 1)]
    return [*nodes, Node("Concat", [node.outputs[0] for node in nodes], ["y"], {"axis": 1})]


GRAPHS = {
    "layers": layers,
    "reversed": lambda count: [*layers(count)[-2::-1], layers(count)[-1]],
    "convolutions": chain("Conv", "w{0}"),
    "scalings": chain("Mul", "k{0}"),
    "identities": chain("Identity"),
    "fan": fan,
}


def model(nodes: list[Node]) -> bytes:
    """The input is t0. A name that starts with w is a convolution's weights, and one with k a number."""
    rng, shapes = np.random.default_rng(0), {"w": (4, 4, 1, 1), "k": ()}
    constants = {x: rng.random(shapes[x[0]], np.float32) for node in nodes for x in node.inputs if x[0] in shapes}
    inputs, outputs = [ValueInfo("t0", X.dtype, X.shape)], [ValueInfo(nodes[-1].outputs[0], None, None)]
    arrays = {name: np.asarray(value, X.dtype) / 2 for name, value in constants.items()}
    return model_bytes(ModelFile(Graph(nodes, inputs, outputs, arrays), {"": 21}))


def peak_megabytes() -> float:
    if sys.platform == "linux":  # where the other figure includes the parent's
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure(source: Path | bytes) -> tuple[float, float, float]:
    """Seconds to load, seconds for the first run, and the megabytes by which the peak rose."""
    weebill.load(model(layers(8))).run({"t0": X})
    before, start = peak_megabytes(), time.process_time()
    loaded = weebill.load(source, threads=1)
    middle = time.process_time()
    loaded.run({"t0": X})
    return middle - start, time.process_time() - middle, peak_megabytes() - before


def main(counts: list[int]) -> None:
    print(f"{'graph':<14}{'nodes':>8}{'load, s':>10}{'first run, s':>14}{'peak, MB':>10}")
    with TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        path = Path(folder, "model.onnx")
        for name, make in GRAPHS.items():
            for count in counts:
                path.write_bytes(model(make(count)))
                load, run, peak = pool.apply(measure, [path])
                print(f"{name:<14}{count:>8,}{load:>10.2f}{run:>14.2f}{peak:>10.0f}", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [10_000, 100_000])
