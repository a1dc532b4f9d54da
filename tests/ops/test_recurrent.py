"""The kernel against the NumPy form, which float64 takes, and that against ONNX Runtime."""

import numpy as np
import pytest

from tests.support import assert_close, kernels_of, normal, one_node, run, run_op, run_peer
from weebill import InputError

FORMS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
forms = pytest.mark.parametrize(("op", "attrs"), FORMS)


def make_inputs(rng, op, directions=1, steps=4, batch=3, size=5):
    sums, states = (4 * size, 2) if op == "LSTM" else (3 * size, 1)
    weights = [normal(rng, directions, *shape) / 3 for shape in [(sums, 6), (sums, size), (2 * sums,)]]
    lengths = rng.integers(1, steps + 1, batch, np.int32)
    return [normal(rng, steps, batch, 6), *weights, lengths, *normal(rng, states, directions, batch, size)]


def check_kernel(op, inputs, constant=(1, 2, 3), **attrs):
    attrs["outputs"] = 3 if op == "LSTM" else 2
    model, feed = one_node(op, *inputs, constant=constant, **attrs)
    assert op.lower() in kernels_of(model, feed)
    wide = [x if x is None or x.dtype == np.int32 else x.astype(np.float64) for x in inputs]
    for got, want in zip(run(model, feed, threads=2), run_op(op, *wide, **attrs), strict=True):
        assert_close(got, want)


@forms
@pytest.mark.parametrize(("batch", "size"), [(1, 1), (1, 64), (3, 17), (19, 50)])
def test_sizes(isa, rng, op, attrs, batch, size):
    check_kernel(op, make_inputs(rng, op, 2, 5, batch, size), direction="bidirectional", **attrs)


@forms
def test_omitted_inputs_and_computed_weights(rng, op, attrs):
    check_kernel(op, make_inputs(rng, op)[:3], constant=(), direction="reverse", **attrs)


@forms
def test_batch_first(rng, op, attrs):
    inputs = make_inputs(rng, op)
    swapped = [x.swapaxes(0, 1) if i == 0 or i > 4 else x for i, x in enumerate(inputs)]
    check_kernel(op, swapped, layout=1, **attrs)
    assert_close(run_op(op, *swapped, layout=1, **attrs), run_op(op, *inputs, **attrs).transpose(2, 0, 1, 3))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *FORMS,
        ("LSTM", {"clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"peepholes": True}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Softsign"] * 2}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "Elu", "Sigmoid", "LeakyRelu"],
                "activation_alpha": [0.3, 0.7, 0.1],
                "activation_beta": [0.4],
            },
        ),
        (
            "GRU",
            {
                "activations": ["ScaledTanh", "Relu", "Sigmoid", "Affine"],
                "activation_alpha": [0.3, 0.7],
                "activation_beta": [0.4, 0.1],
            },
        ),
    ],
)
def test_against_onnx_runtime(rng, op, attrs):
    attrs = dict(attrs, outputs=3 if op == "LSTM" else 2, direction="bidirectional", hidden_size=5)
    inputs = make_inputs(rng, op, 2) + ([normal(rng, 2, 15)] if attrs.pop("peepholes", False) else [])
    model, feed = one_node(op, *inputs, **attrs)
    for got, want in zip(run(model, feed), run_peer(model, feed), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [-1, 5])
def test_bad_lengths(rng, dtype, length):
    inputs = [x.astype(dtype) for x in make_inputs(rng, "GRU")[:4]]
    with pytest.raises(InputError, match="length of sequence 1 is not from 0 to 4"):
        run_op("GRU", *inputs, np.int32([4, length, 0]))


def test_bad_shapes(rng):
    x, *weights = make_inputs(rng, "LSTM")
    with pytest.raises(InputError, match="W must be float32 of shape 1x20x5 for X of shape 4x3x5"):
        run_op("LSTM", x[..., :5], *weights)
