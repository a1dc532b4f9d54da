"""What each operating system does in its own way. These tests run under Wine too."""

import mmap
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.support import build, node, normal
from tests.support.processes import python
from tools.models.catalog import DETECTOR
from weebill.cli import main
from weebill.system import platform

pytestmark = pytest.mark.native


def test_discarded_pages_stay_usable():
    mapping = platform.anonymous_mapping(64 * mmap.PAGESIZE)
    values = np.frombuffer(mapping, np.uint8)
    values[:] = 7
    platform.discard(mapping, 16 * mmap.PAGESIZE)
    assert (values[: 16 * mmap.PAGESIZE] == 7).all()
    values[:] = 9
    assert (values == 9).all()


def test_memory_and_cores():
    before = platform.resident_bytes()[0]
    held = np.ones(64 << 20, np.uint8)
    now, peak = platform.resident_bytes()
    assert before + held.nbytes // 2 < now <= peak or sys.platform == "darwin"
    assert held.nbytes < platform.free_bytes() < 1 << 50
    assert 0 < (platform.fast_cores() if sys.platform != "linux" else weebill.info()["threads"]) <= os.cpu_count()


@pytest.mark.parametrize("caller", ["first", "other"])
def test_workers_share_a_run(caller):
    """The calling thread is left with well under all of the CPU time, however busy the machine is."""
    python(
        """
        def run():
            model, feed = weebill.load(DETECTOR, threads=3), image(960, 960)
            want = weebill.load(DETECTOR, threads=1).run(feed)
            own, whole = time.thread_time(), time.process_time()
            assert all(same(model.run(feed), want) for _ in range(20))
            assert time.thread_time() - own < 0.95 * (time.process_time() - whole)
        run() if sys.argv[1] == "first" else threading.Thread(target=run).start()
        """,
        caller,
    )


def test_variables_are_read_as_python_sets_them(monkeypatch):
    monkeypatch.setenv("WEEBILL_THREADS", "5")
    monkeypatch.setenv("WEEBILL_ISA", "generic")
    assert (weebill.info()["threads"], weebill.info()["isa"]) == (5, "generic")


def test_ctrl_c_ends_a_run():
    python("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        from tests.support import build, node
        x = np.eye(2000, dtype=np.float32)
        nodes = [node("MatMul", [f"x{i}", "x0"], f"x{i + 1}") for i in range(2000)]
        model = weebill.load(build(nodes, {"x0": x}, "x2000"), threads=2)
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            model.run({"x0": x}, timeout=60)
            sys.exit("it ran to its end")
        except KeyboardInterrupt:
            assert model.run({"x0": np.eye(2)})["x2000"].tolist() == [[1, 0], [0, 1]]
    """)


def test_a_spawned_process_takes_a_model():
    python("""
        import multiprocessing
        model, feed = weebill.load(DETECTOR, threads=2), image(64, 96)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert same(pool.apply(model.run, [feed]), model.run(feed))
    """)


def test_paths_in_any_script(tmp_path, rng):
    """On Windows, they also start with a drive letter and a colon."""
    folder = tmp_path / "модели 模型 مثال"
    folder.mkdir()
    model, x, y = shutil.copy(DETECTOR, folder / "é.onnx"), folder / "χ.npy", folder / "ψ.npy"
    np.save(x, normal(rng, 1, 3, 32, 64))
    for source in str(x), f"x={x}":
        assert (
            main(["run", str(model), "--input", source, "--output", str(y), "--cache-dir", str(folder / "缓存")]) == 0
        )
        np.testing.assert_array_equal(np.load(y), weebill.load(DETECTOR).run({"x": np.load(x)})["text"])
    assert list(folder.glob("缓存/*.entry"))


def test_a_cache_entry_is_replaced_while_it_is_mapped(tmp_path, rng):
    """A load writes the entry, and a later model's first run adds the packed weights to it."""
    x, w, path, folder = normal(rng, 3, 200), normal(rng, 200, 300), tmp_path / "m.onnx", tmp_path / "cache"
    path.write_bytes(build([node("MatMul", "x w", "y")], {"x": x}, "y", {"w": w}))
    weebill.load(path, cache_dir=folder)
    (entry,) = folder.glob("*.entry")
    before, mapping = entry.read_bytes(), weebill.load(path, cache_dir=folder)
    want = weebill.load(path, cache_dir=folder).run({"x": x})["y"]
    assert entry.read_bytes() != before
    for model in mapping, weebill.load(path, cache_dir=folder), pickle.loads(pickle.dumps(mapping)):
        np.testing.assert_array_equal(model.run({"x": x})["y"], want)


def test_exec_passes_on_the_status(tmp_path):
    script = Path(tmp_path, "an app.py")
    script.write_text("import sys, onnxruntime; print(onnxruntime.__name__, sys.argv[1:]); sys.exit(3)")
    command = [sys.executable, "-m", "weebill", "exec", script, "a b", '"']
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "weebill.ort ['a b', '\"']\n")
