from itertools import product

import numpy as np
import pytest

from tests.ops.layouts import run_on_views
from tests.support import assert_close, build, kernels_of, node, normal, run, run_op
from weebill import InputError


@pytest.mark.parametrize("b_order", [None, (0, 1), (1, 0)])
def test_sizes_around_the_tiles(isa, rng, b_order):
    sizes = [(1, 1, 1), (1, 9, 49), (2, 4, 16), (5, 3, 47), (8, 70, 48), (9, 5, 97), (33, 17, 7), (130, 66, 160)]
    for rows, depth, columns in [*sizes, (3, 7000, 20), (1, 2500, 70), (1100, 300, 3), (2500, 3, 3)]:
        a, b = normal(rng, rows, depth), normal(rng, depth, columns)
        assert_close(run_on_views("MatMul", a, b, orders=[(0, 1), b_order][: 1 + bool(b_order)]), a @ b)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 9, 192), (1, 40, 437), (150, 37, 1), (3, 9000, 1)])
def test_one_row_or_one_column_with_fed_weights(isa, rng, rows, depth, columns):
    feed = {"a": normal(rng, rows, depth), "b": normal(rng, depth, columns), "skip": normal(rng, rows, columns)}
    bias = normal(rng, columns)
    nodes = [node("Gemm", "a b bias", "p"), node("Add", "p skip", "s"), node("LeakyRelu", "s", "y", alpha=0.5)]
    want = np.float64(feed["a"]) @ feed["b"] + bias + feed["skip"]
    assert_close(run(build(nodes, feed, "y", {"bias": bias}), feed)[0], np.maximum(want, want / 2))


@pytest.mark.parametrize("constant", [(), (0,), (1,)])
@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 5, 7), (7, 9)),
        ((2, 3, 5, 7), (2, 3, 7, 9)),
        ((2, 1, 1, 7), (3, 7, 20)),
        ((5, 7), (2, 1, 7, 4)),
        ((7,), (2, 7, 9)),
        ((2, 5, 7), (7,)),
        ((7,), (7,)),
        ((3, 0), (0, 2)),
        ((0, 3, 2), (2, 2)),
    ],
)
def test_stacks_and_vectors(rng, shapes, constant):
    a, b = (normal(rng, *shape) for shape in shapes)
    assert_close(run_op("MatMul", a, b, constant=constant), a @ b)


def test_any_layout(rng):
    a, b = normal(rng, 3, 10, 6), normal(rng, 3, 6, 18)
    for orders in product([(0, 1, 2), (1, 0, 2), (2, 0, 1), (1, 2, 0)], repeat=2):
        assert_close(run_on_views("MatMul", a, b, orders=orders), a @ b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("c_shape", [None, (), (19,), (5, 1), (5, 19)])
def test_gemm(rng, dtype, c_shape):
    a, b = normal(rng, 5, 7).astype(dtype), normal(rng, 7, 19).astype(dtype)
    c = None if c_shape is None else normal(rng, *c_shape).astype(dtype)
    assert_close(run_op("Gemm", a, b.T, c, constant=[1, 2], transB=1), a @ b + (0 if c is None else c))
    got = run_op("Gemm", a.T, b.T, c, transA=1, transB=1, alpha=0.5, beta=-2.0)
    assert_close(got, a @ b / 2 - (0 if c is None else 2 * c))


def test_gemm_of_any_rank(rng):
    a, b, c = normal(rng, 2, 7, 3), normal(rng, 7, 4), normal(rng, 4)
    assert_close(run_op("Gemm", a, b, c, opset=29, transA=1), a.swapaxes(1, 2) @ b + c)
    assert_close(run_op("Gemm", a[0, :, 0], b, c, opset=29, transA=1), a[0, :, 0] @ b + c)


@pytest.mark.parametrize(
    ("after", "steps"),
    [
        ("Add bias; Relu", 1),
        ("Add skip; Add bias; Gelu", 1),
        ("Add bias; Add skip; HardSwish; Mul half", 1),
        ("Add bias; Add bias", 1),
        ("Relu; Add skip", 2),
        ("Mul half; Add bias", 2),
        ("Mul half; Relu", 2),
        ("Tanh; Mul half", 2),
        ("Relu; Sigmoid", 2),
        ("Add skip; Add skip", 2),
        ("Add column", 2),
        ("Add larger", 2),
    ],
)
@pytest.mark.parametrize("depth", [8, 2500])
def test_what_follows_joins_the_product(rng, after, steps, depth):
    shapes = {"x": (2, 9, depth), "bias": (50,), "skip": (2, 9, 50), "column": (9, 1), "larger": (3, 2, 9, 50)}
    feed = {name: normal(rng, *shape) for name, shape in shapes.items()}
    constants = {"w": normal(rng, depth, 50) / np.float32(depth**0.5), "half": np.float32(0.5)}
    nodes = [node("MatMul", "x w", "t0")]
    for i, (op, *others) in enumerate(map(str.split, after.split(";"))):
        nodes.append(node(op, [f"t{i}", *others], f"t{i + 1}"))
    model = build(nodes, feed, nodes[-1].outputs, constants)
    assert len(kernels_of(model, feed)) == steps
    assert_close(run(model, feed)[0], run(build(nodes, feed, [n.outputs[0] for n in nodes], constants), feed)[-1])


def test_products_of_heads_copy_nothing(rng):
    feed = {name: normal(rng, 2, 10, 3, 8) for name in "qkv"}
    nodes = [
        node("Transpose", "q", "qt", perm=[0, 2, 1, 3]),
        node("Transpose", "k", "kt", perm=[0, 2, 3, 1]),
        node("Transpose", "v", "vt", perm=[0, 2, 1, 3]),
        node("MatMul", "qt kt", "scores"),
        node("Tanh", "scores", "p"),
        node("MatMul", "p vt", "heads"),
        node("Transpose", "heads", "y", perm=[0, 2, 1, 3]),
    ]
    model = build(nodes, feed, "y")
    assert kernels_of(model, feed) == ["matmul", "matmul"]
    p = np.tanh(np.einsum("bqhd,bkhd->bhqk", feed["q"], feed["k"]))
    assert_close(run(model, feed)[0], np.einsum("bhqk,bkhd->bqhd", p, feed["v"]))


def test_integers():
    assert run_op("MatMul", np.int64([[2**40, 1]]), np.int64([[2**20], [1]]), constant=[1]).tolist() == [[2**60 + 1]]


def test_refusals(rng):
    with pytest.raises(InputError, match="cannot multiply 2x3 by 4x5"):
        run_op("MatMul", normal(rng, 2, 3), normal(rng, 4, 5), constant=[1])
    with pytest.raises(InputError, match="do not broadcast"):
        run_op("MatMul", normal(rng, 2, 2, 3), normal(rng, 3, 3, 5))
    with pytest.raises(InputError, match="C of shape 3x5 does not fit"):
        run_op("Gemm", normal(rng, 1, 3), normal(rng, 3, 5), normal(rng, 3, 5))
