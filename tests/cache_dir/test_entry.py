"""A model from a cache folder is the model from its file, and is never stale."""

import os
import pickle
import shutil
import sys
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, graph, need, node, normal, one_node
from tests.support.processes import python
from tools.fuzz.random_graphs import random_model, resized
from tools.models.catalog import DETECTOR
from weebill import InputError, ModelError
from weebill.cache_dir import entry, folder
from weebill.onnx.writer import model_bytes

IMAGE = {"x": normal(np.random.default_rng(0), 1, 3, 64, 96)}
ROW = {"x0": np.ones((1, 64), np.float32)}


def filled(value):
    return one_node("MatMul", ROW["x0"], np.full((64, 64), value, np.float32), constant=[1])[0]


def outcome(model, feed):
    try:
        return model.run(feed)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("first", range(0, 60, 10))
@pytest.mark.slow
def test_random_graphs_give_the_same_bits(first, cached):
    for seed in range(first, first + 10):
        file, feed, _ = random_model(seed)
        source = model_bytes(file)
        plain = weebill.load(source)
        for turn, given in enumerate([feed, feed, resized(feed, seed), feed]):
            model = cached(source)
            assert cached.hit == (turn > 0), seed
            np.testing.assert_equal(outcome(model, given), outcome(plain, given), f"seed {seed}")
            assert model._engine.entry.problem is None, seed
            fresh = weebill.load(source)
            outcome(fresh, given)
            assert model._engine.weights.nbytes == fresh._engine.weights.nbytes, seed


def test_what_a_run_has_packed_is_not_packed_or_saved_again(cached, isa, monkeypatch):
    want = cached(DETECTOR).run(IMAGE)
    (path,) = cached.entries()
    before, model = path.stat(), cached(DETECTOR)
    monkeypatch.delattr("weebill.steps.weights.pack")
    np.testing.assert_equal(model.clone().run(IMAGE), want)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_names_types_and_metadata_are_kept(cached):
    first = cached(DETECTOR)
    first.metadata["edited"] = "by the caller"
    first.run(IMAGE)
    plain, model = weebill.load(DETECTOR), cached(DETECTOR)
    assert cached.hit
    assert (model.inputs, model.outputs, model.metadata) == (plain.inputs, plain.outputs, plain.metadata)


def test_loops_strings_and_overridden_initializers(cached):
    x, one, words = np.arange(3, dtype=np.float32), np.ones((), np.float32), np.array(["é", "", "b"], object)
    inputs = {"i": np.array(0), "go": np.array(True), "v": x}
    body = graph([node("Add", "v step", "w"), node("Identity", "go", "on")], inputs, "on w")
    nodes = [node("Mul", "one one", "step"), node("Loop", ["n", "", "x"], "y", body=body)]
    nodes.append(node("Gather", "words index", "word"))
    feed = {"x": x, "index": np.array([2, 0])}
    source = build(nodes, feed | {"one": one}, "y word", {"one": one, "n": np.array(4), "words": words})
    cached(source).run(feed)
    model = cached(source)
    assert cached.hit
    np.testing.assert_equal(model.run(feed), {"y": x + 4, "word": words[[2, 0]]})
    np.testing.assert_equal(model.run(feed | {"one": 2 * one})["y"], x + 16)


def test_a_tabular_model_with_long_lists(cached, rng):
    x, weights = normal(rng, 2, 20_000), normal(rng, 20_000)
    source, feed = one_node("ai.onnx.ml.LinearRegressor", x, coefficients=weights.tolist())
    cached(source)
    assert_close(cached(source).run(feed)["y0"], x @ weights[:, None], 1e-4)
    assert cached.hit


@pytest.mark.posix
def test_a_model_outlives_its_entry_and_so_does_its_pickle(cached):
    want = cached(DETECTOR).run(IMAGE)
    model = cached(DETECTOR)
    shutil.rmtree(cached.folder)
    np.testing.assert_equal(model.run(IMAGE), want)
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).run(IMAGE), want)
    assert not cached.folder.exists()


