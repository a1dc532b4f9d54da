"""`memory_limit`, a system that is short of memory, and memory over time."""

import gc
import json
import mmap
import re
import sys
import tracemalloc

import numpy as np
import pytest

import weebill
from tests.support import build, node, normal, one_node
from tests.support.fetching import model_path
from tests.support.processes import python
from tools.models.catalog import DETECTOR
from tools.speed import soak
from weebill import MemoryLimitError
from weebill.cli import main
from weebill.system import memory

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def image(height, width):
    return {"x": np.zeros((1, 3, height, width), np.float32)}


def refusal(function):
    """The bytes that a refused call says it needs, and the most that it had allocated."""
    tracemalloc.start()
    try:
        with pytest.raises(MemoryLimitError, match=r"needs \d+ bytes") as caught:
            function()
        return int(re.search(r"needs (\d+)", str(caught.value))[1]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_refusal_comes_first_and_gives_a_limit_that_will_do():
    model, small, large = weebill.load(DETECTOR, memory_limit=2 << 20), image(64, 64), image(960, 960)
    want = model.run(small)["text"]
    needed, allocated = refusal(lambda: model.run(large))
    assert allocated < 1 << 20 and model.stats().arena_bytes < 1 << 20
    np.testing.assert_array_equal(model.run(small)["text"], want)
    exact, _ = refusal(lambda: weebill.load(DETECTOR, memory_limit=2 << 20).run(large))
    assert 0 <= needed - exact < 1 << 20  # the small image may have needed packings of its own
    weebill.load(DETECTOR, memory_limit=exact).run(large)
    with pytest.raises(MemoryLimitError):
        weebill.load(DETECTOR, memory_limit=exact - 1).run(large)


def test_weights_count_at_load(rng, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(one_node("MatMul", normal(rng, 1, 1000), normal(rng, 1000, 1000), constant=[1])[0])
    needed, allocated = refusal(lambda: weebill.load(path, memory_limit=3_000_000))
    assert needed >= 4_000_000 > 10 * allocated


def test_outputs_count_unless_the_caller_brings_them():
    source, feed = one_node("Neg", np.ones(1 << 20, np.float32))
    model = weebill.load(source, memory_limit=1 << 20)
    needed, allocated = refusal(lambda: model.run(feed))
    assert needed >= 4 << 20 > 10 * allocated
    assert model.run(feed, out={"y0": np.empty(1 << 20, np.float32)})["y0"].max() == -1


@pytest.mark.parametrize("op", ["NonZero", "Unique"])
def test_what_numpy_allocates_counts(op):
    x = np.arange(1, 1 << 20, dtype=np.float32)
    source, feed = one_node(op, x)
    model = weebill.load(source, memory_limit=1 << 20)
    with pytest.raises(MemoryLimitError, match=rf"{op}.*Unable to allocate.*needs \d+ bytes or more"):
        model.run(feed)
    assert model.run({"x0": x[: 1 << 10]})["y0"].size == 1 << 10


def test_the_cache_and_the_arena_give_way(rng):
    needed, _ = refusal(lambda: weebill.load(DETECTOR, memory_limit=2 << 20).run(image(640, 640)))
    model, free = weebill.load(DETECTOR, memory_limit=(limit := needed + 400_000)), weebill.load(DETECTOR)
    for size in [*(32 * rng.integers(1, 8, (60, 2))), (640, 640), (32, 32), (640, 640)]:
        outputs, stats = model.run(image(*size))["text"].nbytes, model.stats()
        assert model._engine.weights.nbytes + outputs + stats.arena_bytes + stats.cache_bytes <= limit
        free.run(image(*size))
    assert model.stats().cache_bytes < free.stats().cache_bytes


@pytest.mark.parametrize(("name", "shape"), [("detector", "1x3x480x640"), ("det4", "1x3x320x320")])
def test_inspect_predicts_the_need(name, shape, capsys):
    path = model_path(name)
    main(["inspect", str(path), "--shape", f"x={shape}", "--json"])
    total = json.loads(capsys.readouterr().out)["memory_bytes"]["total"]
    feed = image(*map(int, shape.split("x")[2:]))
    limited, free = weebill.load(path, memory_limit=total), weebill.load(path)
    limited.run(feed)
    outputs = sum(y.nbytes for y in free.run(feed).values())
    assert limited.stats().arena_bytes == free.stats().arena_bytes  # it has not fallen back on slower methods
    assert 0.95 * total < free._engine.weights.nbytes + free.stats().arena_bytes + outputs <= total


def test_the_arena_shrinks_after_one_huge_input():
    model = weebill.load(DETECTOR)
    model.run(image(1280, 1280))
    huge = model.stats().arena_bytes
    for _ in range(32):
        model.run(image(32, 32))
    assert 0 < model.stats().arena_bytes < huge / 20


@linux
@pytest.mark.native
def test_models_share_an_arena_and_give_it_back():
    python("""
        from tests.support import build, node
        from tools.speed.soak import resident_bytes
        x = np.ones(1 << 22, np.float32)
        source = build([node("Softmax", "x", "a"), node("ReduceMax", "a", "y")], {"x": x}, "y")
        models = [weebill.load(source, threads=1) for _ in range(3)]
        def arenas():
            return round((resident_bytes() - before) / x.nbytes)
        before = resident_bytes()
        for model in models:
            model.run({"x": x})
        assert arenas() == 1 and models[0].stats().arena_bytes >= x.nbytes
        models.pop().trim()
        models[0].trim()
        assert arenas() == 1
        del models[1]
        assert arenas() == 0
    """)


def test_a_large_arena_is_kept_only_for_shapes_that_recur():
    nodes = [node("MatMul", "x w", "a"), node("ReduceMax", "a", "y")]
    x = np.ones((11_000, 256), np.float32)
    model = weebill.load(build(nodes, {"x": x}, "y", {"w": np.ones((256, 1024), np.float32)}))
    kept = []
    for rows in 10_000, 11_000, 10_000, 10_500:
        model.run({"x": x[:rows]})
        kept.append(model.stats().arena_bytes)
    assert kept[0] == kept[1] == 32 << 20 and 4096 * 10_000 <= kept[2] == kept[3] < 4096 * 10_500


@linux
@pytest.mark.native
def test_a_failed_allocation_is_a_refusal():
    python("""
        import resource
        from tests.support import build, node, one_node
        from tools.speed.soak import Path

        large = np.zeros((1, 3, 4096, 4096), np.float32)
        cases = [(DETECTOR, "x")] + [(one_node(op, large)[0], "x0") for op in ("Neg", "NonZero", "Round")]
        cases = [(weebill.load(source, threads=1), name) for source, name in cases]
        small = image(32, 32)["x"]
        wanted = [model.run({name: small}) for model, name in cases]
        source = one_node("Add", small, large[0, 0], constant=[1])[0]
        large[0, 0] = 1
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (30 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
        calls = [lambda model=model, name=name: model.run({name: large}) for model, name in cases]
        for call in [*calls, lambda: weebill.load(source)]:
            try:
                call()
                sys.exit("it was not refused")
            except weebill.MemoryLimitError as error:
                assert any(map(str.isdigit, str(error))), error
        assert all(same(model.run({name: small}), want) for (model, name), want in zip(cases, wanted))
    """)


def test_what_the_system_lacks_is_refused_without_a_limit(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 40 << 20)
    monkeypatch.setattr(memory, "_credit", 0)
    source, feed = one_node("ConstantOfShape", np.array([1 << 20]))
    model = weebill.load(source)
    with pytest.raises(MemoryLimitError, match=r"needs 33554432 bytes.*the system has only"):
        model.run({"x0": [8 << 20]})
    assert model.run(feed)["y0"].size == 1 << 20


@pytest.mark.parametrize(
    ("files", "megabytes"),
    [
        ({}, 300),
        ({"a/memory.max": "max", "a/memory.current": 1}, 300),
        ({"a/b/memory.max": 100 << 20, "a/b/memory.current": 70 << 20, "a/b/memory.stat": "inactive_file 1048576"}, 31),
        ({"a/memory.max": 50 << 20, "a/memory.current": 40 << 20, "a/b/memory.max": 100 << 20}, 10),
        ({"memory/memory.limit_in_bytes": 64 << 20, "memory/memory.usage_in_bytes": 4 << 20}, 60),
        (
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/memory.usage_in_bytes": 100 << 20,
                "memory/memory.stat": f"hierarchical_memory_limit {256 << 20}\ntotal_active_file {1 << 20}",
            },
            157,
        ),
        ({"memory.max": 256 << 20, "memory.current": 249 << 20, "memory.stat": f"slab_reclaimable {200 << 20}"}, 207),
    ],
)
def test_available_memory_follows_cgroups(tmp_path, files, megabytes):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {
        "proc/meminfo": "MemAvailable: 204800 kB\nSwapFree: 102400 kB",
        "proc/self/cgroup": "0::/a/b\n4:memory:/c",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert memory.available_bytes(str(tmp_path)) == megabytes << 20


@pytest.mark.native
def test_cache_bytes_counts_real_memory():
    model = weebill.load(model_path("det4"))
    model.run(image(320, 320))
    model.trim()
    tracemalloc.start()
    try:
        for width in range(32, 352, 32):
            model.run(image(64, width))
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.5 * model.stats().cache_bytes < held < 1.1 * model.stats().cache_bytes


@linux
@pytest.mark.native
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("detector", "--runs 2000 --loads 60 --side 128"),
        pytest.param("det4", "--runs 500 --loads 0 --side 320 --cache-bytes 1000000", marks=pytest.mark.full),
    ],
)
@pytest.mark.slow
def test_memory_is_level(name, options):
    code = "from tools.speed.soak import main; main(sys.argv[1:])"
    assert python(code, model_path(name), *options.split()).endswith("level\n")


@linux
@pytest.mark.native
def test_the_soak_sees_a_leak():
    kept = []

    def leak():
        kept.append(mmap.mmap(-1, 1 << 20))  # An array could reuse memory that earlier tests have freed.
        kept[-1].write(bytes(1 << 20))

    early, late = soak.watch(leak, 100)
    assert late - early > 20e6


@pytest.mark.native
def test_models_that_live_until_python_shuts_down_go_quietly():
    python("""
        os.models = sys.models = [weebill.load(DETECTOR) for _ in range(2)]
        for model, size in zip(os.models, (32, 320)):
            model.run(image(size, size))
    """)
