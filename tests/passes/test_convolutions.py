"""The rewrites around convolutions. Each is checked against the graph without passes, and for what it leaves."""

import numpy as np
import pytest

from tests.support import assert_close, graph, node, normal
from weebill.model import Model
from weebill.passes import optimize


def left(nodes, feed, constants, outputs="y"):
    def made():
        return graph([node(n.op, n.inputs, n.outputs, **n.attrs) for n in nodes], feed, outputs, constants)

    optimised = optimize(made())
    ops = [n.op for n in optimised.nodes]
    for got, want in zip(Model(optimised).run(feed).values(), Model(made()).run(feed).values(), strict=True):
        assert_close(got, want)
    return ops


@pytest.mark.parametrize(
    ("op", "weights", "group"),
    [("Conv", (6, 4, 3, 3), 1), ("Conv", (6, 2, 1, 1), 2), ("ConvTranspose", (4, 3, 2, 2), 2)],
)
def test_batch_norm_and_affines_go_into_the_weights(rng, op, weights, group):
    constants = {name: normal(rng, 6) for name in ("gamma", "beta", "mean")}
    constants |= {"w": normal(rng, *weights), "variance": 1 + normal(rng, 6) ** 2}
    constants |= {"s": normal(rng, 6, 1, 1), "t": np.float32(3)}
    nodes = [node(op, "x w", "a", group=group), node("BatchNormalization", "a gamma beta mean variance", "b")]
    nodes += [node("Mul", "s b", "c"), node("Sub", "c t", "d"), node("Div", "d t", "y")]
    feed = {"x": normal(rng, 2, 4, 5, 6)}
    assert left(nodes, feed, constants) == [op]
    assert left(nodes, feed, constants, "a y")[:2] == [op, "BatchNormalization"]


@pytest.mark.parametrize("shape", [(6,), (5, 1), (1, 1, 1, 1, 1)])
def test_a_factor_along_another_axis_stays(rng, shape):
    constants = {"w": normal(rng, 6, 4, 1, 1), "s": normal(rng, *shape)}
    nodes = [node("Conv", "x w", "a"), node("Mul", "a s", "y")]
    assert left(nodes, {"x": normal(rng, 1, 4, 5, 6)}, constants) == ["Conv", "Mul"]


@pytest.mark.parametrize(("middle", "attrs", "count"), [(8, {}, 1), (2, {}, 2), (8, {"pads": [1] * 4}, 2)])
def test_pointwise_convolutions_merge_unless_through_a_bottleneck_or_a_border(rng, middle, attrs, count):
    constants = {"v": normal(rng, middle, 8, 1, 1), "b": normal(rng, middle), "w": normal(rng, 9, middle, 1, 1)}
    nodes = [node("Conv", "x v b", "a"), node("Conv", "a w", "y", **attrs)]
    assert left(nodes, {"x": normal(rng, 1, 8, 3, 4)}, constants) == ["Conv"] * count


def test_a_gate_pools_before_it_widens_and_takes_one_product(rng):
    constants = {"v": normal(rng, 8, 3, 1, 1), "b": normal(rng, 8), "w": normal(rng, 8, 8, 1, 1) / 8}
    nodes = [node("Conv", "x v b", "a"), node("GlobalAveragePool", "a", "p"), node("Relu", "p", "r")]
    nodes += [node("Conv", "r w", "c"), node("Sigmoid", "c", "g"), node("Mul", "a g", "m"), node("Add", "a m", "y")]
    ops = left(nodes, {"x": normal(rng, 2, 3, 5, 6)}, constants)
    assert ops == ["Conv", "GlobalAveragePool", "weebill.Conv", "weebill.Conv", "Mul"]


@pytest.mark.parametrize("scale", [1.5, -1.5, 0.0, 1e-20])
@pytest.mark.parametrize("batch", [0, 2])
def test_a_convolution_takes_the_functions_after_it(isa, rng, scale, batch):
    constants = {"w": normal(rng, 9, 4, 3, 3), "s": np.float32([scale]), "t": np.float32(0.25)}
    nodes = [node("Conv", "x w", "a"), node("HardSwish", "a", "b"), node("Mul", "s b", "c"), node("Add", "c t", "y")]
    feed = {"x": normal(rng, batch, 4, 5, 9)}
    assert left(nodes, feed, constants) == ["weebill.Conv"]
    assert left(nodes, feed, constants, "b y") == ["weebill.Conv", "Mul", "Add"]
    a = Model(graph(nodes[:1], feed, "a", constants)).run(feed)["a"]
    got = Model(optimize(graph(nodes, feed, "y", constants))).run(feed)["y"]
    assert_close(got, a * np.clip(a / 6 + 0.5, 0, 1) * scale + 0.25)
