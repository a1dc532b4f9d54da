import pickle

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, node, normal
from weebill.system import huge_pages


def test_arrays_do_not_overlap_and_outlive_their_neighbours(monkeypatch):
    monkeypatch.setattr(huge_pages, "SLAB_BYTES", 1 << 20)
    source = huge_pages.Slabs(huge_pages.LEAST_MODEL_BYTES)
    arrays = [source.empty(size) for size in (300_001, 10, 400_000, 500_003, 200_000, 200_000)]
    for value, array in enumerate(arrays, 1):
        array[:] = value
    kept = {value: arrays[value - 1][5:].view(np.int8) for value in (1, 4, 6)}
    del source, arrays, array
    assert all((view == value).all() for value, view in kept.items())


@pytest.mark.parametrize("from_file", [False, True])
def test_a_model_in_slabs_runs_and_pickles(monkeypatch, tmp_path, rng, from_file):
    monkeypatch.setattr(huge_pages, "LEAST_MODEL_BYTES", 0)
    x, weights = normal(rng, 3, 200), {name: normal(rng, 200, 200) for name in "uv"}
    data = build([node("MatMul", "x u", "a"), node("MatMul", "a v", "y")], {"x": x}, "y", weights)
    (tmp_path / "m.onnx").write_bytes(data)
    model = weebill.load(tmp_path / "m.onnx" if from_file else data)
    want = x @ weights["u"] @ weights["v"]
    assert_close(model.run({"x": x})["y"], want)
    assert_close(pickle.loads(pickle.dumps(model)).run({"x": x})["y"], want)
