"""The fused step against the same graph with every tensor kept."""

import pickle

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, run

CONSTANTS = {"c": np.float32(3), "zero": np.float32(0), "low": np.float32(-np.inf), "high": np.float32(np.inf)}


def attention(changes="", axis=-1, after=()):
    """Heads arrive side by side in each row. In a change, a dot is the scores."""
    nodes = [
        node("Transpose", "q", "qt", perm=[0, 2, 1, 3]),
        node("Transpose", "k", "kt", perm=[0, 2, 3, 1]),
        node("Transpose", "v", "vt", perm=[0, 2, 1, 3]),
        node("MatMul", "qt kt", "s0"),
    ]
    for i, (op, *inputs) in enumerate(map(str.split, filter(None, changes.split(";")))):
        nodes.append(node(op, [f"s{i}" if name == "." else name for name in inputs], f"s{i + 1}"))
    nodes += [node("Softmax", nodes[-1].outputs, "p", axis=axis), *after]
    return [*nodes, node("MatMul", [*nodes[-1].outputs, "vt"], "y")]


def make_feed(rng, rows=9, length=21, depth=8, columns=8, heads=3):
    feed = {"q": normal(rng, 2, rows, 3, depth), "k": normal(rng, 2, length, heads, depth)}
    feed |= {"v": normal(rng, 2, length, heads, columns), "bias": normal(rng, 3, rows, length)}
    feed |= {"pad": normal(rng, 2, 1, 1, length), "column": normal(rng, rows, 1), "more": normal(rng, 2, 1, 1, 1, 1)}
    return feed | {"keep": np.tri(rows, length, dtype=bool), "drop": ~np.tri(rows, length, dtype=bool)}


def is_fused(nodes, feed, outputs="y", opset=21):
    model = build(nodes, feed, outputs, CONSTANTS, opset)
    unfused = run(build(nodes, feed, [n.outputs[0] for n in nodes], CONSTANTS, opset), feed)[-1]
    assert_close(run(model, feed, threads=2)[0], unfused)
    return "attention" in kernels_of(model, feed)


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1),
        (1, 100, 16, 16),
        (7, 49, 15, 15),
        (70, 130, 8, 50),
        (33, 400, 4, 32),
        (60, 2000, 40, 40),
        (17, 3, 70, 1, 1),
        (5, 131, 150, 70, 1),
    ],
)
def test_sizes(isa, rng, sizes):
    feed = make_feed(rng, *sizes)
    scores = np.einsum("bqhd,bkhd->bhqk", feed["q"], feed["k"]) / 3 + feed["bias"]
    p = np.exp(scores - scores.max(3, keepdims=True))
    model = build(attention("Div . c; Add . bias"), feed, "y", CONSTANTS)
    assert kernels_of(model, feed)[0] == "attention"
    want = np.einsum("bhqk,bkhd->bhqd", p / p.sum(3, keepdims=True), feed["v"])
    assert_close(run(model, feed, threads=2)[0], want)


@pytest.mark.parametrize(
    "changes",
    [
        "",
        "Mul c .; Add pad .",
        "Add . bias; Div . c; Sub . pad; Mul . column",
        "Where keep . low",
        "Shape .; Expand keep .; Where . s0 low",
        "Where drop c .; Add . pad",
    ],
)
def test_masks(rng, changes):
    assert is_fused(attention(changes), make_feed(rng))


def test_a_mask_hides_nan(rng):
    feed = make_feed(rng)
    feed["k"][:, -1] = np.nan
    assert is_fused(attention("Where keep . low"), feed)


def test_rows_that_are_masked_whole(rng):
    feed = make_feed(rng)
    feed["keep"][4] = False
    clearing = [node("IsNaN", "p", "nan"), node("Where", "nan zero p", "cleared")]
    assert is_fused(attention("Where keep . low"), feed)
    assert is_fused(attention("Where keep . low", after=clearing), feed)


