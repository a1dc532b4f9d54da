"""What ONNX Runtime's quantizer writes, in each of its forms, against ONNX Runtime."""

import logging

import numpy as np
import pytest

import weebill
from tests.quantizer.models import float_model, operators, relative_error
from tests.support import assert_close, need, node, normal, one_node, run, run_peer
from weebill.dtypes import INT4, UINT4

quantization, ort = need("onnxruntime.quantization"), need("onnxruntime")
Type, Format = quantization.QuantType, quantization.QuantFormat
SHAPE = (2, 3, 20, 24)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, rng):
        self.feeds = iter([{"x": normal(rng, *SHAPE)} for _ in range(4)])

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture
def source(rng, tmp_path, caplog):
    """A small network with every operator that has a quantized form."""
    caplog.set_level(logging.ERROR)
    nodes = [
        node("Conv", "x w0 b0", "c0", pads=[1] * 4),
        node("Relu", "c0", "a0"),
        node("MaxPool", "a0", "p0", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p0 w1", "c1", pads=[1] * 4, group=32),
        node("LeakyRelu", "c1", "a1", alpha=0.1),
        node("GlobalAveragePool", "a1", "mean"),
        node("Sigmoid", "mean", "gate"),
        node("Mul", "a1 gate", "gated"),
        node("Add", "gated p0", "sum"),
        node("ConvTranspose", "sum w2 b2", "up", strides=[2, 2]),
        node("Concat", "up a0", "joined", axis=1),
        node("Conv", "joined w3", "c3"),
        node("AveragePool", "c3", "p3", kernel_shape=[4, 4], strides=[4, 4]),
        node("Reshape", "p3 rows", "flat"),
        node("Gemm", "flat w4 b4", "g", transB=1),
        node("MatMul", "g w5", "logits"),
        node("Softmax", "logits", "y"),
    ]
    shapes = [(32, 3, 3, 3), (32, 1, 3, 3), (32, 16, 2, 2), (16, 48, 1, 1), (64, 30), (64, 10)]
    constants = {f"w{i}": normal(rng, *shape) / np.float32(np.prod(shape[1:]) ** 0.5) for i, shape in enumerate(shapes)}
    constants |= {"b0": normal(rng, 32), "b2": normal(rng, 16), "b4": normal(rng, 64), "rows": np.int64([-1, 30])}
    constants["w5"] /= 4
    (tmp_path / "float.onnx").write_bytes(float_model(nodes, SHAPE, constants, rank=2, opset=21))
    return tmp_path / "float.onnx"


def assert_agrees(path, rng, tolerance):
    """Unoptimised, and with reduced weights, the peer avoids its 16-bit accumulators, which saturate without VNNI."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {"x": normal(rng, *SHAPE)}
    (wanted,) = ort.InferenceSession(path, options).run(None, feed)
    assert wanted.std() > 0.02
    assert np.abs(weebill.load(path).run(feed)["y"] - wanted).max() <= tolerance


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights", "operator"),
    [
        (Format.QDQ, Type.QUInt8, Type.QInt8, "DequantizeLinear"),
        (Format.QDQ, Type.QInt8, Type.QInt8, "DequantizeLinear"),
        (Format.QDQ, Type.QUInt8, Type.QUInt8, "DequantizeLinear"),
        (Format.QDQ, Type.QUInt8, Type.QInt4, "DequantizeLinear"),
        (Format.QDQ, Type.QUInt16, Type.QInt8, "DequantizeLinear"),
        (Format.QOperator, Type.QUInt8, Type.QUInt8, "com.microsoft.QLinearConcat"),
        (Format.QOperator, Type.QUInt8, Type.QInt8, "com.microsoft.QGemm"),
        (Format.QOperator, Type.QInt8, Type.QInt8, "QLinearConv"),
    ],
)
def test_static_forms(source, rng, form, activations, weights, operator, per_channel):
    path = source.with_name("static.onnx")
    options = {"quant_format": form, "activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    quantization.quantize_static(source, path, Reader(rng), reduce_range=form == Format.QOperator, **options)
    assert operators(path)[operator]
    assert_agrees(path, rng, 1.01 / 255)  # This is one quantization step of the output.


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weights", [Type.QUInt8, Type.QInt8])
def test_the_dynamic_form(source, rng, weights, per_channel):
    path = source.with_name("dynamic.onnx")
    quantization.quantize_dynamic(source, path, weight_type=weights, per_channel=per_channel, reduce_range=True)
    assert operators(path).keys() >= {"ConvInteger", "MatMulInteger"}
    assert_agrees(path, rng, 1e-3)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("symmetric", [False, True])
def test_weights_packed_in_blocks(rng, bits, symmetric):
    packed, scale = rng.integers(0, 256, (10, 3, 4 * bits), np.uint8), rng.uniform(0.1, 1, (10, 3)).astype(np.float32)
    zero = None if symmetric else rng.integers(0, 256, (10, -(-3 * bits // 8)), np.uint8)
    inputs, attrs = (normal(rng, 2, 5, 80), packed, scale, zero), {"K": 80, "N": 10, "bits": bits, "block_size": 32}
    model, feed = one_node("com.microsoft.MatMulNBits", *inputs, constant=(1, 2, 3), **attrs)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


def test_a_dynamic_lstm(rng, tmp_path):
    constants = {"w": normal(rng, 2, 32, 12) / 4, "r": normal(rng, 2, 32, 8) / 4}
    lstm = node("LSTM", "x w r", "y", hidden_size=8, direction="bidirectional")
    (tmp_path / "float.onnx").write_bytes(float_model([lstm], (5, 1, 12), constants, rank=4))
    path, feed = tmp_path / "dynamic.onnx", {"x": normal(rng, 5, 1, 12)}
    quantization.quantize_dynamic(tmp_path / "float.onnx", path, reduce_range=True)
    assert operators(path)["com.microsoft.DynamicQuantizeLSTM"]
    assert relative_error(run(path, feed)[0], run_peer(str(path), feed)[0]) < 0.02


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("dtype", "low"), [(INT4, -8), (UINT4, 0)])
@pytest.mark.parametrize("indices", [3, [[0, 8, -1], [2, 2, 5]]])
def test_a_table_quantized_in_blocks(rng, indices, dtype, low, symmetric):
    quantized, zero = (rng.integers(low, low + 16, (9, width)).astype(dtype) for width in (40, 3))
    inputs = quantized, np.array(indices), normal(rng, 9, 3), None if symmetric else zero
    model, feed = one_node("com.microsoft.GatherBlockQuantized", *inputs, constant=(0, 2, 3), block_size=16)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


@pytest.mark.parametrize("bias", [(), (1,), (5,), (1, 1), (1, 5), (3, 1), (3, 5)])
@pytest.mark.parametrize("scales", [(), (1,), (5,)])
def test_the_bias_of_a_quantized_gemm_broadcasts(rng, bias, scales):
    a, b = rng.integers(0, 256, (3, 8), np.uint8), rng.integers(-60, 60, (8, 5), np.int8)
    b_scale, c = np.float32(rng.uniform(0.01, 0.02, scales)), np.int32(rng.integers(-9000, 9000, bias))
    inputs = a, np.float32(0.1), np.uint8(7), b, b_scale, np.zeros(scales, np.int8), c
    model, feed = one_node("com.microsoft.QGemm", *inputs, constant=range(1, 7), alpha=0.5 if bias == (5,) else 1.0)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


@pytest.mark.parametrize(("scales", "zeros"), [((4,), ()), ((), (4,)), ((1,), ())])
def test_a_convolution_may_list_only_its_scales_or_its_zero_points(rng, scales, zeros):
    x, w = rng.integers(0, 256, (1, 6, 5, 5), np.uint8), rng.integers(90, 160, (4, 6, 3, 3), np.uint8)
    weights = w, np.float32(2.0 ** -rng.integers(7, 9, scales)), np.full(zeros, 120, np.uint8)
    inputs = x, np.float32(0.125), np.uint8(128), *weights, np.float32(0.5), np.uint8(100), np.int32([9, -900, 70, 0])
    model, feed = one_node("QLinearConv", *inputs, constant=range(1, 9))
    np.testing.assert_array_equal(run(model, feed)[0], run_peer(model, feed)[0])


@pytest.mark.parametrize("segments", [False, True])
def test_quantized_embeddings_with_their_norm(rng, segments):
    tokens, mask = rng.integers(0, 2, (2, 5), np.int32), np.int32([[1, 1, 1, 0, 0], [1] * 5])
    tables = [rng.integers(0, 256, shape, np.uint8) for shape in ((9, 8), (7, 8), (2, 8), 8, 8)]
    scales, zeros = [*np.float32(rng.uniform(0.01, 0.02, 5))], [*np.uint8(rng.integers(100, 150, 5))]
    if not segments:
        tables[2] = scales[2] = zeros[2] = None
    inputs = tokens * 7, tokens if segments else None, *tables, mask, *scales, *zeros
    constant = [*range(2, 7), *range(8, 18)]
    model, feed = one_node("com.microsoft.QEmbedLayerNormalization", *inputs, constant=constant, outputs=2)
    for got, want in zip(run(model, feed), run_peer(model, feed), strict=True):
        assert_close(got, want)
