"""Whatever happens to a cache folder, a load ends in a working model."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weebill
from tests.support import normal, one_node
from tests.support.processes import PRELUDE, environment, python
from tools.models.catalog import DETECTOR
from weebill.cache_dir import contents

IMAGE = {"x": normal(np.random.default_rng(0), 1, 3, 64, 96)}
CHECK = "assert same(*[weebill.load(DETECTOR, cache_dir=folder).run(image(64, 96)) for folder in (sys.argv[1], '')])"


def flip(path, position):
    with open(path, "r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99, 0.9999, 1])
@pytest.mark.parametrize("damage", [os.truncate, flip])
def test_a_damaged_entry_is_rebuilt(damage, share, cached):
    want = cached(DETECTOR).run(IMAGE)
    (path,) = cached.entries()
    before = path.stat()
    damage(path, int(share * (before.st_size - 1)))
    for hit in (False, True):
        np.testing.assert_equal(cached(DETECTOR).run(IMAGE), want)
        assert cached.hit == hit


def test_another_models_entry_is_not_taken(cached):
    want = cached(DETECTOR).run(IMAGE)
    (own,) = cached.entries()
    cached(one_node("Neg", IMAGE["x"])[0])
    (other,) = set(cached.entries()) - {own}
    other.replace(own)
    np.testing.assert_equal(cached(DETECTOR).run(IMAGE), want)
    assert not cached.hit


@pytest.mark.posix
@pytest.mark.parametrize("spoil", [os.mkdir, lambda at: os.mkfifo(at), lambda at: at.write_bytes(b"\xff" * 300)])
def test_other_things_under_the_same_names_are_passed_over(spoil, cached):
    want = cached(DETECTOR).run(IMAGE)
    for path in list(cached.folder.iterdir()):
        path.unlink()
        spoil(path)
    np.testing.assert_equal(cached(DETECTOR).run(IMAGE), want)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    model = weebill.load(DETECTOR, cache_dir=tmp_path / "file/cache")
    np.testing.assert_equal(model.run(IMAGE), weebill.load(DETECTOR).run(IMAGE))
    assert "cannot write" in model._engine.entry.problem


@pytest.mark.parametrize(
    "named", [os.getcwd, np.ndarray, weebill.load, weebill.graph.value_key, weebill.graph.Graph.copy]
)
def test_an_entry_can_name_no_code(named):
    with pytest.raises(TypeError, match="cannot hold"):
        contents.read_contents(pickle.dumps(named) + bytes(contents.OFFSET_BYTES + contents.DIGEST_BYTES))
    with pytest.raises(TypeError, match="cannot hold"):
        contents.Contents(named)


def test_the_least_recently_used_entries_go_and_other_files_stay(cached, monkeypatch):
    models = [one_node("Add", IMAGE["x"], IMAGE["x"] + n, constant=[1])[0] for n in range(4)]
    cached.folder.mkdir()
    (cached.folder / "notes.entry").write_bytes(bytes(10**6))
    monkeypatch.setenv("WEEBILL_CACHE_DIR_BYTES", str(int(3.5 * IMAGE["x"].nbytes)))
    for number in (0, 1, 2, 0, 3):
        for path in cached.folder.glob("*.stamp"):
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
        cached(models[number])
    assert len(cached.entries()) == 4 and (cached.folder / "notes.entry").exists()
    assert [cached(models[number]) and cached.hit for number in (0, 2, 3, 1)] == [True, True, True, False]
    monkeypatch.setenv("WEEBILL_CACHE_DIR_BYTES", "1000")
    assert "WEEBILL_CACHE_DIR_BYTES is 1,000" in cached(DETECTOR)._engine.entry.problem
    monkeypatch.setenv("WEEBILL_CACHE_DIR_BYTES", "lots")
    with pytest.raises(weebill.InputError, match="WEEBILL_CACHE_DIR_BYTES must be a number"):
        cached(DETECTOR)


@pytest.mark.native
def test_racing_processes(cached):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: python(CHECK, cached.folder), range(4)))
    cached(DETECTOR)
    assert cached.hit and len(cached.entries()) == 1 and not list(cached.folder.glob(".*"))


@pytest.mark.native
@pytest.mark.posix
def test_a_kill_while_writing_leaves_nothing_for_long(cached):
    code = PRELUDE + "os.fsync = lambda _: os.kill(os.getpid(), 9); weebill.load(open(DETECTOR, 'rb').read())"
    done = subprocess.run([sys.executable, "-c", code], env=environment(WEEBILL_CACHE_DIR=str(cached.folder)))
    assert done.returncode == -signal.SIGKILL and not cached.entries() and list(cached.folder.glob(".*.part"))
    python(CHECK, cached.folder)
    assert len(cached.entries()) == 1 and not list(cached.folder.glob(".*"))


@pytest.mark.posix
@pytest.mark.native
def test_a_full_disk(cached):
    python(f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)); {CHECK}", cached.folder)
    assert not cached.entries() and not list(cached.folder.glob(".*"))


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_read_only_folder(is_filled, cached, monkeypatch):
    """Permissions do not hold for root, so each way to write is made to fail."""
    want = (cached if is_filled else weebill.load)(DETECTOR).run(IMAGE)
    for stamp in cached.folder.glob("*.stamp"):
        stamp.unlink()

    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    for name in ("mkdir", "replace", "utime"):
        monkeypatch.setattr(os, name, refuse)
    np.testing.assert_equal(cached(DETECTOR).run(IMAGE), want)
    assert cached.hit == is_filled
