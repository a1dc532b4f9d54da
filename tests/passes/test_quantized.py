"""Quantized graphs after their passes, against the same graphs node by node."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import weebill
from tests.ops.test_chain import Network
from tests.ops.test_conv import random_case
from tests.quantizer.models import relative_error
from tests.support import assert_close, build, kernels_of, node, normal, run
from weebill.costs import TARGETS
from weebill.dtypes import INT4
from weebill.lowering import integer_conv
from weebill.model import Model
from weebill.onnx.reader import read_model
from weebill.ops.conv import Conv
from weebill.ops.quantized import conv as quantized_conv
from weebill.passes import REQUIRED, optimize
from weebill.passes.canonical import normalize
from weebill.steps.quantized import INT8_STORAGE
from weebill.steps.tensor import Tensor
from weebill.steps.weights import Weights, WeightStore

F = np.float32


class Net:
    """Collects the nodes and constants of a graph whose input is "x"."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants = rng, [], {}

    def add(self, op, *inputs, outputs=1, **attrs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs if x is not None]
        results = [f"t{len(self.nodes)}.{index}" for index in range(outputs)]
        self.nodes.append(node(op, names, results, **attrs))
        return results[0] if outputs == 1 else results

    def constant(self, value):
        self.constants[f"c{len(self.constants)}"] = value
        return f"c{len(self.constants) - 1}"

    def rounded(self, x, scale=0.03, zero=np.uint8(120)):  # noqa: B008
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, F(scale), zero), F(scale), zero)

    def weights(self, shape, axis, dtype=np.int8, per_channel=True):
        """Unsigned ones have zero points."""
        count = (shape[axis],) if per_channel else ()
        quantized = self.rng.integers(0, 256, shape, np.uint8).view(dtype)
        scale = np.asarray(self.rng.uniform(0.001, 0.004, count), F)
        zero = np.asarray(self.rng.integers(100, 150, count) * (dtype == np.uint8), dtype)
        return self.add("DequantizeLinear", quantized, scale, zero, axis=axis)

    def check(self, x, *outputs, tolerance=2e-5):
        """Compare, and return the names of the kernels that ran."""
        feed = {"x": x}
        model = build(self.nodes, feed, outputs or self.nodes[-1].outputs, self.constants)
        wanted = Model(optimize(normalize(read_model(model)), REQUIRED)).run(feed).values()
        for want, got, shared in zip(wanted, run(model, feed, threads=1), run(model, feed, threads=3), strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, tolerance)
            assert_array_equal(got, shared)
        return "+".join(kernels_of(weebill.load(model, threads=1), feed))


