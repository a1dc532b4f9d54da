"""ONNX Runtime's own operators for transformers, against that runtime."""

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_op, run_peer

GQA = "com.microsoft.GroupQueryAttention"


def check(op, *inputs, **options):
    model, feed = one_node(op, *inputs, **options)
    for got, want in zip(run(model, feed, threads=2), run_peer(model, feed), strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want)
    return kernels_of(model, feed)


def masks(rng, rows, length):
    flags = (rng.random((2, rows, length)) < 0.7).astype(np.int32)
    flags[..., 0] = 1
    return [None, np.int32([length, 2]), flags[:, 0], flags]


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(rng, causal):
    op, options = "com.microsoft.MultiHeadAttention", {"num_heads": 3, "unidirectional": causal}
    q, k, v, shift = normal(rng, 2, 5, 24), normal(rng, 2, 5, 24), normal(rng, 2, 5, 24), normal(rng, 72)
    past = normal(rng, 2, 2, 3, 4, 8)
    for mask in masks(rng, 5, 5):
        check(op, q, k, v, shift, mask, normal(rng, 1, 3, 5, 5), scale=0.3, **options)
    check(op, q, k, v, shift, masks(rng, 5, 9)[2], None, *past, outputs=3, **options)
    check(op, q, *past, shift, num_heads=3)


@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_its_projection(rng, causal):
    op, options = "com.microsoft.Attention", {"num_heads": 3, "unidirectional": causal, "constant": (1, 2)}
    x, weights, shift = normal(rng, 2, 5, 10), normal(rng, 10, 72) / 3, normal(rng, 72)
    for mask in [*masks(rng, 5, 5), np.int32([5, 4, 0, 0 if causal else 2])]:
        check(op, x, weights, shift, mask, **options)
    check(op, x, weights, shift, None, None, normal(rng, 2, 3, 5, 5), qkv_hidden_sizes=[18, 18, 36], **options)
    check(op, x, weights, shift, masks(rng, 5, 9)[2], normal(rng, 2, 2, 3, 4, 8), outputs=2, **options)


@pytest.mark.parametrize("columns", [(), (72,)])
def test_quantized_attention(rng, columns):
    x, weights = rng.integers(0, 256, (2, 5, 16), np.uint8), rng.integers(-60, 60, (16, 72), np.int8)
    scales = np.asarray(rng.uniform(0.005, 0.01, columns), np.float32)
    inputs = x, weights, normal(rng, 72), np.float32(0.01), scales, masks(rng, 5, 5)[2], np.uint8(120)
    check("com.microsoft.QAttention", *inputs, np.zeros(columns, np.int8), num_heads=3, constant=(1, 2, 4, 7))


def test_layers_share_the_work_on_their_mask(rng):
    feed = {"x": normal(rng, 2, 5, 8), "mask": masks(rng, 5, 5)[2]}
    layers = [node("com.microsoft.MultiHeadAttention", [x, x, x, "", "mask"], y, num_heads=2) for x, y in ("xh", "hy")]
    assert kernels_of(build(layers, feed, "y"), feed) == ["numpy", "attention", "attention"]


def grouped(rng, tokens, held, lasts, packed=False):
    """The inputs of 6 heads of 16 in 2 groups."""
    batch = len(lasts)
    parts = [normal(rng, batch, tokens, heads * 16) for heads in (6, 2, 2)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    return [*parts, *normal(rng, 2, batch, 2, held, 16), np.int32(lasts), np.int32(max(lasts) + 1)]


@pytest.mark.parametrize(
    "sizes",
    [(5, 0, [4, 4]), (1, 9, [9, 9]), (1, 9, [9, 3]), (1, 200, [150]), (40, 70, [109]), (4, 20, [3])],
    ids=["prompt", "token", "ragged", "static cache", "second prompt", "prompt in a static cache"],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3, "softcap": 2.0}],
    ids=["plain", "rotary", "window"],
)
def test_group_query_attention(rng, sizes, options):
    inputs = grouped(rng, *sizes, packed="softcap" in options) + list(normal(rng, 2, 200, 8))[: 2 * bool(options)]
    kernels = check(GQA, *inputs, outputs=3, num_heads=6, kv_num_heads=2, **options)
    assert "numpy" not in kernels


