import numpy as np
import pytest

from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_op, run_peer

CASES = [
    ("Gelu", [(2, 9)], {}),
    ("BiasGelu", [(2, 9), (9,)], {}),
    ("FastGelu", [(2, 9)], {}),
    ("FastGelu", [(2, 9), (9,)], {}),
    ("QuickGelu", [(2, 9)], {"alpha": 1.5}),
    ("SkipLayerNormalization", [(2, 3, 9), (2, 3, 9), (9,)], {}),
    ("FusedMatMul", [(2, 3, 4), (4, 5)], {"alpha": 0.125}),
    ("FusedMatMul", [(4,), (4, 5)], {"transA": 1}),
    ("FusedMatMul", [(2, 3, 4), (4,)], {"transB": 1}),
    ("FusedMatMul", [(2, 4, 3), (2, 5, 4)], {"transA": 1, "transB": 1}),
    ("FusedMatMul", [(3, 2, 6, 4), (5, 2, 6, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
]


@pytest.mark.parametrize(("op", "shapes", "attrs"), CASES)
def test_as_onnx_runtime(rng, op, shapes, attrs):
    model, feed = one_node(f"com.microsoft.{op}", *[normal(rng, *shape) for shape in shapes], **attrs)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


def test_skip_layer_normalization_gives_its_sum_and_its_statistics(rng):
    op, feed = "com.microsoft.SkipLayerNormalization", {name: normal(rng, 2, 3, 9) for name in "ab"}
    nodes = [node(op, "a b c d e", ["y", "", "", "sum"], epsilon=0.1)]
    model = build(nodes, feed, "y sum", {name: normal(rng, 9) for name in "cde"})
    for got, want in zip(run(model, feed), run_peer(model, feed), strict=True):
        assert_close(got, want)
    _, mean, inverse_deviation, total = run_op(op, *feed.values(), normal(rng, 9), outputs=4)
    assert_close(mean, total.mean(-1, keepdims=True))
    assert_close(inverse_deviation, 1 / total.std(-1, keepdims=True))


@pytest.mark.parametrize(
    ("op", "inputs", "outputs"),
    [
        ("com.microsoft.SkipLayerNormalization", "x x scale", "y mean inverse total"),
        ("com.microsoft.SkipSimplifiedLayerNormalization", "x x scale", "y mean inverse total"),
        ("SimplifiedLayerNormalization", "x scale", "y inverse"),
        ("LayerNormalization", "x scale", "y mean inverse"),
    ],
)
def test_outputs_that_are_named_but_never_read_cost_nothing(rng, op, inputs, outputs):
    feed = {"x": normal(rng, 2, 3, 9)}
    model = build([node(op, inputs, outputs)], feed, "y", {"scale": normal(rng, 9)})
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])
    assert "numpy" not in kernels_of(model, feed)


@pytest.mark.parametrize("plain", [False, True])
def test_quantized_products(rng, plain):
    x, weights = rng.integers(0, 256, (2, 3, 16), np.uint8), rng.integers(0, 256, (16, 5), np.uint8)
    scales, rest = rng.random(5, np.float32), [] if plain else [weights[0], normal(rng, 5)]
    for op, inputs in {
        "MatMulIntegerToFloat": [x, weights, np.float32(0.1), scales, *[np.uint8(7)] * (not plain), *rest],
        "DynamicQuantizeMatMul": [normal(rng, 2, 3, 16), weights, scales, *rest],
    }.items():
        model, feed = one_node(f"com.microsoft.{op}", *inputs, constant=range(1, 7))
        assert_close(run(model, feed)[0], run_peer(model, feed)[0])
