"""The kernel against the NumPy form, which float64 takes, and that against ONNX Runtime."""

import pickle

import numpy as np
import pytest

import weebill
from tests.support import assert_close, kernels_of, normal, one_node, run, run_op, run_peer
from weebill import InputError

FORMS = [("RNN", {}), ("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
forms = pytest.mark.parametrize(("op", "attrs"), FORMS)


def make_inputs(rng, op, directions=1, steps=4, batch=3, size=5):
    gate_rows, states = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * size, 1 + (op == "LSTM")
    weights = [normal(rng, directions, *shape) / 3 for shape in [(gate_rows, 6), (gate_rows, size), (2 * gate_rows,)]]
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
@pytest.mark.parametrize(("batch", "size"), [(1, 1), (1, 64), (1, 70), (3, 17), (17, 50)])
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
        ("RNN", {"activations": ["ThresholdedRelu", "Softplus"], "activation_alpha": [0.2], "clip": 1.5}),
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
    check_kernel(op, inputs, **attrs)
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


QUANTIZED = "com.microsoft.DynamicQuantizeLSTM"


def int8_inputs(rng, dtype, per_column, directions=2, steps=3, batch=2, size=5):
    """The weights have 7 bits, so that no peer's products saturate."""
    x, _, _, *optional = make_inputs(rng, "LSTM", directions, steps, batch, size)
    centre, shape = (0, 128)[dtype == np.uint8], (directions, 4 * size) if per_column else (directions,)
    weights = [(rng.integers(-60, 60, (directions, depth, 4 * size)) + centre).astype(dtype) for depth in (6, size)]
    zero_point = np.full(shape, 0 if dtype == np.int8 else centre + 3, dtype)
    parameters = [part for _ in "wr" for part in (rng.uniform(0.002, 0.01, shape).astype(np.float32), zero_point)]
    return [x, *weights, *optional, normal(rng, directions, 3 * size), *parameters]


def quantized_rows(x):
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = (high - low) / np.float32(255)
    zero_point = np.rint(-low / scale)
    return np.rint(x / scale).clip(-zero_point, 255 - zero_point) * scale


@pytest.mark.parametrize(("dtype", "per_column"), [(np.int8, False), (np.uint8, True)])
@pytest.mark.parametrize(("batch", "size"), [(1, 3), (1, 70), (19, 17)])
def test_a_step_of_an_int8_lstm_quantizes_its_input_and_its_state(isa, rng, dtype, per_column, batch, size):
    inputs = int8_inputs(rng, dtype, per_column, 2, 1, batch, size)
    x, w, r, bias, lengths, h, c, peepholes, *parameters = inputs
    attrs = {"outputs": 3, "direction": "bidirectional", "hidden_size": size}
    model, feed = one_node(QUANTIZED, *inputs, constant=(1, 2, 3, 8, 9, 10, 11), **attrs)
    assert "int8 lstm" in kernels_of(model, feed)
    parameters = [part.reshape(2, 1, -1) for part in parameters]
    w, r = (((np.float32(m) - parameters[i + 1]) * parameters[i]).swapaxes(1, 2) for m, i in ((w, 0), (r, 2)))
    h = np.stack([quantized_rows(state) for state in h])
    wanted = run_op("LSTM", quantized_rows(x), w, r, bias, lengths, h, c, peepholes, **attrs)
    for got, want in zip(run(model, feed), wanted, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(("dtype", "per_column"), [(np.int8, True), (np.uint8, False)])
def test_an_int8_lstm_folded_planned_and_pickled_against_onnx_runtime(rng, dtype, per_column):
    inputs = int8_inputs(rng, dtype, per_column)
    inputs[4], attrs = None, {"direction": "bidirectional", "hidden_size": 5}
    model, feed = one_node(QUANTIZED, *inputs, constant=(1, 2, 3, 8, 9, 10, 11), **attrs)
    [want], loaded = run_peer(model, feed), weebill.load(model)
    assert_close(*loaded.run(feed).values(), want)
    assert_close(*pickle.loads(pickle.dumps(loaded)).run(feed).values(), want)
    for constant in ((), range(12)):
        assert_close(run(*one_node(QUANTIZED, *inputs, constant=constant, **attrs))[0], want)


@pytest.mark.parametrize(
    ("index", "wrong", "message"),
    [
        (1, np.zeros((2, 6, 20), np.float32), "must be int8 or uint8"),
        (2, np.zeros((2, 20), np.int8), "R must have 3 dimensions"),
        (2, np.zeros((2, 4, 20), np.int8), "R must be"),
        (8, np.ones(3, np.float32), "a scale that is float32 of shape 3 does not fit W"),
        (9, np.zeros((2, 5), np.int8), "a zero point of shape 2x5"),
        (11, None, "each need a scale and a zero point"),
    ],
)
def test_an_int8_lstm_checks_its_weights(rng, index, wrong, message):
    inputs = int8_inputs(rng, np.int8, False)
    inputs[index] = wrong
    with pytest.raises(InputError, match=message):
        run_op(QUANTIZED, *inputs, direction="bidirectional", hidden_size=5)
