import numpy as np
import pytest

from tests.support import assert_close, build, kernels_of, node, normal, run

CENTRE = "ReduceMean x last > m; Sub x m > d;"
ROOT = "ReduceMean q last > v; Add v epsilon > e; Sqrt e > r;"
LAYER = CENTRE + "Pow d two > q;" + ROOT + "Div d r > n;"


def check(rng, text, outputs=()):
    """Return the kernels, having compared the result with that of the graph with every tensor kept."""
    lines = [line.split() for line in text.split(";") if line]
    nodes = [node(op, words[:-2], words[-1:]) for op, *words in lines]
    feed = {"x": normal(rng, 2, 20, 20) + 1}
    constants = {"last": np.int64([-1]), "middle": np.int64([1]), "row": normal(rng, 20), "column": normal(rng, 20, 1)}
    constants |= {"one": np.float32(1), "two": np.float32(2), "four": np.float32(4), "epsilon": np.float32(0.1)}
    model = build(nodes, feed, [*nodes[-1].outputs, *outputs], constants)
    assert_close(run(model, feed)[0], run(build(nodes, feed, [n.outputs[0] for n in nodes], constants), feed)[-1])
    return kernels_of(model, feed)


@pytest.mark.parametrize(
    "text",
    [
        LAYER,
        LAYER + "Mul n row > s; Add row s > y",
        LAYER + "Add n row > y",
        CENTRE + "Mul d d > q;" + ROOT + "Reciprocal r > i; Mul i d > n",
        "Pow x two > q;" + ROOT + "Div one r > i; Mul x i > n; Mul row n > y",
    ],
)
def test_fused(rng, text):
    assert check(rng, text) == ["normalize"]


def test_other_axes_and_parameters(rng):
    across = check(rng, LAYER.replace("last", "middle") + "Mul n column > s; Add s row > y")
    assert across == ["reduce", "reduce", "elementwise", "elementwise"]
    assert check(rng, LAYER + "Mul n column > s; Add s row > y") == ["normalize", "elementwise"]


@pytest.mark.parametrize(
    "text",
    [
        LAYER.replace("x last", "x middle"),
        LAYER.replace("two", "four"),
        LAYER.replace("Div d", "Div x"),
        LAYER.replace("Sub x m", "Sub m x"),
        LAYER.replace("Add v epsilon", "Add v v"),
    ],
)
def test_near_misses_keep_their_reduction(rng, text):
    assert "reduce" in check(rng, text)


def test_a_variance_that_is_an_output_stays(rng):
    assert "normalize" not in check(rng, LAYER, ["v"])


def test_softmax(rng):
    powers = "ReduceMax x last > m; Sub x m > d; Exp d > e; ReduceSum e last > s;"
    assert check(rng, powers + "Div e s > y") == check(rng, powers + "Log s > l; Sub d l > y") == ["softmax"]
    assert "softmax" not in check(rng, powers.replace("e last", "e middle") + "Div e s > y")
