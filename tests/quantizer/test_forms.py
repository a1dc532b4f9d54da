"""Each kind of layer in each form, against the float model, in Weebill and in ONNX Runtime."""

import numpy as np
import pytest

import weebill
from tests.quantizer.models import assert_portable, draws, float_model, relative_error, result
from tests.support import kernels_of, node, normal
from weebill import quantize_model
from weebill.dtypes import is_4bit
from weebill.graph import Graph, ValueInfo
from weebill.onnx.reader import read_model

# Operator, input, weights, their output axis, outputs (for the bias), attributes.
LAYERS = {
    "pointwise": ("Conv", (2, 40, 6, 7), (17, 40, 1, 1), 0, 17, {}),
    "dense": ("Conv", (1, 9, 12, 11), (8, 9, 3, 2), 0, 8, {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    "dilated 1-D": ("Conv", (1, 8, 40), (5, 8, 3), 0, 5, {"dilations": [3]}),
    "3-D": ("Conv", (1, 8, 4, 5, 6), (4, 8, 2, 2, 2), 0, 4, {}),
    "several blocks": ("Conv", (1, 70, 8, 8), (6, 70, 3, 3), 0, 6, {}),
    "long kernel": ("Conv", (1, 8, 900), (4, 8, 600), 0, 4, {"strides": [8]}),
    "grouped": ("Conv", (1, 24, 6, 6), (6, 8, 3, 3), 0, 6, {"group": 3}),
    "depthwise": ("Conv", (1, 12, 9, 9), (12, 1, 3, 3), 0, 12, {"group": 12}),
    "transposed": ("ConvTranspose", (1, 3, 7, 7), (3, 64, 2, 2), 1, 0, {"strides": [2, 2]}),
    "transposed in groups": ("ConvTranspose", (1, 16, 5, 6), (16, 5, 3, 3), 1, 10, {"group": 2, "strides": [2, 2]}),
    "matrix": ("MatMul", (2, 30, 45), (45, 13), 1, 0, {}),
    "gemm": ("Gemm", (50, 33), (33, 12), 1, 12, {"alpha": 0.5, "beta": 2.0}),
    "gemm, B transposed": ("Gemm", (50, 32), (12, 32), 0, 12, {"transB": 1}),
    "gemm, A transposed": ("Gemm", (24, 50), (24, 12), 1, 0, {"transA": 1}),
}
MODES = {
    "static": ({}, 0.03),
    "dynamic": ({"dynamic": True}, 0.03),
    "8 bits": ({"weights_only": True}, 0.02),
    "4 bits": ({"weights_only": True, "bits": 4}, 0.2),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_channel_of_a_layer_matches_float(name, mode, rng, output):
    op, shape, weight_shape, axis, biases, attrs = LAYERS[name]
    options, tolerance = MODES[mode]
    # Channels far apart in size: a scale on the wrong axis, or one for all, loses the small ones.
    gains = np.expand_dims(np.logspace(-3, 0, weight_shape[axis]), [a for a in range(len(weight_shape)) if a != axis])
    constants = {"w": (normal(rng, *weight_shape) * gains).astype(np.float32)}
    if biases:
        constants["b"] = normal(rng, biases) * 1e-3
    model = float_model([node(op, ["x", *constants], "y", **attrs)], shape, constants, opset=11)
    if mode == "static":
        report = quantize_model(model, draws(rng, shape), output, max_error=1)
    else:
        report = quantize_model(model, None, output, **options)

    x = normal(rng, *shape).clip(-3, 3)  # Beyond what calibration saw, an input saturates.
    found, wanted = (np.moveaxis(result(each, x), -1 if op == "MatMul" else 1, 0) for each in (output, model))
    assert max(map(relative_error, found, wanted)) < 1.5 * tolerance
    four = mode == "4 bits" and weight_shape[1 - axis] >= 8
    dynamic = mode == "dynamic" and "Conv" not in op
    form = "int8" if mode == "static" else "dynamic int8" if dynamic else f"int{4 if four else 8} weights"
    assert [layer.form for layer in report.layers] == [form]
    assert_portable(output, x, result(model, x), tolerance)
    if dynamic:
        return
    file = read_model(output)
    (integers,) = [value for value in file.graph.constants.values() if value.size == constants["w"].size]
    assert (integers.dtype, is_4bit(integers.dtype)) == (np.int8, four)
    assert (file.opsets, file.ir_version) == (({"": 21}, 10) if four else ({"": 13}, 7))


def test_codes_pass_through_a_depthwise_layer_where_the_error_allows(rng, output):
    shape, ranges = (1, 64, 12, 12), np.float32(rng.uniform(0.1, 4, (128, 1, 1, 1)))
    constants = {"a": normal(rng, 128, 64, 1, 1) * ranges / 8, "b": normal(rng, 128, 1, 3, 3) / ranges / 3}
    constants["c"] = normal(rng, 64, 128, 1, 1) / 11
    nodes = [node("Conv", "x a", "wide"), node("HardSwish", "wide", "t"), node("Conv", "t b", "mixed", group=128)]
    nodes += [node("Relu", "mixed", "u"), node("Conv", "u c", "y")]
    model, samples = float_model(nodes, shape, constants, opset=14), draws(rng, shape)
    loose = quantize_model(model, samples, output, max_error=0.2)
    assert [layer.form for layer in loose.layers] == ["int8"] * 3
    assert any("int8 depthwise" in kernel for kernel in kernels_of(output, {"x": samples[0]}))
    assert_portable(output, samples[0], result(model, samples[0]), 0.05)
    tight = quantize_model(model, samples, output, max_error=loose.error / 3)
    assert tight.error <= loose.error / 3
    assert tight.layers[1].form != "int8"


def test_a_bias_far_above_the_products_survives(rng, output):
    """As int32 at the product of the scales, it would overflow. The second layer invites a peer to make it so."""
    constants = {"w": normal(rng, 8, 8, 1, 1) * np.float32(4e-9), "b": np.full(8, 5, np.float32)}
    constants["v"] = np.eye(8, dtype=np.float32)[:, :, None, None]
    model = float_model([node("Conv", "x w b", "t"), node("Conv", "t v", "y")], (1, 8, 6, 6), constants)
    samples = [rng.uniform(0, 127, (1, 8, 6, 6)).astype(np.float32) for _ in range(4)]
    assert not quantize_model(model, samples, output).float_layers
    np.testing.assert_allclose(result(output, samples[0]), 5, rtol=0.01)
    assert_portable(output, samples[0], np.full((1, 8, 6, 6), 5), 0.01)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("tiny", [0, 1e-42])
def test_a_channel_of_zeros_gives_its_bias(mode, tiny, rng, output):
    constants = {"w": normal(rng, 4, 8, 3, 3), "b": normal(rng, 4)}
    constants["w"][2] = constants["w"][:, 5] = tiny
    model = float_model([node("Conv", "x w b", "y")], (1, 8, 6, 6), constants)
    quantize_model(model, draws(rng, (1, 8, 6, 6)), output, max_error=1, **MODES[mode][0])
    graph = read_model(output).graph
    scales = [graph.constants[each.inputs[1]] for each in graph.nodes if each.op == "DequantizeLinear"]
    assert scales
    assert all((np.isfinite(scale) & (scale >= np.finfo(np.float32).tiny)).all() for scale in scales)
    assert (result(output, normal(rng, 1, 8, 6, 6))[0, 2] == constants["b"][2]).all()


@pytest.mark.parametrize("value", [0, 3, -3])
def test_an_input_that_never_changes(value, rng, output):
    model = float_model([node("Gemm", "x w b", "y")], (2, 8), {"w": normal(rng, 8, 4), "b": normal(rng, 4)})
    x = np.full((2, 8), value, np.float32)
    assert not quantize_model(model, [x] * 3, output).float_layers
    assert relative_error(result(output, x), result(model, x)) < 0.01


def test_equalising_saves_small_channels_with_large_weights(rng, output):
    gains = np.where(np.arange(32) < 3, 200, 1).astype(np.float32)
    model = float_model([node("MatMul", "x w", "y")], (200, 32), {"w": normal(rng, 32, 16) / gains[:, None]})
    report = quantize_model(model, [x * gains for x in draws(rng, (200, 32))], output, max_error=1)
    # With one range for all channels, the 29 small ones would be rounded to -6, 0 or 6.
    assert report.error < 0.05


def test_no_pair_of_matrix_weights_can_saturate_16_bits(rng, output):
    mixing = normal(rng, 3, 65)
    model = float_model([node("MatMul", "x w", "y")], (40, 65), {"w": 1 + 0.02 * normal(rng, 65, 300)})
    samples = [x @ mixing for x in draws(rng, (40, 3))]
    quantize_model(model, samples, output, max_error=1)
    (integers,) = [value for value in read_model(output).graph.constants.values() if value.shape == (65, 300)]
    assert 120 < np.abs(integers[:64:2].astype(int) + integers[1::2]).max() <= 128


def test_a_table_gets_a_scale_a_row(rng, output):
    table = normal(rng, 500, 32) * np.logspace(-4, 0, 500, dtype=np.float32)[:, None]
    model = float_model([node("Gather", "w x", "y")], (2, 3), {"w": table}, rank=3, dtype=np.int64)
    report = quantize_model(model, None, output, weights_only=True)
    x = np.array([[0, 499, -1], [7, 7, 250]])
    assert max(map(relative_error, result(output, x).reshape(6, -1), table[x.ravel()])) < 0.01
    assert report.size_after < 0.3 * report.size_before
    assert_portable(output, x, table[x], 0.01)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_weights_are_stored_small(op, gates, rng, output):
    constants = {"w": normal(rng, 1, gates * 32, 40) / 6, "r": normal(rng, 1, gates * 32, 32) / 6}
    model = float_model([node(op, "x w r", "y", hidden_size=32)], (5, 2, 40), constants, rank=4)
    report = quantize_model(model, draws(rng, (5, 2, 40)), output)
    assert 0 < report.error < 0.02
    assert report.size_after < 0.33 * report.size_before
    x = normal(rng, 5, 2, 40)
    assert_portable(output, x, result(model, x), 0.02)


@pytest.mark.parametrize("mode", ["8 bits", "dynamic", "static"])
def test_shared_weights_are_stored_once(mode, rng, output):
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("MatMul", "b w", "y")]
    model = float_model(nodes, (50, 128), {"w": normal(rng, 128, 128) / 11})
    report = quantize_model(model, draws(rng, (50, 128)), output, max_error=1, **MODES[mode][0])
    assert report.size_after < 0.35 * report.size_before
    assert report.error < 0.04


def test_a_branch_that_no_sample_takes_stays_float(rng, output):
    def branch(name):
        return Graph([node("MatMul", ["x", name], [name * 2])], [], [ValueInfo(name * 2, np.dtype("f4"), (9, 16))])

    nodes = [node("ReduceMax", "x", "top", keepdims=0), node("Less", "top limit", "usual")]
    nodes.append(node("If", "usual", "y", then_branch=branch("v"), else_branch=branch("w")))
    model = float_model(nodes, (9, 16), {"v": normal(rng, 16, 16), "w": normal(rng, 16, 16), "limit": np.float32(50)})
    report = quantize_model(model, draws(rng, (9, 16)), output)
    assert {layer[::2] for layer in report.layers} == {("vv", "int8"), ("ww", "float")}
    assert "no sample reached it (1): ww" in str(report)
    x = normal(rng, 9, 16)
    np.testing.assert_array_equal(result(output, x * 100), result(model, x * 100))
    assert_portable(output, x, result(model, x), 0.03)


def test_a_float16_model_keeps_its_interface(rng, output):
    model = float_model([node("MatMul", "x w", "y")], (30, 64), {"w": normal(rng, 64, 64).astype("f2")}, dtype="f2")
    assert not quantize_model(model, draws(rng, (30, 64)), output).float_layers
    x = normal(rng, 30, 64).astype(np.float16)
    assert result(output, x).dtype == np.float16
    assert_portable(output, x, result(model, x), 0.03)


@pytest.mark.parametrize("mode", MODES)
def test_weights_in_a_subgraph_are_portable(mode, rng, output):
    def branch(name):
        return Graph([node("MatMul", "x w", [name])], [], [ValueInfo(name, np.dtype("f4"), (9, 64))])

    nodes = [node("ReduceMax", "x", "top", keepdims=0), node("Less", "top limit", "usual")]
    nodes.append(node("If", "usual", "y", then_branch=branch("a"), else_branch=branch("b")))
    model = float_model(nodes, (9, 64), {"w": normal(rng, 64, 64), "limit": np.float32(50)})
    options, tolerance = MODES[mode]
    quantize_model(model, draws(rng, (9, 64)), output, max_error=1, **options)
    x = normal(rng, 9, 64)
    assert_portable(output, x, result(model, x), tolerance)


@pytest.mark.parametrize("mode", MODES)
def test_weights_on_the_left_are_stored_small(mode, rng, output):
    model = float_model([node("MatMul", "w x", "y")], (2, 64, 9), {"w": normal(rng, 48, 64)})
    options, tolerance = MODES[mode]
    report = quantize_model(model, draws(rng, (2, 64, 9)), output, max_error=1, **options)
    assert report.size_after < 0.33 * report.size_before
    x = normal(rng, 2, 64, 9)
    assert_portable(output, x, result(model, x), tolerance)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    "head",
    [
        [node("MatMul", "h copy", "y")],
        [node("Transpose", "table", "t"), node("MatMul", "h t", "y")],
        [node("Gemm", "h table", "y", transB=1)],
    ],
)
def test_tied_embeddings_are_stored_and_held_once(head, bits, rng, output):
    table = normal(rng, 2000, 96)
    nodes = [node("Gather", "table x", "e"), node("MatMul", "e w", "h"), *head]
    constants = {"table": table, "w": normal(rng, 96, 96)}
    constants |= {"copy": table.T.copy()} if "copy" in head[0].inputs else {}
    model = float_model(nodes, (5,), constants, rank=2, dtype=np.int64)
    samples = [rng.integers(2000, size=5) for _ in range(4)]
    report = quantize_model(model, samples, output, weights_only=True, bits=bits, max_error=1)
    assert report.size_after < 1.4 * table.size * bits / 8
    ours = weebill.load(output)
    wanted, tolerance = result(model, samples[0]), MODES[f"{bits} bits"][1]
    assert relative_error(ours.run({"x": samples[0]})["y"], wanted) < tolerance
    assert ours._engine.weights.nbytes < 1.25 * report.size_after
    assert_portable(output, samples[0], wanted, tolerance)
