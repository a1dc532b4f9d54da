"""Chains of elementwise operators, which are planned as one step."""

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, run

UNARY = {"Tanh": np.tanh, "Neg": np.negative, "Abs": np.abs, "Relu": lambda x: np.maximum(x, 0)}
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}


def strided_input(rng, name, shape, nodes, feed, constants):
    """Add a tensor that reaches the operators as a transposed, reversed, gapped or broadcast view."""
    shape = [size if rng.random() < 0.8 else 1 for size in shape]
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    x = feed[name] = normal(rng, *[shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)])
    bounds = np.where(steps > 0, 0, -1), np.where(steps > 0, 10**6, -(10**6)), np.arange(len(shape)), steps
    constants.update({f"{name}.{i}": np.int64(bound) for i, bound in enumerate(bounds)})
    nodes.append(node("Slice", [name, *[f"{name}.{i}" for i in range(4)]], f"{name}.cut"))
    nodes.append(node("Transpose", f"{name}.cut", f"{name}.view", perm=np.argsort(order).tolist()))
    return f"{name}.view", x[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_on_any_layout(isa, seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 8, 17, 37], 3).tolist() if seed % 5 else [3, 2100]
    nodes, feed, constants = [], {}, {}
    values = dict(strided_input(rng, f"x{i}", shape, nodes, feed, constants) for i in range(4))
    for i in range(14):
        op = rng.choice([*UNARY, *BINARY, *BINARY])
        inputs = [list(values)[-1], *([rng.choice(list(values))] if op in BINARY else [])]
        inputs = [str(name) for name in rng.permutation(inputs)]
        nodes.append(node(str(op), inputs, f"t{i}"))
        values[f"t{i}"] = (UNARY | BINARY)[op](*[values[name] for name in inputs])
    outputs = ["t13", f"t{seed % 13}"]
    for got, name in zip(run(build(nodes, feed, outputs, constants), feed, threads=2), outputs, strict=True):
        assert_close(got, values[name])


@pytest.mark.parametrize("shape", [(1100, 2), (2, 700, 3), (600, 4), (3, 300, 5, 2), (70, 2, 3, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_short_rows(isa, shape, seed):
    rng = np.random.default_rng(seed)
    feed = {"x": normal(rng, *shape), "mean": normal(rng, shape[-1]), "c": normal(rng, *shape[:-1], 1) > 0}
    nodes, constants = [], {}
    name, other = strided_input(rng, "other", shape, nodes, feed, constants)
    nodes += [node("Sub", "x mean", "d"), node("Tanh", "d", "t"), node("Where", ["c", "t", name], "y")]
    (got,) = run(build(nodes, feed, "y", constants), feed, threads=2)
    assert_close(got, np.where(feed["c"], np.tanh(feed["x"] - feed["mean"]), other))


def test_a_tree_is_one_step(rng):
    feed = {"a": normal(rng, 4, 50), "b": normal(rng, 4, 50), "c": normal(rng, 50) > 0}
    nodes = [node("Tanh", "a", "t"), node("Sigmoid", "b", "s"), node("Mul", "t s", "g"), node("Where", "c g a", "y")]
    model = build(nodes, feed, "y")
    assert kernels_of(model, feed) == ["elementwise"]
    assert_close(run(model, feed)[0], np.where(feed["c"], np.tanh(feed["a"]) / (1 + np.exp(-feed["b"])), feed["a"]))


def test_what_is_broadcast_is_computed_once(rng):
    feed = {"x": normal(rng, 40, 50), "gate": normal(rng, 50)}
    model = build([node("Sigmoid", "gate", "s"), node("Mul", "x s", "y")], feed, "y")
    assert kernels_of(model, feed) == ["elementwise"] * 2


def test_a_long_chain_works_in_place(rng):
    feed = {"t0": normal(rng, 100_000)}
    model = weebill.load(build([node("Neg", f"t{i}", f"t{i + 1}") for i in range(200)], feed, "t200"), threads=1)
    np.testing.assert_array_equal(model.run(feed)["t200"], feed["t0"])
    assert model.stats().arena_bytes < 1.1 * feed["t0"].nbytes
