"""The standard operators of transformers, against ONNX's reference."""

import numpy as np
import pytest

import weebill
from tests.support import assert_close, kernels_of, need, normal, one_node, run, run_op


def check(op, *inputs, kernels=None, **options):
    model, feed = one_node(op, *inputs, opset=25, **options)
    onnx = need("onnx")
    with np.errstate(all="ignore"):
        wanted = need("onnx.reference").ReferenceEvaluator(onnx.load_from_string(model)).run(None, feed)
    for got, want in zip(run(model, feed, threads=2), wanted, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want)
    if kernels:
        assert set(kernels_of(model, feed)) - {"copy"} == set(kernels.split())


def heads(rng, rows, length, depth=16, columns=16, group=3):
    return normal(rng, 2, 2 * group, rows, depth), normal(rng, 2, 2, length, depth), normal(rng, 2, 2, length, columns)


SIZES = [
    (1, 1),
    (1, 300),
    (1, 77, 70, 33),
    (1, 150, 8, 64, 7),
    (3, 140, 5, 20, 1),
    (8, 67, 64, 80, 2),
    (9, 21),
    (130, 170, 8, 50),
]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": 1}, {"left_window_size": 30, "right_window_size": 2, "softcap": 2.0, "scale": 0.5}],
    ids=["plain", "causal", "window"],
)
def test_attention(isa, rng, sizes, options):
    q, k, v = heads(rng, *sizes)
    rows, length = sizes[:2]
    mask = normal(rng, q.shape[1], rows, length)
    check("Attention", q, k, v, mask, **options, kernels="attention")
    check("Attention", q, k, v, None, None, None, np.array([length, length // 3]), **options, kernels="attention")
    new, past = ([x[:, :, part] for x in (k, v)] for part in (slice(-rows, None), slice(-rows)))
    check("Attention", q, *new, mask > -1, *past, outputs=3, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stage", range(4))
def test_the_scores_as_an_output(rng, dtype, stage):
    q, k, v = (x.astype(dtype) for x in heads(rng, 5, 9))
    mask, options = normal(rng, 5, 7) > 0, {"qk_matmul_output_mode": stage, "softcap": 3.0 * (stage > 0)}
    check("Attention", q, k, v, mask, None, None, np.array([3, 8]), outputs=4, is_causal=1, **options)


@pytest.mark.parametrize("window", [-1, 70])
def test_a_query_gives_the_same_bits_whatever_comes_with_it(isa, rng, window):
    q, k, v = heads(rng, 400, 400, 40, 40)

    def part(start, stop):
        new, past = ([x[:, :, rows] for x in (k, v)] for rows in (slice(start, stop), slice(start)))
        return run_op(
            "Attention", q[:, :, start:stop], *new, None, *past, is_causal=1, left_window_size=window, opset=25
        )

    np.testing.assert_array_equal(np.concatenate([part(0, 17), part(17, 230), part(230, 400)], 2), part(0, 400))
    for start in 12, 125:
        np.testing.assert_array_equal(
            np.concatenate([part(start + i, start + i + 1) for i in range(8)], 2), part(start, start + 8)
        )


def test_heads_side_by_side(rng):
    q, k, v = normal(rng, 2, 7, 24), normal(rng, 2, 9, 8), normal(rng, 2, 9, 6)
    check("Attention", q, k, v, q_num_heads=6, kv_num_heads=2)
    model, feed = one_node("Attention", q, k, v, q_num_heads=6, kv_num_heads=2, opset=23)
    assert kernels_of(model, feed) == ["attention"]


def test_a_masked_row_is_zero_but_nan_stays(rng):
    q, k, v = heads(rng, 4, 6)
    q[:, :, 1] = np.nan
    y = run_op("Attention", q, k, v, np.arange(24).reshape(4, 6) > 5, opset=23)
    assert not y[:, :, 0].any() and np.isnan(y[:, :, 1]).all() and np.isfinite(y[:, :, 2:]).all()


@pytest.mark.parametrize("mask", [np.array([[True], [False]]), np.float32([[1], [-2]]), np.True_], ids=str)
@pytest.mark.parametrize("past", [0, 2])
def test_a_mask_broadcasts_along_the_keys_only_at_opset_23(rng, mask, past):
    q, k, v = heads(rng, 2, 3)
    pasts = heads(rng, 0, past)[1:] if past else ()
    whole = run_op("Attention", q, k, v, np.broadcast_to(mask, (2, 3 + past)), *pasts, opset=24)
    assert_close(run_op("Attention", q, k, v, mask, *pasts, opset=23), whole)
    if mask.ndim:
        first = (pasts[1] if past else v).repeat(3, 1)[:, :, 0]
        assert_close(run_op("Attention", q, k, v, mask, *pasts, opset=24)[:, :, 0], first)


def test_a_scale_of_zero_is_a_scale(rng):
    q, k, v = heads(rng, 5, 9, group=1)
    assert_close(run_op("Attention", q, k, v, scale=0.0, opset=23), v.mean(2, keepdims=True).repeat(5, 2))


def test_no_queries_or_no_keys(rng):
    assert run_op("Attention", *heads(rng, 0, 4), opset=23).shape == (2, 6, 0, 16)
    assert not run_op("Attention", *heads(rng, 3, 0), opset=23).any()


@pytest.mark.parametrize("count", [-1, 10, 1 << 40])
def test_a_length_out_of_range(rng, count):
    with pytest.raises(weebill.InputError, match="length of sequence 1 is out of range for 9 keys"):
        run_op("Attention", *heads(rng, 5, 9), None, None, None, np.array([3, count]), opset=24)


def test_shapes_that_do_not_fit(rng):
    q, k, v = heads(rng, 5, 9)
    cases = {
        "the keys must be": (q, k[..., :3], v),
        "the values must be": (q, k, v[:, :, :3]),
        "5 heads of queries cannot share 2": (q[:, :5], k, v),
        "does not fit": (q, k, v, normal(rng, 4, 9)),
        "must come together": (q, k, v, None, k),
        "the past values must be": (q, k, v, None, k, v[:, :, :2]),
        "cannot be split into 0 heads": (q[0], k[0], v[0]),
    }
    for message, inputs in cases.items():
        with pytest.raises(weebill.InputError, match=message):
            run_op("Attention", *inputs, opset=23)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("tokens", "turned"), [(1, 0), (5, 6), (900, 0)])
def test_rotary_embedding(rng, interleaved, tokens, turned):
    x, positions = normal(rng, 2, 3, tokens, 10), rng.integers(0, 50, (2, tokens))
    cosines, sines = normal(rng, 2, 50, (turned or 10) // 2)
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "kernels": "rotary"}
    check("RotaryEmbedding", x, cosines, sines, positions, **options)
    check("RotaryEmbedding", x, cosines[positions], sines[positions], **options)
    check("RotaryEmbedding", x.reshape(2, tokens, 30), cosines, sines, positions, num_heads=3, **options)


@pytest.mark.parametrize("position", [-1, 50, 2**63 - 1])
def test_a_position_out_of_range(rng, position):
    with pytest.raises(weebill.InputError, match="position is out of range for the 50 rows"):
        run_op("RotaryEmbedding", normal(rng, 1, 3, 2, 8), *normal(rng, 2, 50, 4), [[0, position]], opset=23)


@pytest.mark.parametrize("axis", [-1, 1])
def test_rms_normalization(isa, rng, axis):
    x = normal(rng, 3, 5, 37) + 1
    check("RMSNormalization", x, normal(rng, *x.shape[axis:]), axis=axis, epsilon=0.1, kernels="normalize")


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_tensor_scatter(rng, dtype):
    past, new = ((9 * normal(rng, 2, 3, rows, 100)).astype(dtype) for rows in (400, 150))
    check("TensorScatter", past, new, kernels="cache")
    check("TensorScatter", past, new, np.array([250, 7]))
    check("TensorScatter", past, new, np.array([399, 1100]), mode="circular")
    check("TensorScatter", past, past[..., :3] + 1, np.array([97, 0]), axis=-1)
    check("TensorScatter", past, new[:, :, :0], np.array([400, 0]))
    for start in -1, 251:
        with pytest.raises(weebill.InputError, match="position of sequence 1 is out of range"):
            run_op("TensorScatter", past, new, np.array([0, start]), opset=24)
