import io
from pathlib import Path

import numpy as np
import pytest

from tests.support import need
from weebill import InputError
from weebill.files import samples
from weebill.graph import ValueInfo

X, MASK = (ValueInfo(name, np.dtype(np.float32), None) for name in ("x", "mask"))
A = np.arange(600, dtype=np.float32).reshape(1, 3, 10, 20)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    "data", [saved(np.save, A), saved(np.savez, x=A), saved(np.savez, A), saved(np.savez_compressed, x=A)], ids=range(4)
)
@pytest.mark.parametrize("name", ["a.npy", "a.NPZ", "a"])
def test_a_file_is_known_by_its_content(tmp_path, data, name):
    (tmp_path / name).write_bytes(data)
    assert np.array_equal(samples.read_sample(tmp_path / name, [X])["x"], A)
    assert np.array_equal(samples.read_input(tmp_path / name, X), A)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"1,2,3\n", "starts with b'1,2,3"),
        (saved(np.save, A)[:-9], "elements|size"),
        (saved(np.savez, x=A)[:-30], "zip"),
        (saved(np.save, np.array([{}])), "Object arrays"),
        (saved(np.savez, image=A), 'keys are "image".*inputs are "x"'),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(tmp_path, data, message):
    if data is not None:
        (tmp_path / "bad.npy").write_bytes(data)
    with pytest.raises(InputError, match=rf"bad\.npy: .*({message})"):
        samples.read_sample(tmp_path / "bad.npy", [X])


def test_a_bad_picture_is_named(tmp_path):
    need("PIL")
    samples.write_array(tmp_path / "a.png", "y", A)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    (tmp_path / "page.png").write_text("<html>")
    with pytest.raises(InputError, match=r"cut\.png: cannot decode"):
        samples.read_sample(tmp_path / "cut.png", [X])
    with pytest.raises(InputError, match=r"page\.png: expected a picture"):
        samples.read_sample(tmp_path / "page.png", [X])


def test_one_array_cannot_feed_two_inputs(tmp_path):
    np.save(tmp_path / "a.npy", A)
    with pytest.raises(InputError, match='"x", "mask"'):
        samples.read_sample(tmp_path / "a.npy", [X, MASK])


def test_any_name_survives_a_npz(tmp_path):
    arrays = {name: np.array(index) for index, name in enumerate(["file", "allow_pickle", "/a/b:0", "größe"])}
    samples.write_arrays(tmp_path / "a.npz", arrays)
    assert samples.read_arrays(tmp_path / "a.npz") == arrays


def test_stray_files_are_no_samples(tmp_path):
    for name in ["b.npz", "a.JPG", ".DS_Store", "._a.JPG", "notes.txt", "more/c.npy", ".hidden/d.npy"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = [Path(path).relative_to(tmp_path).as_posix() for path in samples.sample_files(tmp_path)]
    assert found == ["a.JPG", "b.npz", "more/c.npy"]