def test_the_softmax_of_old_opsets(rng):
    assert is_fused(attention(axis=3), make_feed(rng), opset=11)
    assert not is_fused(attention(axis=2), make_feed(rng), opset=11)


@pytest.mark.parametrize("changes", ["Sub bias .", "Div c .", "Where keep . high", "Where keep . bias", "Add . more"])
def test_near_misses(rng, changes):
    assert not is_fused(attention(changes), make_feed(rng))


def test_other_axes_types_and_readers(rng):
    feed = make_feed(rng)
    assert not is_fused(attention(axis=2), feed)
    assert not is_fused(attention(), feed, "y p")
    assert not is_fused(attention(), {name: feed[name].astype(np.float64) for name in "qkv"})
    assert not is_fused(attention(), make_feed(rng, rows=0))


def test_mismatched_sizes_are_refused(rng):
    feed = make_feed(rng) | {"v": normal(rng, 2, 20, 3, 8)}
    with pytest.raises(weebill.InputError, match="cannot multiply 2x3x9x21 by 2x3x20x8"):
        run(build(attention(), feed, "y"), feed)


def test_it_pickles(rng):
    feed = make_feed(rng)
    model = weebill.load(build(attention("Div . c"), feed, "y", CONSTANTS))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(feed)["y"], model.run(feed)["y"])


@pytest.mark.parametrize("changes", ["", "Add . more"])
def test_scaled_queries_and_keys(rng, changes):
    feed, nodes = make_feed(rng), attention(changes)
    nodes[3:4] = [node("Mul", "qt c", "qs"), node("Mul", "c kt", "ks"), node("MatMul", "qs ks", "s0")]
    assert is_fused(nodes, feed) == (not changes)
    assert changes or "elementwise" not in kernels_of(build(nodes, feed, "y", CONSTANTS), feed)


def repeated_heads(flat_transpose=False):
    """Two heads of keys and values serve six of queries, as PyTorch exports that."""
    nodes = []
    for x in "kv":
        nodes += [node("Expand", f"{x} grouped", f"{x}5"), node("Reshape", f"{x}5 whole", f"{x}4")]
    if flat_transpose:
        nodes += [node("Reshape", "k4 stack", "k3"), node("Transpose", "k3", "t3", perm=[0, 2, 1])]
        nodes += [node("Reshape", "t3 turned", "kt")]
    else:
        nodes += [node("Transpose", "k4", "kt", perm=[0, 1, 3, 2])]
    nodes += [node("Mul", "kt c", "ks"), node("MatMul", "q ks", "s"), node("Add", "s bias", "masked")]
    return [*nodes, node("Softmax", "masked", "p"), node("MatMul", "p v4", "y")]


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("case", ["plain", "flat transpose", "heads in turns", "one set of queries"])
def test_heads_are_not_repeated(isa, rng, rows, case):
    grouped, single = ((2, 3, 2), (2, 1, 2)) if case == "heads in turns" else ((2, 2, 3), (2, 2, 1))
    feed = {"k": normal(rng, *single, 50, 8), "v": normal(rng, *single, 50, 8), "bias": normal(rng, 6, rows, 50)}
    feed["q"] = normal(rng, 2, 1 if case == "one set of queries" else 6, rows, 8) / 3
    shapes = {"grouped": (*grouped, 50, 8), "whole": (2, 6, 50, 8), "stack": (12, 50, 8), "turned": (2, 6, 8, 50)}
    model = build(repeated_heads(case == "flat transpose"), feed, "y", CONSTANTS | shapes)
    k, v = (np.broadcast_to(feed[x], shapes["grouped"]).reshape(shapes["whole"]) for x in "kv")
    p = np.exp(feed["q"] @ k.swapaxes(2, 3).astype(np.float64) * 3 + feed["bias"])
    assert_close(run(model, feed, threads=2)[0], p / p.sum(3, keepdims=True) @ v)
    assert (kernels_of(model, feed) == ["attention"]) == (case in ("plain", "flat transpose"))
