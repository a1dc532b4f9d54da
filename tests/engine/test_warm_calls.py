"""A call that is like the last takes a short way, and large outputs reuse memory. Neither may show in a result."""

import gc
import sys
import threading

import numpy as np
import pytest

import weebill
from tests.support import build, node, normal, one_node, typed
from weebill import InputError, ort
from weebill._kernels.stream import GUARD_BYTES
from weebill.model import engine_of

X = np.arange(6, dtype=np.float32).reshape(2, 3)
recycles = pytest.mark.skipif(GUARD_BYTES, reason="the sanitizer must see every allocation")


PAIR = typed(build([node("Sub", "a b", "y"), node("Add", "a b", "z")], {"a": X, "b": X}, "y z"))


@pytest.fixture
def warm():
    model = weebill.load(PAIR)
    for _ in range(2):
        model.run({"a": X, "b": X})
    assert engine_of(model).executor.warm_call is not None
    return model


def python_calls(function):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_a_warm_call_is_compiled_behind_its_interface(warm):
    feed, out = {"a": X, "b": X}, {"y": X.copy(), "z": X.copy()}
    assert python_calls(lambda: warm.run(feed)) == python_calls(lambda: warm.run(feed, out=out)) == ["run", "run"]
    assert warm.stats().plan_hits == 3


@pytest.mark.parametrize(
    "b",
    [X * 2, X[::-1], X.T.copy().T, X.astype(">f4"), X.astype(np.float64), X.tolist(), X[:1], np.ma.array(X)],
)
def test_inputs_that_lie_otherwise(warm, b):
    for _ in range(3):
        np.testing.assert_array_equal(warm.run({"a": X, "b": b})["y"], X - np.asarray(b))


@pytest.mark.parametrize("feed", [{"a": X, "c": X}, {"a": X}, {"a": X, "b": X > 0}, {"a": X, "b": X[0]}, [X, X]])
def test_a_wrong_feed_is_still_refused(warm, feed):
    with pytest.raises(InputError):
        warm.run(feed)


def test_wrong_targets_are_still_refused(warm):
    feed, memory = {"a": X, "b": X}, np.zeros(12, np.float32)
    y, z, locked = memory[:6].reshape(2, 3), memory[6:].reshape(2, 3), np.broadcast_to(X, X.shape)
    overlapping = memory[5:11].reshape(2, 3)
    for out in {"y": y, "z": overlapping}, {"y": y, "z": y}, {"y": y, "w": z}, {"y": locked}, {"y": y.T}, {"y": None}:
        assert warm.run(feed, out={"y": y, "z": z})["z"] is z
        for _ in range(2):
            with pytest.raises(InputError):
                warm.run(feed, out=out)


def test_a_target_that_is_an_input_too(warm):
    a, other = X.copy(), X.copy()
    warm.run({"a": other, "b": X}, out={"y": a})
    for _ in range(2):
        a[...] = 3 * X
        results = warm.run({"a": a, "b": X}, out={"y": a})
        np.testing.assert_array_equal([results["y"], results["z"]], [2 * X, 4 * X])


def test_an_input_that_counts_by_value():
    source = typed(build([node("Reshape", "x shape", "y")], {"x": X, "shape": (np.int64, (2,))}, "y"))
    model, shape = weebill.load(source), np.array([3, 2])
    for wanted in [(3, 2)] * 3 + [(1, 6)] * 3:
        shape[:] = wanted
        assert model.run({"x": X, "shape": shape})["y"].shape == wanted


def test_a_binding_reads_its_arrays_anew_and_follows_a_change():
    session = ort.InferenceSession(PAIR)
    binding, a = session.io_binding(), X.copy()
    binding.bind_cpu_input("a", a)
    binding.bind_output("z")
    for b in X, X, X, -X, X[:1], X:
        a += 1
        binding.bind_ortvalue_input("b", ort.OrtValue.ortvalue_from_numpy(b))
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), a + b)


def negation(rng, **settings):
    source, feed = one_node("Neg", normal(rng, 300, 300))
    model = weebill.load(typed(source), **settings)
    return model, feed, engine_of(model).executor.budget


@recycles
@pytest.mark.parametrize("op", ["Neg", "Det"])
def test_freed_arrays_are_reused_and_kept_ones_never(rng, op):
    source, feed = one_node(op, normal(rng, 9000, 2, 2))
    model = weebill.load(typed(source))
    kept = [model.run({"x0": feed["x0"] * factor})["y0"] for factor in range(4)]
    copies = [y.copy() for y in kept]
    for _ in range(4):
        model.run(feed)
        assert engine_of(model).executor.budget.idle_bytes >= kept[0].nbytes
    np.testing.assert_array_equal(kept, copies)


@recycles
def test_idle_memory_is_bounded_and_goes_back(rng):
    model, feed, budget = negation(rng)
    [model.run(feed) for _ in range(10)]
    assert 0 < budget.idle_bytes < 2 * feed["x0"].nbytes
    for _ in range(3):
        model.run({"x0": X})
    assert not budget.idle_bytes
    model.run(feed)
    model.trim()
    assert not budget.idle_bytes
    model, feed, budget = negation(rng, memory_limit=10**7)
    model.run(feed)
    assert not budget.idle_bytes


def test_an_output_is_an_ordinary_array_that_outlives_its_model(rng):
    model, feed, budget = negation(rng)
    results = [model.run(feed)["y0"] for _ in range(4)]
    del model, budget
    gc.collect()
    y = results.pop()
    assert y.flags.owndata
    y.resize((400, 300), refcheck=False)
    np.testing.assert_array_equal(y, np.pad(-feed["x0"], [(0, 100), (0, 0)]))
    thread = threading.Thread(target=results.clear)
    thread.start()
    thread.join()
