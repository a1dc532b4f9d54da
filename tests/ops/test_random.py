import numpy as np
import pytest

import weebill
from tests.support import build, node, one_node, run, run_op


def test_distributions():
    like = np.zeros((200, 200), np.float64)
    for y in (
        run_op("RandomNormal", shape=[200, 200], mean=3.0, scale=2.0, seed=1.0),
        run_op("RandomNormalLike", like, mean=3.0, scale=2.0, dtype=1, seed=2.0),
    ):
        assert (y.dtype, y.shape) == (np.float32, like.shape)
        assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.05)
    for y in (
        run_op("RandomUniform", shape=[200, 200], low=-1.0, high=3.0, dtype=11, seed=3.0),
        run_op("RandomUniformLike", like, low=-1.0, high=3.0, seed=4.0),
    ):
        assert (y.dtype, y.shape) == (np.float64, like.shape)
        assert (y.min(), y.mean(), y.max()) == pytest.approx((-1, 1, 3), abs=0.05)


def test_a_seed_repeats_the_series_and_not_the_run():
    model, _ = one_node("RandomNormal", shape=[8], seed=5.0)
    first, second = ([m.run({})["y0"].tolist() for _ in range(2)] for m in (weebill.load(model), weebill.load(model)))
    assert first == second
    assert first[0] != first[1]


def test_equal_nodes_are_neither_folded_nor_merged():
    model = build([node("RandomUniformLike", "c", name) for name in "ab"], {}, "a b", {"c": np.zeros(8, np.float32)})
    a, b = run(model, {})
    assert a.tolist() != b.tolist()


def test_a_clone_has_a_series_of_its_own():
    source, _ = one_node("RandomUniform", shape=(5,), seed=3.0)
    alone, model = weebill.load(source), weebill.load(source)
    clone = model.clone()
    for _ in range(3):
        wanted = alone.run({})["y0"]
        assert np.array_equal(clone.run({})["y0"], wanted)
        assert np.array_equal(model.run({})["y0"], wanted)
        model.trim()


def test_unseeded_normal_numbers_are_normal_and_independent():
    """Each bound is over 7 standard errors wide."""
    model = weebill.load(one_node("RandomNormalLike", np.zeros((1, 1), "f"), mean=3.0, scale=2.0)[0])
    first, second = ((model.run({"x0": np.zeros((n, 1000), "f")})["y0"].ravel() - 3) / 2 for n in (1000, 1001))
    assert [np.mean(second**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.08)
    assert np.mean(np.abs(second) > 2) == pytest.approx(0.0455, abs=0.002)
    assert abs(np.mean(first * second[: first.size])) < 0.01
    assert abs(np.mean(first[1:] * first[:-1])) < 0.01
