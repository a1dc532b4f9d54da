"""Holding the error, and what the report says."""

import numpy as np
import pytest

from tests.quantizer.models import draws, float_model, operators, relative_error, result
from tests.support import build, node, normal
from weebill import InputError, quantize_model
from weebill.quantizer.report import LayerReport, Report, judged

SHAPE = (64, 32)


@pytest.fixture
def model(rng):
    """Five rotations. The third works on a signal that rides on a large offset, which is taken off after it."""
    constants = {f"w{i}": np.linalg.qr(normal(rng, 32, 32))[0] for i in range(5)}
    constants |= {"on": np.full(32, 300, np.float32), "off": np.full(32, 300, np.float32) @ constants["w2"]}
    nodes = [node("MatMul", "x w0", "a"), node("MatMul", "a w1", "b"), node("Sum", "b on", "high")]
    nodes += [node("MatMul", "high w2", "touchy"), node("Sub", "touchy off", "c")]
    nodes += [node("MatMul", "c w3", "d"), node("MatMul", "d w4", "y")]
    return float_model(nodes, SHAPE, constants)


def test_the_sensitive_layer_alone_stays_float(model, rng, output):
    report = quantize_model(model, draws(rng, SHAPE, 10), output, max_error=0.05)
    assert report.float_layers == ("touchy",)
    assert "touchy (MatMul)" in str(report)
    assert operators(output)["QuantizeLinear"] == 4
    x = normal(rng, *SHAPE)
    assert report.error == pytest.approx(relative_error(result(output, x), result(model, x)), rel=0.2)
    assert (report.size_before, report.size_after) == (len(model), output.stat().st_size)
    assert min(report.seconds_before, report.seconds_after) > 0


def test_a_tighter_error_leaves_more_in_float(model, rng, output):
    samples = draws(rng, SHAPE, 10)
    reports = [quantize_model(model, samples, output, max_error=limit) for limit in (10, 0.05, 0.01, 0)]
    assert all(report.error <= report.max_error for report in reports)
    counts = [len(report.float_layers) for report in reports]
    assert counts == [0, 1, counts[2], 5]
    assert 1 < counts[2] < 5
    assert "DequantizeLinear" not in operators(output)
    assert not reports[-1].worthwhile
    assert "not worth it" in str(reports[-1])


def test_four_bits_step_back_to_eight(model, rng, output):
    report = quantize_model(model, draws(rng, SHAPE), output, weights_only=True, bits=4, max_error=0.13)
    assert report.error <= 0.13
    assert {"int4 weights", "int8 weights"} <= {layer.form for layer in report.layers}


def test_the_error_comes_from_samples_that_did_not_calibrate(rng, output):
    model = float_model([node("MatMul", "x w", "y")], SHAPE, {"w": normal(rng, 32, 8)})
    small, large = normal(rng, *SHAPE), normal(rng, *SHAPE) * 50
    assert quantize_model(model, [large, large], output, max_error=10).error < 0.03
    assert quantize_model(model, [small, large], output, max_error=10).error > 0.5
    assert "one sample served both" in str(quantize_model(model, [small], output))


def test_a_model_that_draws_random_numbers_cannot_be_measured(rng, output):
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "t"), node("MatMul", "t w", "y")]
    model = float_model(nodes, SHAPE, {"w": normal(rng, 32, 8)})
    with pytest.raises(InputError, match="two runs on one sample differ"):
        quantize_model(model, draws(rng, SHAPE), output)


def test_the_error_of_scores_counts_beside_coordinates(rng, output):
    constants = {"v": normal(rng, 32, 4) * 100, "w": normal(rng, 32, 20), "offset": np.float32(100)}
    constants["back"] = constants["w"].sum(0) * 100
    nodes = [node("MatMul", "x v", "boxes"), node("Sum", "x offset", "high"), node("MatMul", "high w", "touchy")]
    nodes += [node("Sub", "touchy back", "logits"), node("Sigmoid", "logits", "scores")]
    model = float_model([*nodes, node("Concat", "boxes scores", "y", axis=1)], SHAPE, constants)
    samples = draws(rng, SHAPE, 10)
    loose = quantize_model(model, samples, output, max_error=10)
    assert loose.error > 0.1
    assert quantize_model(model, samples, output).float_layers == ("touchy",)


@pytest.mark.parametrize(
    ("last", "message"), [("Sqrt", r'sample 0: .*"y" is all NaN'), ("Relu", "no error can be measured")]
)
def test_outputs_that_hold_nothing_measure_nothing(last, message, rng, output):
    nodes = [node("MatMul", "x w", "a"), node("Sub", "a much", "b"), node(last, "b", "y")]
    model = float_model(nodes, SHAPE, {"w": normal(rng, 32, 8), "much": np.float32(1000)})
    with pytest.raises(InputError, match=message):
        quantize_model(model, draws(rng, SHAPE), output)
    assert not output.exists()


def test_masked_scores_do_not_hide_the_error_of_the_others(rng, output):
    constants = {"w": normal(rng, 32, 32) / 8, "mask": np.triu(np.full((32, 32), -1e9, np.float32), 1)}
    model = float_model([node("MatMul", "x w", "a"), node("Add", "a mask", "y")], (32, 32), constants)
    assert 0.003 < quantize_model(model, draws(rng, (32, 32), 10), output).error <= 0.03


def test_a_sample_may_hold_an_additive_mask(rng, output):
    nodes = [node("MatMul", "x w", "a"), node("Add", "a mask", "b"), node("Softmax", "b", "y")]
    mask = np.triu(np.full((1, 1, 32, 32), -np.inf, np.float32), 1)
    model = build(nodes, {"x": ("f4", (32, 32)), "mask": mask}, "y", {"w": normal(rng, 32, 32) / 8})
    report = quantize_model(model, [{"x": x, "mask": mask} for x in draws(rng, (32, 32), 10)], output)
    assert 0 < report.error <= 0.03
    assert not report.float_layers


