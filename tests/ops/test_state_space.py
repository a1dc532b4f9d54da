"""ONNX Runtime's operators for state space models, against that runtime."""

import numpy as np
import pytest

import weebill
from tests.support import assert_close, kernels_of, normal, one_node, run, run_op, run_peer

CONV, LINEAR = "com.microsoft.CausalConvWithState", "com.microsoft.LinearAttention"


def check(op, *inputs, outputs=2, **options):
    model, feed = one_node(op, *inputs, outputs=outputs, **options)
    for got, want in zip(run(model, feed, threads=2), run_peer(model, feed), strict=True):
        assert_close(got, want)
    return kernels_of(model, feed)


@pytest.mark.parametrize(("length", "taps", "dilation"), [(1, 3, 1), (40, 4, 1), (2, 4, 3), (5, 1, 1), (5, 12, 1)])
@pytest.mark.parametrize("activation", ["none", "silu"])
def test_causal_convolution(rng, length, taps, dilation, activation):
    x, weights, bias = normal(rng, 2, 18, length), normal(rng, 18, 1, taps), normal(rng, 18)
    past = normal(rng, 2, 18, (taps - 1) * dilation)
    options = {"activation": activation, "dilation": dilation, "ndim": 1, "state_window": 0, "constant": (1, 2)}
    kernels = check(CONV, x, weights, bias, past, **options)
    assert ("numpy" not in kernels) == (taps in (3, 4))
    check(CONV, x, weights, None, past, **options)
    check(CONV, x, weights, **options)


def test_causal_convolution_with_channels_last(rng):
    check(CONV, normal(rng, 2, 5, 3, 4), normal(rng, 12, 1, 3), None, normal(rng, 2, 2, 3, 4), channels_last=1)
    check(CONV, normal(rng, 2, 5, 12), normal(rng, 12, 1, 3), channels_last=1)


@pytest.mark.parametrize("heads", [(2, 2, 2), (2, 2, 4), (2, 4, 4), (4, 2, 2), (4, 1, 2), (1, 2, 4)], ids=str)
@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention(rng, heads, rule):
    (q_heads, k_heads, v_heads), options = heads, {"update_rule": rule, "state_window": 0}
    options |= {"q_num_heads": q_heads, "kv_num_heads": v_heads}
    q, k, v = normal(rng, 2, 5, q_heads * 8), normal(rng, 2, 5, k_heads * 8) / 3, normal(rng, 2, 5, v_heads * 21)
    decays, betas = -rng.random((2, 5, v_heads * 8), np.float32), rng.random((2, 5, v_heads), np.float32)
    check(LINEAR, q, k, v, normal(rng, 2, v_heads, 8, 21), decays[..., :v_heads], betas, **options)
    check(LINEAR, q, k, v, None, decays, betas[..., :1], scale=0.5, **options)


def test_the_gates_around_linear_attention(rng):
    (a, b), (x, gate) = normal(rng, 2, 2, 5, 4), normal(rng, 2, 2, 5, 24)
    check("com.microsoft.LinearAttentionGate", a, *normal(rng, 2, 4), b)
    for activation in "silu", "sigmoid":
        check("com.microsoft.GatedRMSNorm", x / 100, normal(rng, 8), gate, activation=activation, outputs=1)


def test_what_does_not_fit_is_refused(rng):
    x, options = normal(rng, 1, 3, 32), {"update_rule": "linear", "q_num_heads": 4, "kv_num_heads": 2}
    with pytest.raises(weebill.InputError, match="2 heads of values cannot share 4 heads of keys"):
        run_op(LINEAR, x, x, x, **options)
    with pytest.raises(weebill.ModelError, match="needs beta and decay"):
        run_op(LINEAR, x, x, x, **(options | {"update_rule": "gated_delta"}))
    with pytest.raises(weebill.UnsupportedError, match="state_window"):
        run_op(CONV, x, normal(rng, 3, 1, 2), state_window=2)