@pytest.mark.parametrize("age", [0, 100])
def test_a_changed_model_misses_even_with_the_same_size_and_date(age, cached, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(filled(0))
    date = path.stat().st_mtime_ns - age * 10**9
    for value in range(1, 20):
        path.write_bytes(filled(value))
        os.utime(path, ns=(date, date))
        for hit in (False, True):
            assert cached(path).run(ROW)["y0"].max() == 64 * value and cached.hit == hit


@pytest.mark.posix
def test_no_stamp_is_trusted_for_a_model_in_a_firmware_image(cached, tmp_path, monkeypatch):
    """There, files of one size can differ in nothing but their contents."""
    monkeypatch.setattr(folder, "signature", lambda status: str(status.st_size))
    monkeypatch.setattr(entry, "signature", folder.signature)
    monkeypatch.setattr(os, "fstatvfs", lambda _: SimpleNamespace(f_flag=os.ST_RDONLY))
    path, fstat = tmp_path / "model.onnx", os.fstat

    def dated(descriptor):
        status = fstat(descriptor)
        return os.stat_result(status, {"st_mtime_ns": 0, "st_ctime_ns": 0}) if status[1] == path.stat()[1] else status

    monkeypatch.setattr(os, "fstat", dated)
    for value, hit in (1, False), (1, True), (2, False):
        path.write_bytes(filled(value))
        assert cached(path).run(ROW)["y0"].max() == 64 * value and cached.hit == hit


def test_a_copy_and_the_bytes_hit(cached, tmp_path):
    cached(DETECTOR)
    for source in (shutil.copy(DETECTOR, tmp_path), DETECTOR.read_bytes()):
        cached(source)
        assert cached.hit


@pytest.mark.posix
def test_external_data_is_part_of_the_model(cached, tmp_path):
    onnx = need("onnx")
    for value in (1, 2):
        (tmp_path / str(value)).mkdir()
        options = {"save_as_external_data": True, "location": "data"}
        onnx.save(onnx.load_from_string(filled(value)), tmp_path / f"{value}/m.onnx", **options)
    path = tmp_path / "1/m.onnx"
    assert path.read_bytes() == (tmp_path / "2/m.onnx").read_bytes()
    for number, hit in (1, False), (2, False), (1, True), (2, True):
        assert cached(tmp_path / f"{number}/m.onnx").run(ROW)["y0"].max() == 64 * number and cached.hit == hit
    assert len(cached.entries()) == 2
    with pytest.raises(ModelError, match="loaded from its path"):
        cached(path.read_bytes())
    shutil.copyfile(tmp_path / "2/data", tmp_path / "1/data")
    assert cached(path).run(ROW)["y0"].max() == 128
    (tmp_path / "1/data").unlink()
    with pytest.raises(ModelError, match='external data "data"'):
        cached(path)
    (tmp_path / "1/data").symlink_to(tmp_path / "2/data")
    with pytest.raises(ModelError, match="inside the model's folder"):
        cached(path)


@pytest.mark.posix
@pytest.mark.parametrize("parent", [None, "/dev/shm"])
@pytest.mark.parametrize("is_external", [False, True])
def test_weights_that_are_edited_through_a_mapping(cached, parent, is_external):
    onnx = need("onnx")
    if parent and not os.access(parent, os.W_OK):
        pytest.skip("there is no file system in memory")
    with tempfile.TemporaryDirectory(dir=parent) as place:
        path = f"{place}/m.onnx"
        onnx.save(onnx.load_from_string(filled(1)), path, save_as_external_data=is_external, location="data")
        mapped = np.memmap(f"{place}/data" if is_external else path, mode="r+")
        weights = np.ndarray(64 * 64, np.float32, mapped, mapped.tobytes().index(np.ones(64, np.float32).tobytes()))
        for value in (2, 3, 4):
            weights[:] = value
            time.sleep(0.03)  # A file that has only just changed gets no stamp.
            for hit in (False, True):
                assert cached(path).run(ROW)["y0"].max() == 64 * value and cached.hit == hit


def test_a_model_that_changes_while_it_loads_is_not_saved(cached, tmp_path, monkeypatch):
    path, read = tmp_path / "model.onnx", entry.FolderEntry.read

    def replaced_meanwhile(self):
        (tmp_path / "new").write_bytes(filled(2))
        (tmp_path / "new").replace(path)
        return read(self)

    path.write_bytes(filled(1))
    with monkeypatch.context() as patch:
        patch.setattr(entry.FolderEntry, "read", replaced_meanwhile)
        assert cached(path).run(ROW)["y0"].max() == 128
    assert cached(filled(1)).run(ROW)["y0"].max() == 64 and not cached.hit


@pytest.mark.parametrize("settings", [{"outputs": ["y0"]}, {"memory_limit": 1 << 30}, {"precision": "float16"}])
def test_another_option_misses(settings, cached):
    cached(filled(1))
    for hit in (False, True):
        cached(filled(1), **settings)
        assert cached.hit == hit


@pytest.mark.parametrize("name", ["__version__", "DIGEST", "ISAS", "CUSTOM"])
def test_another_build_cpu_or_set_of_operators_misses(name, cached, monkeypatch):
    cached(filled(1))
    monkeypatch.setattr(entry, name, "other")
    cached(filled(1))
    assert not cached.hit and len(cached.entries()) == 2


def test_each_instruction_set_has_an_entry_of_its_own(cached, monkeypatch):
    want = weebill.load(DETECTOR).run(IMAGE)["text"]
    for name in 2 * weebill.info()["isas"]:
        monkeypatch.setenv("WEEBILL_ISA", name)
        assert_close(cached(DETECTOR).run(IMAGE)["text"], want, 1e-4)
    assert len(cached.entries()) == len(weebill.info()["isas"])


@pytest.mark.posix
def test_errors_are_those_of_a_plain_load(cached, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, settings in [
        *[(source, {}) for source in (tmp_path / "absent", tmp_path, tmp_path / "pipe", b"", b"<html>", 3, "a\0")],
        *[(filled(1), settings) for settings in ({"outputs": ["z"]}, {"outputs": "y0"}, {"memory_limit": 100})],
    ]:
        with pytest.raises(weebill.WeebillError) as plain:
            weebill.load(source, **settings)
        with pytest.raises(plain.type) as got:
            cached(source, **settings)
        assert str(got.value) == str(plain.value)
    with pytest.raises(InputError, match="cache_dir must be the path of a folder"):
        weebill.load(filled(1), cache_dir=True)


@pytest.mark.native
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_only_a_cache_folder_makes_a_load_write_or_map(tmp_path):
    code = """
        import weebill.ort
        weebill.ort.InferenceSession(DETECTOR).run(None, image(32, 32))
        model = weebill.load(DETECTOR)
        model.run(image(32, 32))
        print(".entry" in open("/proc/self/maps").read(), "weebill.cache_dir" in sys.modules)
    """
    home = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert python(code, **home, WEEBILL_CACHE_DIR=None) == "False False\n" and not list(tmp_path.iterdir())
    assert python(code, WEEBILL_CACHE_DIR=str(tmp_path)) == "True True\n"
    code = "weebill.load(DETECTOR).run(image(32, 32)); print({'weebill.passes', 'weebill.onnx'} & {*sys.modules})"
    assert python(code, WEEBILL_CACHE_DIR=str(tmp_path)) == "set()\n"