@pytest.mark.parametrize(
    ("size", "seconds", "weights_only", "verdict"),
    [
        (300, 0.6, False, None),
        (300, 1.2, False, "no faster on this CPU, only smaller"),
        (990, 1.0, False, "no faster on this CPU, and hardly smaller"),
        (300, 1.0, True, None),
        (990, 1.0, True, "hardly smaller"),
    ],
)
def test_the_report_says_when_it_is_not_worth_it(size, seconds, weights_only, verdict):
    layers = (LayerReport("a\x1b[2J", "Conv", "int8 weights", "as int8, it alone gave an error of 0.5"),)
    report = judged(Report(1000, size, 1.0, seconds, 0.01, 0.02, layers), weights_only)
    assert report.worthwhile == ("not worth it" not in str(report)) == (verdict is None)
    assert (verdict or "") in str(report)
    assert "\x1b" not in str(report)


def test_calibration_samples_do_not_flatter_the_error_that_steers(rng, output):
    """Only the samples that steer without calibrating are too loud for the range."""
    model = float_model([node("MatMul", "x w", "y")], (1, 32), {"w": normal(rng, 32, 32)})
    samples = draws(rng, (1, 32), 30)
    for x in samples[13::5]:
        x *= 100

    def is_far(found, expected):
        return float(relative_error(found["y"], expected["y"]) > 0.2)

    assert quantize_model(model, samples, output, measure=is_far, max_error=0.5).float_layers == ("y",)


def test_copies_of_a_sample_are_not_held_out(model, rng, output):
    samples = draws(rng, SHAPE, 5)
    assert quantize_model(model, [samples[0].copy() for _ in range(10)], output).held_out == 0
    report = quantize_model(model, [x for x in samples for _ in range(3)], output, max_error=10)
    assert report.held_out == 1
    assert "Calibrated on 4 of" in str(report)


def test_views_show_an_error_that_clean_pictures_hide(rng, output, monkeypatch):
    """The offset leaves int8 a few levels of grey, which is enough for black and white."""
    shape = (1, 1, 32, 32)
    nodes = [node("Sum", "x offset", "high"), node("Conv", "high w b", "logits"), node("Sigmoid", "logits", "y")]
    constants = {"offset": np.full(shape, 60, "f4"), "w": np.full((1, 1, 1, 1), 40, "f4"), "b": np.float32([-2420])}
    model = float_model(nodes, shape, constants)
    samples = [np.kron(rng.random((1, 1, 4, 4)) < 0.5, np.ones((8, 8))).astype("f4") for _ in range(10)]
    report = quantize_model(model, samples, output)
    assert (report.measure, report.float_layers) == ("iou", ("logits",))
    monkeypatch.setattr("weebill.quantizer.evaluation.STEERING_VIEWS", 0)
    assert not quantize_model(model, samples, output).float_layers


def test_a_looser_bound_gives_what_the_report_promised(model, rng, output):
    samples = draws(rng, SHAPE, 10)
    report = quantize_model(model, samples, output, max_error=0.01)
    looser = report.looser[-1]
    assert f"--measure relative --max-error {looser.max_error:g} would give" in str(report)
    loose = quantize_model(model, samples, output, measure=looser.measure, max_error=looser.max_error)
    assert loose.size_after / report.size_after == pytest.approx(looser.size, abs=0.15)
    assert looser.size < 0.8


def test_outputs_get_the_measures_that_are_named_for_them(rng, output):
    nodes = [node("MatMul", "x v", "scores"), node("MatMul", "x w", "vector")]
    constants = {"v": normal(rng, 32, 32), "w": normal(rng, 32, 32)}
    model = build(nodes, {"x": ("f4", SHAPE)}, "scores vector", constants)
    report = quantize_model(model, draws(rng, SHAPE, 10), output, measure={"scores": "kl"}, max_error=1e-6)
    assert [finding[:2] for finding in report.errors] == [("scores", "kl"), ("vector", "relative")]
    assert [finding.bound for finding in report.errors] == [1e-6, 0.03]
    assert report.float_layers == ("scores",)
    assert "--measure scores=kl --max-error" in str(report)


def test_a_function_of_the_users_steers_the_search(model, rng, output):
    def largest_gap(quantized, original):
        return np.abs(quantized["y"] - original["y"]).max()

    report = quantize_model(model, draws(rng, SHAPE, 10), output, measure=largest_gap, max_error=0.3)
    assert (report.measure, report.float_layers, report.held_out) == ("largest_gap", ("touchy",), 2)
    assert "--measure" not in str(report)


def test_held_out_samples_that_break_the_bound_steer_and_the_report_says_so(rng, output):
    model = float_model([node("MatMul", "x w", "y")], SHAPE, {"w": normal(rng, 32, 8)})
    samples = draws(rng, SHAPE, 5)
    samples[1] *= 50
    report = quantize_model(model, samples, output)
    assert report.held_out == 0
    assert "had to steer too" in str(report)
    assert relative_error(result(output, samples[1]), result(model, samples[1])) <= 0.03


def test_a_model_that_fails_its_bound_is_not_written(model, rng, output):
    calls = iter([0.0])
    with pytest.raises(InputError, match="nothing is written"):
        quantize_model(model, draws(rng, SHAPE), output, measure=lambda *_: next(calls, 1.0), max_error=0.5)
    assert not output.exists()