@pytest.fixture(params=["integers", "floats"])
def arithmetic(request, monkeypatch):
    """Which is faster depends on the CPU, so a test takes each."""
    monkeypatch.setattr(quantized_conv, "float_is_faster", lambda *_: request.param == "floats")
    return request.param


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions_with_random_attributes(isa, arithmetic, rng, op, count):
    kernels = ""
    for trial in range(8):
        x, w, bias, attrs = random_case(rng, count, op != "Conv")
        net, factors = Net(rng), rng.uniform(0.5, 2, (x.shape[1],) + (1,) * count).astype(F)
        source = net.rounded(
            net.add("Mul", "x", factors) if trial % 2 else "x", zero=[np.uint8(77), np.int8(-9)][trial // 4]
        )
        weights = net.weights(w.shape, int(op != "Conv"), np.int8 if trial % 3 else np.uint8, trial != 5)
        y = net.add(op, source, weights, bias, **attrs)
        net.add(["Relu", "HardSwish", "Sigmoid", "Identity"][trial % 4], y)
        kernels += net.check(x)
    assert ("int8" in kernels) == (arithmetic == "integers")
    assert "numpy" not in kernels


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_deconvolution_obeys_the_axis_of_its_scales(isa, arithmetic, rng, group, axis):  # Q3
    for in_channels in (3, 12, 192):
        net, bias = Net(rng), normal(rng, 64 * group)
        net.add(
            "ConvTranspose",
            net.rounded("x"),
            net.weights((in_channels, 64, 2, 2), axis),
            bias,
            strides=[2, 2],
            group=group,
        )
        net.check(normal(rng, 1, in_channels, 3, 4))


def test_a_chain_of_layers_in_bands(isa, arithmetic, rng):
    """Scales of one in 2^k, with weights to match, keep every sum exact, so that no rounding can flip."""
    net, y = Net(rng), "x"
    for kernel, stride in (3, 1), (1, 1), (5, 2), (3, 1):
        weights = net.add("DequantizeLinear", rng.integers(-9, 10, (12, 12, kernel, kernel), np.int8), F(1 / 64))
        y = net.add("Conv", net.rounded(y, 1 / 16), weights, pads=[kernel // 2] * 4, strides=[stride] * 2)
        y = net.add("LeakyRelu", y, alpha=0.25)
    net.check(normal(rng, 2, 12, 150, 61), tolerance=0)


@pytest.mark.parametrize("after", ["Identity", "Relu", "Gelu", "residual"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_matrix_products(isa, rng, after, dtype):
    for op, shape, attrs in ("MatMul", (2, 9, 37), {}), ("Gemm", (70, 37), {}), ("Gemm", (1, 37), {"transB": 1}):
        net, bias = Net(rng), normal(rng, 37)
        source = net.rounded(net.add("Mul", "x", rng.uniform(0.5, 2, 37).astype(F)))
        y = net.add(op, source, net.weights((37, 37), 1 - len(attrs), dtype), bias if op == "Gemm" else None, **attrs)
        net.add("Add", y, "x") if after == "residual" else net.add(after, y)
        assert net.check(normal(rng, *shape)) == "quantize+int8 matmul"


def test_layers_share_an_input_that_others_read_too(isa, rng):
    net = Net(rng)
    source = net.rounded("x")
    products = [net.add("MatMul", source, net.weights((40, 24), 1)) for _ in range(2)]
    assert net.check(normal(rng, 5, 40), *products, source).count("int8 matmul") == 2


@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_dynamic_layers_never_store_their_accumulators(isa, rng, op, dtype):
    net, is_conv = Net(rng), op == "ConvInteger"
    quantized, scale, zero = net.add("DynamicQuantizeLinear", "x", outputs=3)
    weights = rng.integers(0, 256, (20, 9, 3, 3) if is_conv else (13, 20), np.uint8).view(dtype)
    sums = net.add(op, quantized, weights, zero, dtype(5), **({"pads": [1] * 4} if is_conv else {}))
    scales = rng.uniform(0.01, 0.02, (20, 1, 1) if is_conv else 20).astype(F)
    net.add("Mul", net.add("Cast", sums, to=1), net.add("Mul", scale, scales))
    kernels = net.check(normal(rng, 2, 9, 11, 13))
    assert "int8" in kernels
    assert "numpy" not in kernels


@pytest.mark.parametrize("shape", [(45,), (2, 5, 7, 9)])
def test_functions_of_a_quantized_value_become_one_table(isa, rng, shape):
    net = Net(rng)
    x = net.rounded("x")
    gate = net.rounded(net.add("Clip", net.rounded(net.add("Add", x, F([3])), 0.04), F(0), F(6)), 0.025, np.uint8(0))
    net.rounded(net.add("Mul", x, gate), 0.1, np.int8(-90))
    assert net.check(normal(rng, *shape) * 2, tolerance=0) == "requantize"


@pytest.mark.parametrize("zero", [np.uint8(0), np.int8(-128), np.uint16(0), np.array(-8, np.int8).view(INT4)])
def test_saturation_does_the_work_of_a_deleted_relu(isa, rng, zero):
    net = Net(rng)
    net.rounded(net.add("MaxPool", net.add("Conv", "x", np.eye(5, dtype=F)[..., None]), kernel_shape=[1]), 0.1, zero)
    x = normal(rng, 1, 5, 33)
    net.check(x, tolerance=0)
    assert run(build(net.nodes, {"x": x}, net.nodes[-1].outputs, net.constants), {"x": x})[0].min() == 0


def test_quantized_values_that_are_only_moved_stay_floats(rng):
    net = Net(rng)
    quantized = net.add("MaxPool", net.add("QuantizeLinear", "x", F(0.03), np.uint8(99)), kernel_shape=[2, 2])
    net.add("DequantizeLinear", net.add("Transpose", quantized, perm=[0, 1, 3, 2]), F(0.03), np.uint8(99))
    assert "numpy" not in net.check(normal(rng, 1, 5, 6, 7), tolerance=0)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_concat_requantizes(isa, form):  # C5
    feed, zero = {"a": np.uint8([[100]]), "b": np.uint8([[100]])}, np.uint8(0)
    nodes = [node("com.microsoft.QLinearConcat", "s z a s z b t z", "y", axis=1)]
    if form == "QDQ":
        nodes = [node("DequantizeLinear", "a s z", "u"), node("DequantizeLinear", "b t z", "v")]
        nodes += [node("Concat", "u v", "w", axis=1), node("QuantizeLinear", "w s z", "y")]
    assert run(build(nodes, feed, "y", {"s": F(0.1), "t": F(0.01), "z": zero}), feed)[0].tolist() == [[100, 10]]


def test_concat_of_images_with_different_scales(isa, arithmetic, rng):
    net = Net(rng)
    small = net.rounded(net.add("MaxPool", "x", kernel_shape=[2, 2], strides=[2, 2]), 0.01, np.int8(3))
    joined = net.rounded(
        net.add("Concat", net.add("Resize", small, "", F([1, 1, 2, 2])), net.rounded("x", 0.1), axis=1)
    )
    net.add("Conv", joined, net.weights((24, 20, 3, 3), 0), pads=[1] * 4)
    net.check(normal(rng, 1, 10, 20, 28))


def test_weights_in_blocks_or_four_bits(rng):
    net, quantized = Net(rng), rng.integers(-8, 8, (40, 6), np.int8).view(INT4)
    blocked = net.add("DequantizeLinear", quantized, rng.uniform(0.1, 1, (3, 6)).astype(F), axis=0, block_size=16)
    plain = net.add("DequantizeLinear", quantized, rng.uniform(0.1, 1, 6).astype(F), axis=1)
    products = [net.add("MatMul", net.rounded("x"), weights) for weights in (blocked, plain)]
    assert "numpy" not in net.check(normal(rng, 3, 40), *products)


def test_errors_name_the_layer(rng):
    for op, shape, message in ("Conv", (4, 8, 1), "has 5 channels"), ("MatMul", (8, 4), "cannot multiply 1x5x7"):
        net = Net(rng)
        net.add(op, net.rounded("x"), net.weights(shape, 1, per_channel=False))
        net.nodes[-1].name, feed = "head", {"x": normal(rng, 1, 5, 7)}
        with pytest.raises(weebill.InputError, match=f"head.*{message}"):
            run(build(net.nodes, feed, net.nodes[-1].outputs, net.constants), feed)


def test_a_function_after_upsampled_parts_reaches_them_all(rng):
    net = Net(rng)
    image = net.add("MaxPool", "x", kernel_shape=[2, 2])
    joined = net.add("Concat", net.rounded(image, 0.1), net.rounded(image, 0.03), axis=1)
    net.add("Relu", net.add("Resize", joined, "", F([1, 1, 2, 2])))
    net.check(normal(rng, 1, 5, 6, 7), tolerance=0)


@pytest.mark.parametrize("channels", [5, 16, 24, 50, 100, 130])
def test_factors_with_a_unit_scale_as_our_quantizer_writes_them(isa, arithmetic, rng, channels):
    net = Net(rng)
    joined = net.add("Concat", "x", net.add("Relu", "x"), axis=1)
    source = net.rounded(net.add("Mul", joined, rng.uniform(5, 90, (2 * channels, 1, 1)).astype(F)), 1)
    net.add("Conv", source, net.weights((9, 2 * channels, 3, 3), 0), pads=[1] * 4)
    assert "multiply" not in net.check(normal(rng, 1, channels, 14, 17))


@pytest.mark.parametrize(
    ("target", "in_float"),
    [
        ("avx2", {"3x3", "wide 3x3", "narrow"}),
        ("avx512", {"1x1", "3x3", "wide 3x3", "narrow"}),
        ("avxvnni", set()),
        ("vnni", {"narrow"}),
        ("pi4", {"3x3", "wide 3x3"}),
        ("pi5", set()),
    ],
)
def test_which_layers_each_kind_of_cpu_runs_in_float(target, in_float):
    layers = {"1x1": (192, 192, 1, 40), "3x3": (24, 96, 3, 80), "wide 3x3": (128, 128, 3, 28), "narrow": (2, 96, 1, 80)}
    found = set()
    for name, (out_channels, in_channels, kernel, side) in (layers | {"few pixels": (512, 512, 3, 3)}).items():
        conv, x = Conv(node("Conv", "x w", "y", pads=[kernel // 2] * 4)), (1, in_channels, side, side)
        weights = Tensor(np.dtype(np.int8), (out_channels, in_channels, kernel, kernel))
        weights.weights = Weights(WeightStore(), np.zeros(weights.shape, np.int8), weights.shape)
        window, y = conv.geometry(x, weights.shape, None)
        layer = integer_conv.Layer(Tensor(INT8_STORAGE, x), weights)
        if integer_conv.float_is_faster(TARGETS[target], window, 1, layer, y):
            found.add(name)
    assert found == in_float


class QuantizedNetwork(Network):
    """The random image network, with most weights quantized and a rounding after many operators."""

    def rounded(self, x):
        scale, zero = F(self.rng.uniform(0.02, 0.05)), self.pick(np.uint8(128), np.int8(-20), np.uint8(0))
        return super().add("DequantizeLinear", super().add("QuantizeLinear", x, scale, zero), scale, zero)

    def add(self, op, *inputs, **attrs):
        if op.startswith("Conv") and self.pick(True, True, True, False):
            x, weights, bias = inputs
            scale = np.abs(weights).max() / F(127)
            quantized = super().add("DequantizeLinear", np.rint(weights / scale).astype(np.int8), scale)
            inputs = self.rounded(x) if self.pick(True, True, False) else x, quantized, bias
        y = super().add(op, *inputs, **attrs)
        return self.rounded(y) if self.pick(True, False) else y


@pytest.mark.native
@pytest.mark.parametrize("seed", range(16))
def test_random_networks(isa, arithmetic, seed):
    """The last bit of a float can tip a rounding, so a few elements may differ by a step."""
    rng, shape = np.random.default_rng(seed), [(2, 3, 13, 18), (1, 17, 41), (1, 16, 70, 45), (1, 4, 6, 5, 7)][seed % 4]
    network, feed = QuantizedNetwork(rng, shape), {"x": normal(rng, *shape)}
    network.window()
    for _ in range(10):
        network.extend()
    model = build(network.nodes, feed, [network.name], network.constants)
    (wanted,) = Model(optimize(normalize(read_model(model)), REQUIRED)).run(feed).values()
    (found,), (shared,) = (run(model, feed, threads=threads) for threads in (1, 3))
    assert_array_equal(found, shared)
    assert np.array_equal(found, wanted) or relative_error(found, wanted) < 0.005
    assert "numpy" not in kernels_of(model, feed)


def test_a_quantized_model_survives_pickling_and_cloning(arithmetic, rng):
    net, feed = Net(rng), {"x": normal(rng, 1, 8, 6, 6)}
    y = net.add("ConvTranspose", net.rounded("x"), net.weights((8, 5, 3, 3), 1, np.uint8), strides=[2, 2])
    net.add("MatMul", net.rounded(y), net.weights((13, 7), 1))
    model = weebill.load(build(net.nodes, feed, net.nodes[-1].outputs, net.constants))
    (wanted,) = model.run(feed).values()
    for twin in pickle.loads(pickle.dumps(model)), model.clone():
        assert_array_equal(*twin.run(feed).values(), wanted)


@pytest.mark.parametrize("pair", [(64, 64), (-64, -64), (127, 1), (-128, 0), (127, -128), (65, 64), (-128, -1)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_pairs_of_weights_at_the_limit_of_16_bits(isa, rng, pair, transposed):
    """All but the last two pairs take AVX2's 16-bit accumulators. Each must be exact at the highest value."""
    for rows, depth, columns in (1, 2, 1), (7, 67, 17), (16, 200, 40):
        quantized, x = rng.integers(-64, 65, (depth, columns), np.int8), rng.integers(0, 256, (rows, depth)).astype(F)
        last = depth // 2 * 2 - 2
        quantized[last : last + 2, -1], x[0] = pair, 255
        net = Net(rng)
        weights = net.add(
            "DequantizeLinear", quantized.T.copy() if transposed else quantized, F(1), np.int8(rows // 16)
        )
        net.add("Gemm", net.rounded("x", 1, np.uint8(0)), weights, transB=transposed)
        assert "int8 matmul" in net.check(x, tolerance=0)


@pytest.mark.parametrize("arithmetic", ["integers"], indirect=True)
@pytest.mark.parametrize("pair", [(64, 64), (-64, -64), (65, 64), (-128, -1)])
def test_pairs_of_weights_in_a_convolution(isa, arithmetic, rng, pair):
    for group, in_channels, out_channels in (1, 5, 3), (2, 6, 20), (1, 50, 17):
        quantized = rng.integers(-64, 65, (group * out_channels, in_channels, 2, 3), np.int8)
        x = rng.integers(0, 256, (2, group * in_channels, 5, 9)).astype(F)
        quantized[-1, 2:4, 1, 2], x[0] = pair, 255
        net = Net(rng)
        weights = net.add("DequantizeLinear", quantized, F(1))
        net.add("Conv", net.rounded(net.add("Sub", "x", F(9)), 1, np.uint8(9)), weights, group=group, pads=[1] * 4)
        assert "int8 gemm" in net.check(x, tolerance=0)
