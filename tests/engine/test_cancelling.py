"""A run ends soon after its timeout, `cancel` or `RunOptions.terminate`, and the model goes on working."""

import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weebill
from tests.support import build, graph, node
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
        start, work_before = time.monotonic(), time.thread_time()
        with pytest.raises(CancelledError, match=f"timeout of {timeout} s"):
            model.run(LARGE, timeout=timeout)
        assert time.monotonic() - start >= timeout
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
