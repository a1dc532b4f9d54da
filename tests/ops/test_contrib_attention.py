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


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (2, 5), (3, 2), (2, 0)])
def test_unidirectional_with_other_keys_than_queries(rng, queries, keys):
    op, options = "com.microsoft.MultiHeadAttention", {"num_heads": 3, "unidirectional": 1}
    q, (k, v), past = normal(rng, 2, queries, 24), normal(rng, 2, 2, keys, 24), normal(rng, 2, 2, 3, 4, 8)
    check(op, q, k, v, None, None, None, *past, outputs=3, **options)
    check(op, q, *past, **options)
    if keys:
        check(op, q, k, v, **options)


@pytest.mark.parametrize("beams", [None, np.zeros((2, 1, 6), np.int32)], ids=["plain", "one beam"])
def test_multi_head_attention_on_a_cache_with_a_capacity(rng, beams):
    op, past = "com.microsoft.MultiHeadAttention", normal(rng, 2, 2, 3, 6, 8)
    inputs = [*normal(rng, 3, 2, 1, 24), None, None, None, *past]
    model, feed = one_node(op, *inputs, np.int32([2]), beams, num_heads=3, outputs=3)
    (y, *present), (want, *_) = run(model, feed), run_peer(model, feed)
    assert_close(y, want)
    for got, old, new in zip(present, past, inputs[1:3], strict=True):
        old[:, :, 2] = new.reshape(2, 3, 8)
        np.testing.assert_array_equal(got, old)
    for filled in -1, 6:
        with pytest.raises(weebill.InputError, match="leaves room in a cache of 6"):
            run_op(op, *inputs, np.int32([filled]), num_heads=3)


def test_rarer_forms_of_masks(rng):
    x, weights, bias = normal(rng, 2, 5, 10), normal(rng, 10, 72) / 3, normal(rng, 72)
    with_offsets = np.int32([4, 3, 1, 2, 4, 0, 5, 10])
    check("com.microsoft.MultiHeadAttention", *normal(rng, 3, 2, 5, 24), None, with_offsets, num_heads=3)
    for mask in with_offsets, np.int32([[1], [0]]), np.int32([[0]]):
        check("com.microsoft.Attention", x, weights, bias, mask, num_heads=3, rotary_embedding_dim=0, constant=(1, 2))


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


@pytest.mark.parametrize("window", [1, 2, 3])
def test_padding_whose_window_holds_no_key_gives_zeros(isa, rng, window):
    inputs, options = grouped(rng, 4, 0, [3, 0]), {"num_heads": 6, "kv_num_heads": 2, "local_window_size": window}
    check(GQA, *inputs, outputs=3, **options)
    assert not run_op(GQA, *inputs, **options)[1, window:].any()


@pytest.mark.parametrize("sizes", [(1, 5, [4, 2]), (4, 4, [3, 2]), (2, 9, [4])], ids=str)
@pytest.mark.parametrize("rotary", [0, 1])
def test_a_layer_that_shares_the_cache_of_another(rng, sizes, rotary):
    q, k, v, *rest = *grouped(rng, *sizes), *normal(rng, 2, 20, 8)
    options = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": rotary, "kv_cache_bit_width": 0}
    model, feed = one_node(GQA, q, k[:, :0], v[:, :0], *rest, outputs=3, **options)
    for got, want in zip(run(model, feed), run_peer(model, feed), strict=True):
        assert got.shape == want.shape
        assert_close(got[..., :3, :], want[..., :3, :])  # The rows past a sequence's end are unspecified.


def test_other_shapes_of_lengths_and_positions(rng):
    options, tables = {"outputs": 3, "num_heads": 6, "kv_num_heads": 2, "do_rotary": 1}, normal(rng, 2, 20, 8)
    *inputs, lasts, total = grouped(rng, 1, 5, [5, 2])
    check(GQA, *inputs, lasts[None], total, *tables, **options)
    check(GQA, *grouped(rng, 3, 0, [2, 2]), *tables, np.array([[4, 9, 1], [7, 2, 2]]), **options)
    check(GQA, *grouped(rng, 3, 4, [6]), *tables, np.array([[4, 9, 1, 5, 5]]), **options)


