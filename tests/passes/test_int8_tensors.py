"""Activations that stay in int8, against the same graphs node by node.

Scales are powers of two, so that the file's float arithmetic is exact, and every value must be equal.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ops.test_conv import random_case
from tests.passes.test_quantized import Net
from tests.support import build, normal, run
from weebill.ops.quantized import conv as quantized_conv

F = np.float32
ZEROS = [np.uint8(121), np.int8(-30), np.uint8(0), np.int8(127)]


@pytest.fixture(autouse=True)
def in_integers(monkeypatch):
    monkeypatch.setattr(quantized_conv, "float_is_faster", lambda *_: False)


class Int8Net(Net):
    def int8(self, x, scale=1 / 32, zero=ZEROS[0]):
        return self.rounded(x, scale, zero)

    def layer(self, x, shape, op="Conv", low=-127, dtype=np.int8, **attrs):
        """A convolution whose results are mostly within 4 of zero."""
        axis, groups = int(op != "Conv"), attrs.get("group", 1)
        quantized = self.rng.integers(low, 128, shape)
        quantized.flat[:: 3 if low == -128 else quantized.size] = low
        zeros = self.rng.integers(-9, 9, shape[axis]) + 128 if dtype == np.uint8 else np.zeros(shape[axis])
        scales = F(2.0 ** -(self.rng.integers(6, 8, shape[axis]) + np.log2(quantized.size / shape[axis]) // 2))
        quantized = (quantized + 128 * (dtype == np.uint8)).astype(dtype)
        weights = self.add("DequantizeLinear", quantized, scales, zeros.astype(dtype), axis=axis)
        bias = F(self.rng.integers(-64, 64, shape[axis] * (groups if axis else 1)) / 64)
        return self.add(op, x, weights, bias, **attrs)

    def pointwise(self, x, out_channels, in_channels, **attrs):
        return self.int8(self.layer(x, (out_channels, in_channels, 1, 1)), **attrs)

    def stages(self, x, *outputs):
        """Compare exactly, and list the stages and kernels that ran."""
        return self.check(x, *outputs, tolerance=0).split("+")


def stays_in_codes(stages):
    return stages.count("quantize") == 1 == stages.count("dequantize") and not {"requantize", "numpy"} & {*stages}


@pytest.mark.every_cpu
@pytest.mark.parametrize("weights", [{}, {"low": -128}, {"low": -60}, {"dtype": np.uint8}], ids=str)
def test_every_edge_of_the_tile_with_an_int8_result(isa, rng, weights):
    for index, channels in enumerate([3, 4, 7, 8, 12, 16, 17, 24, 33, 48, 67]):
        net, in_channels, zero = Int8Net(rng), [3, 16, 21, 40][index % 4], ZEROS[index % 4]
        y = net.int8(net.layer(net.int8("x"), (channels, in_channels, 3, 3), pads=[1] * 4, **weights), zero=zero)
        kernel, strides = [(3, 3), (5, 5), (2, 4)][index % 3], [1 + index % 2] * 2
        y = net.layer(y, (channels, 1, *kernel), group=channels, pads=[2, 1, 1, 2], strides=strides, **weights)
        net.int8(y, zero=ZEROS[index % 3])
        stages = net.stages(normal(rng, 1, in_channels, 2 + index % 4, 2 + index))
        assert stays_in_codes(stages)
        assert "int8 depthwise" in stages


@pytest.mark.every_cpu
@pytest.mark.parametrize("weight", [-128, -127, 127])
@pytest.mark.parametrize("group", [1, 20])
def test_extreme_values_and_weights_never_wrap(isa, rng, weight, group):
    net = Int8Net(rng)
    weights = net.add("DequantizeLinear", np.full((20, 20 // group, 3, 3), weight, np.int8), F(1))
    net.add("Conv", net.int8("x", 1, np.uint8(128)), weights, group=group)
    net.stages(F([-128, 127]).reshape(2, 1, 1, 1) + np.zeros((20, 5, 6), F))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_layers_with_random_attributes_write_int8(isa, rng, op, count):
    for trial in range(6):
        x, w, _, attrs = random_case(rng, count, op != "Conv")
        net = Int8Net(rng)
        net.int8(net.layer(net.int8("x", zero=ZEROS[trial % 4]), w.shape, op, **attrs), zero=ZEROS[trial % 2])
        assert "numpy" not in net.stages(x)


@pytest.mark.every_cpu
@pytest.mark.parametrize("factors", [False, True])
@pytest.mark.parametrize("function", ["Relu", "Clip", "LeakyRelu", "Add"])
def test_functions_and_factors_come_before_the_rounding(isa, rng, function, factors):
    net = Int8Net(rng)
    y = net.layer(net.int8("x"), (19, 8, 1, 1))
    parameters = {"Clip": [F(-0.3), F(1.7)], "Add": [F(0.25)]}.get(function, [])
    y = net.add(function, y, *parameters, **({"alpha": 0.125} if function == "LeakyRelu" else {}))
    y = net.add("Mul", y, F(rng.choice([-2, 0.5, 1, 4], (19, 1, 1)))) if factors else y
    net.pointwise(net.int8(y), 5, 19)
    assert net.stages(normal(rng, 2, 8, 5, 7)) == ["load", "quantize", "int8 gemm", "dequantize", "store"]


def test_huge_results_saturate(isa, rng):
    net = Int8Net(rng)
    net.int8(net.layer(net.int8("x"), (20, 8, 1, 1)), 2.0**-60)
    net.stages(normal(rng, 1, 8, 5, 7))


@pytest.mark.every_cpu
@pytest.mark.parametrize("channels", [5, 16, 24, 83])
def test_a_block_with_a_gate_and_a_residual(isa, rng, channels):
    net = Int8Net(rng)
    source = net.pointwise(net.int8("x"), channels, 4)
    y = net.pointwise(source, channels, channels, zero=ZEROS[1])
    y = net.int8(net.add("Mul", y, net.int8(net.add("Sigmoid", y), 1 / 256, ZEROS[2])), 1 / 64)
    gate = net.pointwise(net.int8(net.add("GlobalAveragePool", y), 1 / 128), channels, channels)
    y = net.int8(net.add("Mul", gate, y), 1 / 16, ZEROS[1])
    net.int8(net.add("Relu", net.add("Add", source, y)), 1 / 8)
    stages = net.stages(normal(rng, 2, 4, 4, 8))
    assert {"table", "int8 mean", "int8 multiply", "int8 add"} <= {*stages}
    assert stages.count("dequantize") == 1


@pytest.mark.every_cpu
@pytest.mark.parametrize("channels", [3, 16, 40, 70])
def test_a_pyramid_splits_pools_upsamples_and_joins_int8_tensors(isa, rng, channels):
    net = Int8Net(rng)
    first, second = net.add("Split", net.pointwise(net.int8("x"), 2 * channels, 4), outputs=2, axis=1, num_outputs=2)
    small = net.int8(net.add("MaxPool", second, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    large = net.add("Resize", net.pointwise(small, channels, channels, scale=1 / 8), "", F([1, 1, 2, 2]))
    joined = net.add("Concat", first, large, net.layer(second, (7, channels, 1, 1)), axis=1)
    net.pointwise(net.int8(joined, 1 / 16, ZEROS[1]), 9, 2 * channels + 7)
    stages = net.stages(normal(rng, 2, 4, 6, 10))
    assert stays_in_codes(stages)
    assert "int8 max pool" in stages


@pytest.mark.parametrize("size", [(3, 5), (4, 7)])
def test_int8_tensors_are_resized_to_the_shape_of_others(isa, rng, size):
    net = Int8Net(rng)
    large = net.pointwise(net.int8("x"), 8, 4)
    small = net.int8(net.add("MaxPool", large, kernel_shape=[7 - size[0], 11 - size[1]]))
    y = net.int8(net.add("Add", large, net.add("Resize", small, "", "", net.add("Shape", large))))
    net.pointwise(y, 5, 8)
    stages = net.stages(normal(rng, 1, 4, 6, 10))
    assert "int8 add" in stages
    assert "numpy" not in stages
    assert stays_in_codes(stages)


def test_int8_tensors_in_strips(isa, rng, strips):
    net = Int8Net(rng)
    source = net.pointwise(net.int8("x"), 24, 4)
    y = net.int8(
        net.layer(net.add("Resize", source, "", F([1, 1, 1, 2])), (24, 24, 3, 3), strides=[1, 2], pads=[1] * 4)
    )
    y = net.int8(net.layer(net.int8(net.add("Add", y, source)), (24, 1, 3, 3), group=24, pads=[1] * 4))
    y = net.int8(net.add("MaxPool", net.int8(net.add("Abs", y)), kernel_shape=[2, 3], strides=[1, 2]))
    net.int8(net.layer(y, (24, 9, 3, 3), "ConvTranspose", strides=[1, 2]))
    assert stays_in_codes(net.stages(normal(rng, 1, 4, 4, 401)))
    assert max(strips) > 1


def test_an_average_pool_keeps_its_floats_in_the_chain(isa, rng):
    net = Int8Net(rng)
    y = net.add("AveragePool", net.pointwise(net.int8("x"), 12, 4), kernel_shape=[2, 2], strides=[2, 2])
    net.pointwise(net.int8(y), 9, 12)
    assert net.stages(normal(rng, 1, 4, 6, 10)).count("load") == 1


@pytest.mark.parametrize("shape", [(1, 4, 6, 10), (0, 4, 6, 10), (2, 4, 1, 1)])
def test_int8_tensors_that_do_not_lie_as_images(isa, rng, shape):
    """A detector's head: they are reshaped, joined, mapped and added, and floats leave the graph in several places."""
    net = Int8Net(rng)
    source = net.pointwise(net.int8("x"), 6, 4)
    rows = net.add("Transpose", net.add("Reshape", source, np.int64([0, 6, shape[2] * shape[3]])), perm=[0, 2, 1])
    joined = net.int8(net.add("Concat", rows, net.int8(net.add("Abs", rows), 1 / 4), axis=1), 1 / 16)
    flat = net.add("Reshape", joined, np.int64([-1, 6]))
    total = net.int8(net.add("Add", flat, net.int8(net.add("Tanh", flat), 1 / 128)), 1 / 8)
    net.stages(normal(rng, *shape), total, source, net.add("Floor", rows), net.add("GlobalAveragePool", rows))


def test_any_scales_give_values_within_one_and_equal_on_every_isa(rng, monkeypatch):
    from weebill._kernels.stream import ISAS

    net, feed = Net(rng), {"x": normal(rng, 1, 24, 20, 20)}
    exact = net.add("Conv", net.rounded("x"), net.weights((40, 24, 3, 3), 0), normal(rng, 40))
    found = []
    for name, output in [(ISAS[0], exact), *[(name, None) for name in ISAS]]:
        monkeypatch.setenv("WEEBILL_ISA", name)
        found += run(build(net.nodes, feed, [output or net.rounded(exact, 0.071)], net.constants), feed)
    steps = np.clip(found[0] / F(0.071), -120, 135)
    assert np.abs(found[1] / F(0.071) - steps).max() < 0.501
    for other in found[2:]:
        assert_array_equal(other, found[1])
