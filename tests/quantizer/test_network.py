"""Whole convolutional networks: int8 throughout, corrected biases, and the choices for a target."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.quantizer.models import assert_portable, draws, float_model, relative_error, result
from tests.support import node, normal
from weebill import quantize_model
from weebill.onnx.reader import read_model
from weebill.passes import optimize
from weebill.passes.canonical import normalize
from weebill.quantizer.bias import common_shift

SHAPE = (1, 32, 12, 12)


def weights(rng, out_channels, in_channels):
    return normal(rng, out_channels, in_channels, 1, 1) / np.float32(in_channels**0.5)


def silu_layer(x, w, y):
    return [node("Conv", [x, w], f"{y}0"), node("Sigmoid", f"{y}0", f"{y}1"), node("Mul", [f"{y}0", f"{y}1"], y)]


def test_a_block_stays_int8_through_its_split_sum_pool_and_concat(rng, output):
    nodes = [*silu_layer("x", "u", "a"), node("Split", "a", "left right", axis=1), *silu_layer("right", "v", "b")]
    nodes += [node("Add", "right b", "sum"), node("MaxPool", "sum", "pool", kernel_shape=[3, 3], pads=[1] * 4)]
    nodes += [node("Concat", "left sum pool", "all", axis=1), node("Conv", "all w", "y")]
    constants = {"u": weights(rng, 64, 32), "v": weights(rng, 32, 32), "w": weights(rng, 32, 96)}
    model = float_model(nodes, SHAPE, constants)
    report = quantize_model(model, draws(rng, SHAPE, 10), output, max_error=0.1, target="pi5")
    assert not report.float_layers

    nodes = optimize(normalize(read_model(output))).nodes
    assert [each.inputs[0] for each in nodes if each.op in ("weebill.Convert", "weebill.Requantize")] == ["x"]
    assert sum(each.op == "weebill.LookUp" for each in nodes) == 2
    x = normal(rng, *SHAPE).clip(-3, 3)
    assert relative_error(result(output, x), result(model, x)) < 0.05
    assert_portable(output, x, result(model, x), 0.05)


def test_biases_make_up_for_what_rounding_always_loses(rng, output):
    """The input is mostly at a level that lies between 0 and the first step, so its rounding is no noise."""

    def draw():
        return np.where(rng.random(SHAPE) < 0.02, 100, 0.15).astype(np.float32)

    w = np.abs(weights(rng, 32, 32))
    model = float_model([node("Conv", "x w", "y")], SHAPE, {"w": w})
    quantize_model(model, [draw() for _ in range(8)], output, max_error=1)
    x = draw()
    shift = (result(output, x) - result(model, x)).mean((0, 2, 3))
    assert np.abs(shift).max() < 0.1 * 0.15 * w.sum(1).min()


def test_only_a_shift_that_the_samples_share_is_corrected(rng):
    shared, own = normal(rng, 500), normal(rng, 8, 500)
    assert_allclose(common_shift(shared + own / 100), shared, atol=0.02)
    assert np.linalg.norm(common_shift(own)) < 0.3 * np.linalg.norm(own.mean(0))
    assert not common_shift(np.zeros((3, 4))).any()


@pytest.mark.parametrize(("target", "form"), [("pi5", "float16"), ("pi4", "float")])
def test_a_layer_steps_back_to_float16_where_the_target_has_it(target, form, rng, output):
    """The middle layer's input has rare values that are far larger than the others, which are all that is kept."""
    nodes = [node("Conv", "x u", "a"), node("Sum", "a spikes", "b"), node("Conv", "b v", "touchy")]
    nodes += [node("Mul", "touchy mask", "c"), node("Conv", "c w", "y")]
    constants = {name: weights(rng, 32, 32) for name in "uvw"}
    constants["spikes"] = np.zeros(SHAPE, np.float32)
    constants["spikes"][..., 0] = 200 * rng.choice([-1, 1], SHAPE[:3])
    constants["mask"] = np.float32(constants["spikes"] == 0)
    report = quantize_model(
        float_model(nodes, SHAPE, constants), draws(rng, SHAPE, 10), output, target=target, max_error=0.06
    )
    assert report.float_layers == ("touchy",)
    assert report.layers[1].form.endswith("float16") == (form == "float16")
    listed = read_model(output).graph.metadata.get("weebill.float16_layers", "[]")
    assert json.loads(listed) == (["touchy"] if form == "float16" else [])
    assert f"on {target}" in str(report)


@pytest.mark.parametrize(("target", "is_int8"), [("pi5", True), ("generic", False)])
def test_a_layer_is_int8_only_for_a_target_that_gains_by_it(target, is_int8, rng, output):
    shape = (1, 64, 32, 32)
    model = float_model([node("Conv", "x w", "y", pads=[1] * 4)], shape, {"w": normal(rng, 64, 64, 3, 3)})
    report = quantize_model(model, draws(rng, shape, 3), output, target=target, max_error=1)
    assert (report.layers[0].form == "int8") == is_int8 == report.worthwhile
