"""A run ends soon after its timeout, `cancel` or `RunOptions.terminate`, and the model goes on working."""

import copy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import weebill
from tests.support import build, graph, kernels_of, node, one_node
from weebill import CancelledError, ort

pytestmark = pytest.mark.native

SMALL = {"x0": np.eye(2, dtype=np.float32)}
LARGE = {"x0": np.eye(600, dtype=np.float32)}
PRODUCTS = build([node("MatMul", [f"x{i}", "x0"], f"x{i + 1}") for i in range(3000)], SMALL, "x3000")
"""On `LARGE` it takes ten seconds or more."""


def endless(work):
    if work == "kernels":
        return PRODUCTS
    step = {"loop": node("MatMul", "a x0", "b"), "numpy": node("Trilu", "a", "b")}[work]
    body = graph([step], {"i": (np.int64, ()), "on": (bool, ()), "a": SMALL["x0"]}, "on b")
    return build([node("Loop", ["trips", "", "x0"], "x1", body=body)], SMALL, "x1", {"trips": 20_000})


def until_running(engine):
    while not engine.running:
        time.sleep(0.001)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("work", ["kernels", "loop", "numpy"])
def test_a_timeout(work, threads):
    model = weebill.load(endless(work), threads=threads)
    for timeout in 0, 0.002, 0.1:  # the second strikes while the plan is made
        start, work_before = time.perf_counter(), time.thread_time()
        with pytest.raises(CancelledError, match=f"timeout of {timeout} s"):
            model.run(LARGE, timeout=timeout)
        assert time.perf_counter() - start >= timeout
        assert time.thread_time() - work_before < timeout + 0.1
    (y,) = model.run(SMALL, timeout=np.inf).values()
    assert y.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("timeout", [-1, np.nan, "1", True])
def test_a_wrong_timeout(timeout):
    with pytest.raises(weebill.InputError, match="timeout must be a number of seconds"):
        weebill.load(endless("loop")).run(SMALL, timeout=timeout)


def test_cancel_ends_the_calls_that_have_begun_and_no_others():
    model = weebill.load(PRODUCTS, threads=1)
    clone = model.clone()
    model.cancel()
    with ThreadPoolExecutor(3) as pool:
        running, other = pool.submit(model.run, LARGE), pool.submit(clone.run, LARGE)
        until_running(model._engine)
        with pytest.raises(CancelledError, match="timeout"):
            model.run(SMALL, timeout=0.02)  # its turn never comes
        waiting = pool.submit(model.run, LARGE, timeout=100)
        time.sleep(0.2)
        model.cancel()
        assert type(running.exception()) is type(waiting.exception()) is CancelledError
        assert model.run(SMALL)["x3000"].trace() == 2
        assert not other.done()
        clone.cancel()
        assert type(other.exception()) is CancelledError


@pytest.mark.parametrize("bound", [False, True])
def test_terminate_ends_only_the_runs_with_those_options(bound):
    session, options = ort.InferenceSession(PRODUCTS), ort.RunOptions()
    binding = session.io_binding()
    binding.bind_cpu_input("x0", LARGE["x0"])
    binding.bind_output("x3000")
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="cancelled"):
            session.run_with_iobinding(binding, options) if bound else session.run(None, LARGE, options)
    assert session.run(None, SMALL)[0].trace() == 2
    other = copy.copy(options)
    options.terminate = False
    assert session.run(None, SMALL, options)[0].trace() == 2 and other.terminate


def long_step(name):
    """Return the kernel, the operator, the inputs and the options of a node that takes milliseconds in one step."""
    line, numbers = np.ones(1 << 22, np.float32), np.arange(1 << 22)
    boxes, keys = np.float32([[0, 0, 255, 255]] * 20), tuple(range(0, 1 << 14, 4))
    table = {"keys_int64s": keys, "values_int64s": keys}
    return {
        "transform": ("fourier", "DFT", [line[: 32 * 31**3].reshape(32, -1, 1)], {}),
        "regions": ("align regions", "RoiAlign", [line.reshape(1, 64, 256, 256), boxes, numbers[:20] * 0], {}),
        "keys": ("look up", "ai.onnx.ml.LabelEncoder", [numbers[: 1 << 20]], table),
        "gather": ("gather", "GatherElements", [line, numbers[::-1].copy()], {}),
        "scatter": ("scatter", "ScatterElements", [line[:1], numbers * 0, line], {"reduction": "add"}),
        "pad": ("pad", "Pad", [line[:5], np.int64([1 << 22, 0])], {"mode": "reflect"}),
        "running sum": ("cumulative", "CumSum", [numbers, np.int64(0)], {"constant": [1]}),
        "reduction": ("reduce", "ReduceMax", [numbers.reshape(-1, 2), np.int64([0])], {"constant": [1]}),
        "search of one line": ("arg max", "ArgMax", [numbers], {}),
        "search of columns": ("arg max", "ArgMax", [numbers.reshape(-1, 64)], {}),
    }[name]


LONG_STEPS = ["transform", "regions", "keys", "gather", "scatter", "pad", "running sum", "reduction"]


@pytest.mark.parametrize("name", [*LONG_STEPS, "search of one line", "search of columns"])
def test_a_kernel_stops_inside_its_step(name):
    """Work is counted in the thread's own time and against a whole run's, so the host's speed does not matter."""
    kernel, op, inputs, attrs = long_step(name)
    source, feed = one_node(op, *inputs, **attrs)
    model = weebill.load(source, threads=1)
    assert kernel in kernels_of(model, feed)
    start = time.thread_time()
    want = model.run(feed)["y0"]
    whole, stopped = time.thread_time() - start, []
    for _ in range(5):
        start = time.thread_time()
        with suppress(CancelledError):
            model.run(feed, timeout=whole / 4)
        stopped.append(time.thread_time() - start)
    if sys.platform != "win32":  # There the thread's clock ticks only every 16 ms.
        assert min(stopped) < whole * 0.6
    assert np.array_equal(model.run(feed)["y0"], want)