def resident(length, capacity, window):
    step = capacity - window + 1
    return length if length <= capacity else length - step * -((capacity - length) // step)


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize("biased", [False, True])
def test_a_sliding_window_cache_over_many_steps(rng, capacity, biased):
    options = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 4, "sliding_window_cache": 1}
    past, tables, total = np.zeros((2, 1, 2, capacity, 16), np.float32), normal(rng, 2, 40, 8), 0
    for tokens in 3, 1, 1, 9, 1, 1, 1, 1, 2, 1:
        total += tokens
        inputs = grouped(rng, tokens, 0, [total - 1])
        inputs[3:5], bias = past, normal(rng, 1, 6, tokens, total) if biased else None
        model, feed = one_node(GQA, *inputs, *tables, None, bias, outputs=3, **options)
        (y, *past), (want, *kept), rows = run(model, feed), run_peer(model, feed), resident(total, capacity, 4)
        assert_close(y, want)
        assert_close(np.array(past)[..., :rows, :], np.array(kept)[..., :rows, :])
        assert past[0].shape == kept[0].shape


def test_a_sliding_window_cache_may_be_ragged_or_start_empty(rng):
    options = {"outputs": 3, "num_heads": 6, "kv_num_heads": 2, "local_window_size": 4, "sliding_window_cache": 1}
    check(GQA, *grouped(rng, 1, 4, [11, 6]), **options)
    inputs = grouped(rng, 9, 0, [8])
    got = run_op(GQA, *inputs, **options)
    inputs[3:5] = np.zeros((2, 1, 2, 4, 16), np.float32)
    for ours, theirs in zip(got, run_peer(*one_node(GQA, *inputs, **options)), strict=True):
        assert_close(ours, theirs)
    with pytest.raises(weebill.InputError, match="sequence 0 is out of range"):
        run_op(GQA, *grouped(rng, 1, 2, [9]), **options)


@pytest.mark.parametrize("slides", [0, 1])
def test_right_padded_chunks(rng, slides):
    options = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 4, "outputs": 3}
    lengths, counts, capacity = [9, 3, 6], np.int32([4, 3, 0]), 5 if slides else 12
    inputs = [*grouped(rng, 4, capacity, np.subtract(lengths, 1))[:6], np.int32(12), *normal(rng, 2, 20, 8)]
    inputs += [None, normal(rng, 3, 1, 4, 12), *[None] * 5]
    model, feed = one_node(GQA, *inputs, counts, sliding_window_cache=slides, **options)
    (y, k, _), (want, kept, _) = run(model, feed), run_peer(model, feed)
    for index, length in enumerate(lengths):
        rows = resident(length, capacity, 4)
        assert_close(y[index, : counts[index]], want[index, : counts[index]])
        assert_close(k[index, :, :rows], kept[index, :, :rows])
    with pytest.raises(weebill.InputError, match="sequence 1 is out of range"):
        run_op(GQA, *inputs, np.int32([4, 4, 0]), sliding_window_cache=slides, **options)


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


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("layout", [0, 1])
def test_multimodal_rotary_embedding(rng, interleaved, layout):
    options = {"interleaved": interleaved, "mrope_layout": layout, "mrope_section": [3, 3, 2], "num_heads": 2}
    inputs = rng.integers(0, 12, (3, 2, 5)), *normal(rng, 2, 12, 8)
    check("com.microsoft.MRotaryEmbedding", normal(rng, 2, 5, 48), *inputs, rotary_embedding_dim=16, **options)
    check("com.microsoft.MRotaryEmbedding", normal(rng, 2, 2, 5, 16), *inputs, **options)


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


@pytest.mark.parametrize("window", [-1, 5, 70])
def test_a_token_has_the_same_bits_alone_as_in_a_prompt(isa, rng, window):
    options = {"num_heads": 6, "kv_num_heads": 2, "local_window_size": window, "outputs": 3}
    inputs = grouped(rng, 150, 0, [149])
    whole, *present = run(*one_node(GQA, *inputs, **options))
    for start, stop in (0, 1), (9, 12), (14, 22), (73, 74), (131, 139):
        parts = *[x[:, start:stop] for x in inputs[:3]], *[x[:, :, :start] for x in present]
        y = run(*one_node(GQA, *parts, np.int32([stop - 1]), np.int32(stop), **options))[0]
        np.testing.assert_array_equal(y, whole[:, start:stop])
