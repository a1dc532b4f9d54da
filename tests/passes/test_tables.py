"""Embedding tables that hold only bfloat16 numbers."""

import pickle

import numpy as np
import pytest

import weebill
from tests.support import build, kernels_of, need, node, normal
from weebill.onnx import reader
from weebill.passes import tables

FEED = {"ids": np.array([[0, 5, -1], [2999, 1500, 5]])}
LOOK_UP = node("Gather", "table ids", "y")


@pytest.fixture
def table(rng, monkeypatch):
    monkeypatch.setattr(reader, "LEAST_TABLE_BYTES", 1 << 20)
    monkeypatch.setattr(tables, "_TILE_BYTES", 1 << 16)
    values = normal(rng, 3000, 200)
    values[5, :6] = np.nan, np.inf, -np.inf, -0.0, 1e-39, -3e38
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


def check(model, table, share):
    np.testing.assert_array_equal(model.run(FEED)["y"].view(np.uint32), table[FEED["ids"]].view(np.uint32))
    assert model._engine.weights.nbytes / table.nbytes == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("external", [False, True])
def test_only_the_high_halves_are_ever_held(table, tmp_path, external):
    source, path = build([LOOK_UP], FEED, "y", {"table": table}), tmp_path / "model.onnx"
    path.write_bytes(source)
    if external:
        need("onnx").save(need("onnx").load(path), path, save_as_external_data=True)
    model = weebill.load(path, memory_limit=table.nbytes * 3 // 4)
    check(model, table, 0.5)
    check(pickle.loads(pickle.dumps(model)), table, 0.5)
    assert "numpy" not in kernels_of(source, FEED)


def test_one_low_bit_keeps_a_table_whole(table):
    table.view(np.uint32)[-1, -1] |= 1
    check(weebill.load(build([LOOK_UP], FEED, "y", {"table": table})), table, 1)


@pytest.mark.parametrize(("more", "output"), [([], "table"), ([node("Mul", "table x", "z")], "z")])
def test_a_table_with_other_uses_stays_whole(table, more, output):
    feed = FEED | {"x": np.float32([1])}
    outputs = weebill.load(build([LOOK_UP, *more], feed, ["y", output], {"table": table})).run(feed)
    np.testing.assert_array_equal(outputs[output][6:], table[6:])
    np.testing.assert_array_equal(outputs["y"], table[FEED["ids"]])


def test_a_table_that_may_be_fed_stays_whole(table):
    model = weebill.load(build([LOOK_UP], FEED | {"table": table}, "y", {"table": table}))
    check(model, table, 1)
    np.testing.assert_array_equal(model.run(FEED | {"table": -table})["y"], -table[FEED["ids"]])
