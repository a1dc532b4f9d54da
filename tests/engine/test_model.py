"""`Model`: feeds, `out`, the warm run, the cache, clones and pickling."""

import copy
import pickle
import sys
import threading
import tracemalloc
from types import MappingProxyType

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, one_node, typed
from tests.support.fetching import model_path
from tools.models.catalog import DETECTOR
from weebill import InputError
from weebill._kernels.meter import Meter


def image(rng, height, width):
    return {"x": normal(rng, 1, 3, height, width)}


def fresh(feed, source=DETECTOR):
    return weebill.load(source).run(feed)


def assert_same(got, want):
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], strict=True)


def doubler(dtype=np.float32, shape=("n", 3)):
    return weebill.load(build([node("Add", "x x", "y")], {"x": (dtype, shape)}, "y"))


def two_outputs():
    nodes = [node("Neg", "x", "b"), node("Transpose", "x", "a")]
    return weebill.load(build(nodes, {"x": (np.float32, (3, 3))}, "b a"))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "strided": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "lists": lambda x: x.tolist(),
    "lists of integers": lambda x: x.astype(int).tolist(),
    "memoryview": memoryview,
    "subclass": np.ma.array,
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_feeds(form):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    assert_same(doubler().run(MappingProxyType({"x": FORMS[form](x)})), {"y": 2 * x})


def test_integers_scalars_and_empty_feeds():
    assert_same(doubler(np.int32).run({"x": np.array([[1, 2, 3]], np.uint64)}), {"y": np.int32([[2, 4, 6]])})
    assert_same(doubler(np.int64, ()).run({"x": 4}), {"y": np.array(8, np.int64)})
    assert_same(doubler(shape=()).run({"x": np.float64(1.5)}), {"y": np.array(3, np.float32)})
    assert doubler().run({"x": np.empty((0, 3))})["y"].shape == (0, 3)


@pytest.mark.parametrize(
    ("dtype", "feed", "message"),
    [
        (np.float32, {"z": [[1, 2, 3]]}, 'no input "z"; its inputs are "x"'),
        (np.float32, {}, 'lacks input "x"'),
        (np.float32, np.ones((1, 3)), r'input names \("x"\).*ndarray'),
        (np.float32, {"x": np.ones(3)}, r"2 dimensions \(n x 3\), but has 1 \(3\)"),
        (np.float32, {"x": np.ones((2, 4))}, "shape n x 3, but has 2x4"),
        (np.float32, {"x": np.ones((1, 3), np.uint8)}, "float32, but is uint8"),
        (np.float32, {"x": np.ones((1, 3), np.complex64)}, "float32, but is complex64"),
        (np.float32, {"x": None}, "float32, but is of type NoneType"),
        (np.float32, {"x": "page.png"}, "float32, but is of type str"),
        (np.float32, {"x": [[1, 2, 3], [4]]}, "not a regular array"),
        (np.int64, {"x": np.ones((1, 3))}, "int64, but is float64"),
        (np.int64, {"x": [[1, 2.5, 3]]}, "do not fit"),
        (np.int64, {"x": [[1, float("nan"), 3]]}, "do not fit"),
        (np.int32, {"x": np.array([[1, 2, 1 << 31]])}, "int32, but holds int64 values that do not fit"),
        (np.uint8, {"x": [[1, -2, 3]]}, "do not fit"),
    ],
)
def test_a_wrong_feed_says_what_was_expected_and_what_came(dtype, feed, message):
    model = doubler(dtype)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            model.run(feed)
        assert model.run({"x": [[1, 2, 3]]})["y"].tolist() == [[2, 4, 6]]


@pytest.mark.parametrize("setting", ["memory_limit", "cache_bytes"])
@pytest.mark.parametrize("value", [-1, 0.5, "1 GB", True])
def test_a_wrong_setting_is_named(setting, value):
    with pytest.raises(InputError, match=setting):
        weebill.load(DETECTOR, **{setting: value})