def test_group_query_attention_in_both_directions(rng):
    check(GQA, *grouped(rng, 5, 0, [4, 4]), outputs=3, num_heads=6, kv_num_heads=2, causal=0, k_quant_type="NONE")


def test_group_query_attention_with_positions_and_a_bias(rng):
    inputs = [*grouped(rng, 1, 9, [9, 9]), *normal(rng, 2, 20, 8), np.array([[4], [17]]), normal(rng, 2, 1, 1, 10)]
    check(GQA, *inputs, outputs=3, num_heads=6, kv_num_heads=2, do_rotary=1)


@pytest.mark.parametrize(("last", "total"), [(-1, 10), (10, 10), (2**31 - 1, 10), (12, 13), (0, 0)])
def test_lengths_are_checked(rng, last, total):
    inputs = [*grouped(rng, 1, 9, [9, 9])[:5], np.int32([0, last]), np.int32(total)]
    with pytest.raises(weebill.InputError, match=r"sequence 1 is out of range|total_sequence_length is 0"):
        run_op(GQA, *inputs, outputs=3, num_heads=6, kv_num_heads=2)


def test_options_that_are_left_out_are_refused_at_load(rng):
    inputs, x = grouped(rng, 1, 9, [9]), normal(rng, 2, 5, 8)
    heads = {"num_heads": 6, "kv_num_heads": 2}
    cases = {
        "head_sink": one_node(GQA, *inputs, *[None] * 4, x, **heads),
        "smooth_softmax": one_node(GQA, *inputs, smooth_softmax=1, **heads),
        "kv_cache_bit_width": one_node(GQA, *inputs, kv_cache_bit_width=4, **heads),
        "k_quant_type": one_node(GQA, *inputs, k_quant_type="PER_TENSOR", **heads),
        "first 3 outputs": one_node(GQA, *inputs, outputs=4, **heads),
        "packed": one_node("com.microsoft.MultiHeadAttention", x, num_heads=2),
        "do_rotary": one_node("com.microsoft.Attention", x, x, x, num_heads=2, do_rotary=1),
        "is_packed_batching": one_node("com.microsoft.RotaryEmbedding", x, x, x, x, is_packed_batching=1),
        "first output": one_node("SimplifiedLayerNormalization", x, x, outputs=2),
    }
    for message, (model, _) in cases.items():
        with pytest.raises(weebill.UnsupportedError, match=message):
            weebill.load(model)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[7], [[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]]], ids=["first", "each"])
def test_rotary_embedding(rng, interleaved, positions):
    op, tables = "com.microsoft.RotaryEmbedding", normal(rng, 2, 12, 4)
    check(op, normal(rng, 2, 5, 24), positions, *tables, interleaved=interleaved)
    check(op, normal(rng, 2, 3, 5, 8), positions, *tables, interleaved=interleaved)
    check(op, normal(rng, 2, 5, 24), positions, *tables, interleaved=interleaved, num_heads=2, rotary_embedding_dim=8)


def test_embed_layer_normalization(rng):
    op, (tokens, segments) = "com.microsoft.EmbedLayerNormalization", rng.integers(0, 2, (2, 2, 5), np.int32)
    words, places, kinds = normal(rng, 3, 9, 8)
    scale, shift = normal(rng, 2, 8)
    mask = np.int32([[1] * 5, [1, 1, 0, 0, 0]])
    check(op, tokens, segments, words, places, kinds, scale, shift, mask, outputs=3, constant=range(2, 7))
    positions = np.int32([[4, 8, 0, 1, 1]])
    check(op, tokens, None, words, places, None, scale, shift, None, positions, outputs=2, constant=range(2, 7))


def test_simplified_normalizations(rng):
    (x, skip), (scale, bias) = normal(rng, 2, 2, 5, 24) + 1, normal(rng, 2, 24)
    assert check("SimplifiedLayerNormalization", x, scale, epsilon=0.1) == ["normalize"]
    feed = {"x": x, "skip": skip, "scale": scale, "bias": bias}
    layer = node("com.microsoft.SkipSimplifiedLayerNormalization", [*feed], ["y", "", "", "sum"], epsilon=0.1)
    model = build([layer], feed, "y sum")
    for got, want in zip(run(model, feed), run_peer(model, feed), strict=True):
        assert_close(got, want)