def test_outputs_are_in_order_and_share_memory_with_nothing():
    nodes = [node("Identity", "x", "same"), node("Neg", "x", "z"), node("Identity", "z", "a")]
    model = weebill.load(build(nodes, {"x": (np.float32, (2,))}, "z same c a", {"c": np.float32([5, 6])}))
    x = np.float32([1, 2])
    first = model.run({"x": x})
    assert list(first) == ["z", "same", "c", "a"]
    for index, array in enumerate(first.values()):
        array[...] = index
    assert [y.tolist() for y in model.run({"x": x}).values()] == [[-1, -2], [1, 2], [5, 6], [-1, -2]]
    assert [y.tolist() for y in first.values()] == [[0, 0], [1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("target", ["dense", "strided", "unaligned", "the input"])
@pytest.mark.parametrize("name", ["a", "b"])
def test_out(rng, target, name):
    x = normal(rng, 3, 3)
    want = {"b": -x, "a": x.T.copy()}
    unaligned = np.frombuffer(bytearray(37), np.float32, offset=1).reshape(3, 3)
    array = {"dense": x.copy(), "strided": np.empty((3, 6), np.float32)[::-1, ::2], "unaligned": unaligned}.get(
        target, x
    )
    results = two_outputs().run({"x": x}, out={name: array})
    assert results[name] is array
    assert_same(results, want)


def test_a_wrong_out(rng):
    model, x, y = two_outputs(), normal(rng, 3, 3), np.zeros((3, 3), np.float32)
    for out, message in [
        ([y], "must map output names"),
        ({"c": y}, 'names "c", but the model\'s outputs are "b", "a"'),
        ({"a": y.tolist()}, "writeable array, but is of type list"),
        ({"a": read_only(y)}, "read-only"),
        ({"a": y[:2]}, "float32 of shape 3x3, but is float32 of shape 2x3"),
        ({"b": y, "a": y.astype(np.float64)}, "but is float64"),
        ({"a": y.astype(y.dtype.newbyteorder())}, "but is [<>]f4"),
        ({"a": y, "b": y.T}, "overlaps"),
    ]:
        with pytest.raises(InputError, match=message):
            model.run({"x": x}, out=out)
    assert not y.any()


def test_out_in_a_run_of_several_stages():
    model, feed = one_node("NonZero", np.float32([0, 1, 1]))
    out = {"y0": np.zeros((1, 2), np.int64)}
    assert weebill.load(model).run(feed, out=out)["y0"] is out["y0"]
    assert out["y0"].tolist() == [[1, 2]]


def python_calls(function):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.native
@pytest.mark.parametrize("name", ["detector", "det4", "det6", "cls"])
def test_a_warm_run_plans_nothing_allocates_nothing_and_runs_no_python_per_node(rng, name):
    model, feed = weebill.load(model_path(name), threads=2), image(rng, 64, 192)
    out = model.run(feed)
    want, before = copy.deepcopy(model.run(feed, out=out)), model.stats()
    arena = model._engine.executor.stream.arena_bytes
    tracemalloc.start()
    try:
        for _ in range(20):
            model.run(feed, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000
    assert model.stats() == before._replace(plan_hits=before.plan_hits + 20, arena_bytes=arena)
    assert_same(out, want)
    with (meter := Meter()):
        results = model.run(feed, out=out)
        assert meter.used == 0 and all(results[name] is out[name] for name in out)

    source, small = one_node("Neg", np.ones((1, 3), np.float32))
    single = weebill.load(typed(source))
    target = single.run(small, out=single.run(small))
    assert python_calls(lambda: model.run(feed, out=out)) == python_calls(lambda: single.run(small, out=target))


@pytest.mark.native
def test_a_run_releases_the_gil(rng):
    """With so long a switch interval, the other thread gets to count only where this one lets go."""
    model, feed = weebill.load(DETECTOR, threads=1), image(rng, 640, 640)
    out, interval, go, counted = model.run(feed), sys.getswitchinterval(), threading.Event(), []
    other = threading.Thread(target=lambda: counted.append(go.wait()))
    other.start()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(500):
            if not counted:
                model.run(feed, out=out)
        assert counted
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_each_size_is_as_from_a_fresh_model(rng):
    model = weebill.load(DETECTOR)
    for size in [(32, 32), (64, 160), (160, 64), (32, 32)]:
        feed = image(rng, *size)
        assert_same(model.run(feed), fresh(feed))


@pytest.mark.parametrize("declared", [(4,), (None,)], ids=["in the first key", "in a later stage"])
@pytest.mark.parametrize(
    ("op", "inputs", "values"),
    [
        ("Pad", ["x", "n"], [[0, 1, 0, 2], [0, 2, 0, 1], [0, -9, 0, 0], [1, 0, 0, 0]]),
        ("Resize", ["x", "", "", "n"], [[4, 6], [6, 4], [-1, 4], [2, 12]]),
    ],
)
def test_values_that_decide_shapes_and_a_failed_run(rng, declared, op, inputs, values):
    x, n = normal(rng, 2, 3), np.zeros(len(values[0]), np.int64)
    source = build([node(op, inputs, "y")], {"x": x, "n": (np.int64, (declared[0] and n.shape) or declared)}, "y")
    model = weebill.load(source)
    for n[:] in 2 * values:
        if n.min() < 0:
            with pytest.raises(InputError, match=op):
                model.run({"x": x, "n": n})
        else:
            assert_same(model.run({"x": x, "n": n}), fresh({"x": x, "n": n}, source))


def test_weights_that_are_inputs_count_anew(rng):
    source, feed = one_node("ConvTranspose", normal(rng, 1, 4, 5, 5), normal(rng, 4, 3, 2, 2), strides=[2, 2])
    model = weebill.load(source)
    first = model.run(feed)["y0"]
    feed["x1"] *= -2
    assert_close(model.run(feed)["y0"], -2 * first)


def test_equal_names_do_not_promise_equal_sizes(rng):
    x = normal(rng, 2, 3, 4, 5)
    assert_same(doubler(shape=(-1, 3, "?", "?")).run({"x": x}), {"y": 2 * x})


@pytest.mark.parametrize("plans", [0, 0.1, 2])
def test_a_tiny_cache(rng, plans):
    feeds = [image(rng, *(32 * rng.integers(1, 4, 2))) for _ in range(12)]
    roomy = weebill.load(DETECTOR)
    wanted = [roomy.run(feeds[0])]
    cache_bytes = int(plans * roomy.stats().cache_bytes)
    model = weebill.load(DETECTOR, cache_bytes=cache_bytes)
    wanted += [roomy.run(feed) for feed in feeds[1:]]
    for index in rng.integers(len(feeds), size=60):
        assert_same(model.run(feeds[index]), wanted[index])
        assert model.stats().cache_bytes <= cache_bytes
    assert model.stats().plan_misses > roomy.stats().plan_misses
    assert (model.stats().plan_hits > 0) == (plans > 1)


def test_the_least_recently_used_plan_leaves():
    def run(model, *sizes):
        before = model.stats().plan_misses
        for size in sizes:
            model.run({"x": np.ones(size, np.float32)})
        return model.stats().plan_misses - before

    source = build([node("Neg", "x", "y")], {"x": np.ones(1, np.float32)}, "y")
    run(probe := weebill.load(source), 1, 2)
    model = weebill.load(source, cache_bytes=probe.stats().cache_bytes + 200)
    assert run(model, 1, 2, 1, 3) == 3
    assert run(model, 1, 3) == 0
    assert run(model, 2) == 1


def test_stats_and_trim(rng):
    model, feed = weebill.load(DETECTOR), image(rng, 96, 64)
    assert not any(model.stats())
    want, first = model.run(feed), model.stats()
    assert first[:2] == (0, 1) and min(first.descriptor_misses, first.cache_bytes, first.arena_bytes) > 0
    model.trim()
    assert model.stats() == first._replace(cache_bytes=0, arena_bytes=0)
    assert_same(model.run(feed), want)
    assert model.stats()[:2] == (0, 2)


def test_plans_share_descriptors(rng):
    x = normal(rng, 5)
    model = weebill.load(build([node("Neg", "a", "y"), node("Exp", "b", "z")], {"a": x, "b": x}, "y z"))
    model.run({"a": x, "b": x})
    model.run({"a": x, "b": x[:3]})
    assert model.stats()[:4] == (0, 2, 1, 3)


def test_a_failed_plan_is_not_kept(rng):
    model = weebill.load(build([node("Add", "a b", "y")], dict.fromkeys("ab", normal(rng, 1)), "y"))
    with pytest.raises(InputError, match="Add"):
        model.run({"a": normal(rng, 2), "b": normal(rng, 3)})
    assert model.stats().cache_bytes == 0


def test_a_clone_shares_weights_and_nothing_else(rng):
    source, feed = one_node("MatMul", normal(rng, 2, 512), normal(rng, 512, 512), constant=[1])
    model = weebill.load(source)
    want = model.run(feed)
    with (meter := Meter()):
        twin = model.clone()
        assert not any(twin.stats())
        assert_same(twin.run(feed), want)
        assert meter.used < 100_000
    assert model.stats()[:2] == (0, 1)
    del model
    assert_same(twin.run(feed), want)


@pytest.mark.parametrize("warm", [False, True])
def test_pickling_keeps_results_and_settings(rng, warm):
    model, feed = weebill.load(DETECTOR, threads=1, memory_limit=20 << 20, cache_bytes=0), image(rng, 64, 96)
    if warm:
        model.run(feed)
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert (twin.inputs, twin.outputs, twin.metadata) == (model.inputs, model.outputs, model.metadata)
        assert_same(twin.run(feed), fresh(feed))
        assert twin.stats().cache_bytes == 0
        with pytest.raises(weebill.MemoryLimitError):
            twin.run({"x": np.zeros((64, 3, 320, 320), np.float32)})


def test_a_pickle_arrives_on_another_instruction_set(rng, monkeypatch):
    model, feed = weebill.load(DETECTOR), image(rng, 64, 96)
    model.run(feed)
    data = pickle.dumps(model)
    monkeypatch.setenv("WEEBILL_ISA", "generic")
    twin = pickle.loads(data)
    assert_same(twin.run(feed), fresh(feed))
    assert "numpy" not in kernels_of(twin, feed)
