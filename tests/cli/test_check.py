import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import build, need, node, normal, run
from tests.support.fetching import model_path
from tools.models import catalog
from weebill import load, quantize_model
from weebill.accuracy.difference import Difference, Figures
from weebill.ops import find


def test_saved_results(weebill):
    x = np.load("x.npy")
    np.savez("good.npz", y=-np.exp(x), inner=np.exp(x))
    assert "2 tensors match" in weebill.ok("check one.onnx -i x.npy --reference good.npz")
    np.savez("bad.npz", y=-np.exp(x) * 1.1, inner=np.exp(x) * 1.1, x=x)
    status, out, _ = weebill("check one.onnx --reference bad.npz")
    assert status == 1
    assert '"inner", made by Exp "first/exp", differs by 0.091' in out
    assert "all: largest error 0.27, SQNR 20.8 dB, cosine 1.000000" in out
    weebill.ok("check one.onnx --reference bad.npz --tolerance 0.1")


def test_a_reference_that_checks_nothing_is_refused(weebill):
    np.savez("inputs.npz", x=np.load("x.npy"))
    np.savez("outputs.npz", y=np.load("x.npy"))
    np.savez("other.npz", z=0)
    assert "only inputs" in weebill.refuses("check one.onnx --reference inputs.npz")
    assert "--input" in weebill.refuses("check one.onnx --reference outputs.npz")
    assert '"z"' in weebill.refuses("check one.onnx -i x.npy --reference other.npz")


@pytest.mark.parametrize("dtype", [np.bool_, np.int64, np.uint8])
def test_an_empty_mask_shows_no_agreement(weebill, dtype):
    def status(x):
        Path("m.onnx").write_bytes(build([node("Identity", "x", "y")], {"x": x}, "y"))
        np.savez("mask.npz", x=x, y=x)
        return weebill("check m.onnx --reference mask.npz")[0]

    assert status(np.zeros((1, 8, 8), dtype)) == 3
    assert status(np.eye(8, dtype=dtype)) == 0
    assert status(np.zeros((4, 1), dtype)) == (3 if dtype is np.uint8 else 0)


def test_a_reference_of_zeros_has_no_scale():
    assert Difference(np.float32([1, -3]), np.zeros(2)).describe(0.1).startswith("reaches 3, where")


def test_saving_for_a_device_without_onnxruntime(weebill, monkeypatch):
    need("onnxruntime")
    assert "match ONNX Runtime" in weebill.ok("check one.onnx --shape 1x3x2x2 --save all.npz")
    assert sorted(np.load("all.npz")) == ["inner", "x", "y"]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "--reference" in weebill.refuses("check one.onnx --shape 1x3x2x2")
    assert "2 tensors match" in weebill.ok("check one.onnx --reference all.npz")


def test_the_operator_at_fault_is_named(weebill, monkeypatch):
    need("onnxruntime")
    nodes = [node("Exp", "x", "a"), node("CumSum", "a axis", "b"), node("Neg", "b", "y")]
    Path("sum.onnx").write_bytes(build(nodes, {"x": (np.float32, (5,))}, "y", {"axis": 0}))
    assert "matches" in weebill.ok("check sum.onnx")
    monkeypatch.setattr(find("CumSum"), "plan", lambda self, builder, x, axis: x)
    status, out, _ = weebill("check sum.onnx")
    assert status == 1
    assert '"b", made by CumSum' in out


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.0, -5.0], [1.0, -4.0], 0.25),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan], [1.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1.0], [[1.0]], np.inf),
        ([5000], [5001], np.inf),
        ([], [], 0),
    ],
)
def test_difference(found, expected, error):
    assert Difference(np.array(found), np.array(expected)).amount == error


def test_the_usual_figures():
    figures = Figures.of(np.array([3.0, 4.0]) * 1e200, np.array([0.0, 4.0]) * 1e200)
    assert figures == pytest.approx((3e200, 20 * np.log10(4 / 3), 0.8))


@pytest.mark.parametrize(
    ("x", "factor", "verdict"),
    [
        ([1e-6, 2e-6], 1, "agrees"),
        ([1e-30, 2e-30], 1.0001, "agrees"),
        ([1e-6, 2e-6], -1, "differs"),
        ([1e-9, 2e-9], -1, "inconclusive"),
        ([0, 0], 1, "inconclusive"),
        ([np.nan, np.inf], 1, "inconclusive"),
        ([], 1, "inconclusive"),
    ],
)
def test_outputs_that_hold_little_or_nothing(weebill, x, factor, verdict):
    x = np.float32(x)
    Path("m.onnx").write_bytes(build([node("Abs", "x", "y")], {"x": x}, "y"))
    np.savez("small.npz", x=x, y=x * np.float32(factor))
    status, out, _ = weebill("check m.onnx --reference small.npz")
    assert status == {"agrees": 0, "differs": 1, "inconclusive": 3}[verdict]
    assert out.splitlines()[-1].startswith(verdict)


def test_a_reference_that_lacks_an_output_settles_only_a_difference(weebill):
    a = np.int64([[2, 3]])
    np.savez("half.npz", a=a, b=a, sum=a + a)
    status, out, _ = weebill("check two.onnx --reference half.npz")
    assert (status, 'lacks the output "product"' in out) == (3, True)
    np.savez("half.npz", a=a, b=a, sum=a)
    assert weebill("check two.onnx --reference half.npz").status == 1


@pytest.mark.parametrize(("names", "gain", "status"), [("x noise y", 1, 0), ("x noise y", 1.1, 1), ("x y", 1, 3)])
def test_random_draws_are_taken_from_the_reference(weebill, rng, names, gain, status):
    x, noise = normal(rng, 2, 50)
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "y")]
    Path("m.onnx").write_bytes(build(nodes, {"x": x}, "y"))
    tensors = {"x": x, "noise": noise, "y": (x + noise) * np.float32(gain)}
    np.savez("drawn.npz", **{name: tensors[name] for name in names.split()})
    assert weebill("check m.onnx --reference drawn.npz").status == status


def test_a_recurrent_layer_that_rounds_inside_is_no_fault(weebill, rng):
    need("onnxruntime")
    constants = {name: rng.integers(-64, 64, (1, 8, 32), np.int8) for name in "wr"}
    constants |= {"scale": np.float32([0.01]), "zero": np.int8([0])}
    inputs = ["x", "w", "r", *[""] * 5, *["scale", "zero"] * 2]
    nodes = [node("com.microsoft.DynamicQuantizeLSTM", inputs, "y", hidden_size=8)]
    Path("m.onnx").write_bytes(build(nodes, {"x": ("f4", (9, 2, 8))}, "y", constants))
    status, out, _ = weebill("check m.onnx")
    assert status == 0 or (status == 3 and "cannot be pinned" in out)


def detections(rng, scores, anchors):
    boxes = rng.random((1, 4, anchors), np.float32) * 640
    return np.concatenate([boxes, rng.random((1, scores, anchors), np.float32) ** 8], 1)


@pytest.mark.parametrize(("scores", "anchors"), [(80, 300), (80, 21), (2, 300)])
@pytest.mark.parametrize(("order", "noun"), [((0, 1, 2), "rows"), ((0, 2, 1), "columns")])
def test_scores_beside_coordinates_are_judged_on_their_own_scale(weebill, rng, scores, anchors, order, noun):
    x = detections(rng, scores, anchors)
    wrong = np.concatenate([x[:, :4], 1 - x[:, 4:]], 1).transpose(order)
    Path("same.onnx").write_bytes(build([node("Transpose", "x", "y", perm=order)], {"x": x}, "y"))
    np.savez("wrong.npz", x=x, y=wrong)
    status, out, _ = weebill("check same.onnx --reference wrong.npz")
    assert status == 1
    assert f"{noun} 4 to {scores + 3} are over" in out


def test_the_worst_channel_is_named_and_a_silent_one_raises_no_alarm(rng):
    expected = normal(rng, 1, 8, 20, 20) * np.float32([30, 30, 1e-7, 0, 30, 2, 30, 30])[:, None, None]
    found = expected + normal(rng, 1, 8, 20, 20) * 1e-5
    assert Difference(found, expected).amount < 2e-3
    found[0, 5] = expected[0, 5] * 1.0099
    assert (
        Difference(found, expected).describe(2e-3) == "differs by 0.0099 of its scale; channel 5 is over the tolerance"
    )


@pytest.mark.parametrize("hidden", [-1e4, -1e9, np.finfo("f").min])
def test_masked_scores_do_not_set_the_scale(rng, hidden):
    scores, mask = normal(rng, 4, 100), np.float32(hidden) * (rng.random((4, 100)) < 0.3)
    assert Difference(scores * np.float32(1.0001) + mask, scores + mask).amount < 2e-3
    assert Difference(scores * np.float32(1.1) + mask, scores + mask).amount > 2e-3
    assert Difference(scores + np.roll(mask, 1), scores + mask).amount > 0.9


@pytest.mark.parametrize("zero", ["", "zero"])
def test_accumulators_that_onnx_runtime_can_saturate_are_no_fault(weebill, rng, zero):
    need("onnxruntime")
    nodes = [
        node("MatMulInteger", ["x", "w", "", zero], "sums"),
        node("QLinearMatMul", "x s u w s zero t u", "quantized"),
    ]
    constants = {"w": rng.integers(64, 128, (64, 16), np.int8), "zero": np.int8(-3), "u": np.uint8(0)}
    x = rng.integers(200, 256, (4, 64), np.uint8)
    np.save("high.npy", x)
    Path("u8s8.onnx").write_bytes(
        build(nodes, {"x": x}, "sums quantized", constants | {"s": np.float32(1), "t": np.float32(8192)})
    )
    assert "2 tensors match" in weebill.ok("check u8s8.onnx -i high.npy")


@pytest.fixture
def rounded(rng):
    """A model that rounds twice, in q.onnx, and a reference whose first rounding of a tie went the other way."""
    nodes = [node("QuantizeLinear", "x step zero", "quantized"), node("DequantizeLinear", "quantized step zero", "a")]
    nodes += [node("MatMul", "a w", "b"), node("QuantizeLinear", "b step zero", "more")]
    nodes += [node("DequantizeLinear", "more step zero", "y")]
    constants = {"step": np.float32(0.25), "zero": np.uint8(128), "w": normal(rng, 16, 16)}
    x = normal(rng, 8, 16) * 2
    x[0, 0] = 10.125
    Path("q.onnx").write_bytes(build(nodes, {"x": x}, "y", constants))
    names, beyond = ["quantized", "a", "b", "more", "y"], x.copy()
    beyond[0, 0] += 1e-5
    return dict(zip(names, run(build(nodes, {"x": x}, names, constants), {"x": beyond}), strict=True), x=x)


@pytest.mark.parametrize(
    ("names", "status"), [("x quantized a b more y", 0), ("x quantized more y", 0), ("x y", 3), ("x b y", 3)]
)
def test_a_tie_that_rounds_the_other_way_agrees_where_the_reference_shows_it(weebill, rounded, names, status):
    np.savez("tie.npz", **{name: rounded[name] for name in names.split()})
    found, out, _ = weebill("check q.onnx --reference tie.npz")
    assert found == status
    assert ("with --save" if status else 'apart from rounding ties, first in "quantized"') in out


@pytest.mark.parametrize(
    ("names", "culprit", "spoil"),
    [
        ("x quantized a b more y", "b", lambda b: b * 1.01),
        ("x quantized a b more y", "quantized", lambda quantized: quantized + 1),
        (
            "x quantized a b more y",
            "more",
            lambda quantized: quantized + 2 * (quantized == quantized.min()).astype(np.uint8),
        ),
        ("x quantized a b more y", "y", lambda y: y * 1.01),
        ("x y", "y", lambda y: -y),
        ("x y", "y", lambda y: y + 5),
    ],
)
def test_rounding_excuses_no_fault(weebill, rounded, names, culprit, spoil):
    np.savez("bad.npz", **{name: rounded[name] for name in names.split()} | {culprit: spoil(rounded[culprit])})
    status, out, _ = weebill("check q.onnx --reference bad.npz")
    assert status == 1
    assert f'unlike bad.npz: "{culprit}"' in out


@pytest.mark.parametrize(
    ("indices", "status"),
    [([3, 1, 0], 0), ([1, 3, 4], 0), ([1, 1, 0], 1), ([1, 3, 2], 1), ([0, 1, 3], 1), ([1, 3, 9], 1)],
)
def test_ties_may_come_in_another_order(weebill, indices, status):
    x = np.float32([2, 5, 1, 5, 2])
    nodes = [node("TopK", "x k", "top indices"), node("Gather", "names indices", "y")]
    Path("top.onnx").write_bytes(build(nodes, {"x": x}, "top indices y", {"k": [3], "names": np.arange(10.0, 20)}))
    np.savez("ties.npz", x=x, top=np.float32([5, 5, 2]), indices=indices, y=np.add(indices, 10.0))
    found, out, _ = weebill("check top.onnx --reference ties.npz")
    assert found == status
    assert ('"indices", made by TopK' if status else 'apart from the order of ties, first in "indices"') in out


@pytest.mark.parametrize(("wrong", "status"), [(np.float32([0, 1e-6, 0]), 0), (np.float32([0, 1, 0]), 1)])
def test_a_tie_may_fall_the_other_way_in_fused_steps_alone(weebill, monkeypatch, wrong, status):
    """Only a run that does not give "gate" fuses it into a Swish, and here that is a little off, or much."""
    x = np.float32([30, 30, 20])
    nodes = [node("Sigmoid", "x", "gate"), node("Mul", "x gate", "a"), node("ArgMax", "a", "best")]
    Path("m.onnx").write_bytes(
        build([*nodes, node("Gather", "names best", "y")], {"x": x}, "y", {"names": np.float32([5, 6, 7])})
    )
    np.savez("first.npz", x=x, gate=np.ones(3, "f"), best=[0], y=np.float32([5]))
    monkeypatch.setattr(find("Swish"), "plan", find("Swish").plan_numpy)
    monkeypatch.setattr(find("Swish"), "evaluate", lambda self, x: x * (1 + wrong))
    found, out, _ = weebill("check m.onnx --reference first.npz")
    assert (found, "the order of ties" in out) == (status, not status)


@pytest.mark.parametrize(("top", "status"), [([4, 5], 0), ([3, 5], 1)])
def test_an_unsorted_top_may_come_in_any_order(weebill, top, status):
    x = np.float32([4, 5, 1, 3])
    nodes = [node("TopK", "x k", "top indices", sorted=0)]
    Path("top.onnx").write_bytes(build(nodes, {"x": x}, "top indices", {"k": [2]}))
    np.savez("any.npz", x=x, top=np.float32(top), indices=[0, 1])
    assert weebill("check top.onnx --reference any.npz").status == status


@pytest.mark.full
@pytest.mark.parametrize(("name", "shape"), [("mobilenetv2_qdq", None), ("minilm_q", (1, 64)), ("minilm_q", (2, 100))])
def test_real_int8_models_agree_and_spoilt_outputs_never_do(weebill, rng, name, shape):
    need("onnxruntime")
    feed = catalog.feed(name, shape)
    np.savez("feed.npz", **feed)
    weebill.ok("check -i feed.npz --save all.npz", model_path(name))
    with np.load("all.npz") as saved:
        tensors = dict(saved)
    name_of_output = [*tensors][len(feed)]
    y = tensors[name_of_output]
    for spoilt in y * np.float32(1.1), y + normal(rng, *y.shape) * np.float32(0.15 * y.std()):
        for others, statuses in (tensors, [1]), (feed, [1, 3]):
            np.savez("spoilt.npz", **others | {name_of_output: spoilt})
            assert weebill("check --reference spoilt.npz", model_path(name)).status in statuses


@pytest.fixture
def embedders(weebill, rng):
    """float.onnx, and files whose weights are rounded finely and coarsely."""
    w = normal(rng, 32, 16)
    for name, step in {"float": 1e-6, "fine": 0.005, "ruined": 2}.items():
        model = build(
            [node("MatMul", "x w", "embedding")], {"x": ("f4", (8, 32))}, "embedding", {"w": w // step * step}
        )
        Path(f"{name}.onnx").write_bytes(model)
    Path("samples").mkdir()
    for index in range(6):
        np.save(f"samples/{index}.npy", normal(rng, 8, 32))
    np.save("zeros.npy", np.zeros((8, 32), np.float32))


@pytest.mark.usefixtures("embedders")
@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fine.onnx --samples samples", 0, 'cosine (1 - cosine) in "embedding"'),
        ("fine.onnx", 0, "on random inputs"),
        ("ruined.onnx --samples samples", 1, "over its bound"),
        ("ruined.onnx --samples samples --measure embedding=cosine --tolerance 0.9", 0, "at most 0.9"),
        ("fine.onnx --samples samples --tolerance 0.0001", 1, "relative"),
        ("ruined.onnx -i zeros.npy", 3, "finds nothing"),
        ("one.onnx", 1, 'lacks "embedding"'),
    ],
)
def test_what_a_quantized_file_costs(weebill, line, status, words):
    found, out, _ = weebill(f"check {line} --against float.onnx")
    assert (found, words in out) == (status, True), out


@pytest.mark.usefixtures("embedders")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--samples samples", "go with --against"),
        ("--against ./fine.onnx", "the model itself"),
        ("--against float.onnx --measure psnr", "there is no measure 'psnr'"),
        ("--against float.onnx --measure y=kl", 'no output "y"'),
        ("--against float.onnx --measure boxes", "4 coordinates"),
        ("--against float.onnx --samples samples -i zeros.npy", "not both"),
    ],
)
def test_refusals_of_a_measure(weebill, line, message):
    assert message in weebill.refuses(f"check fine.onnx {line}")


@pytest.mark.every_cpu
@pytest.mark.parametrize("gain", [1, 1e4])
def test_float16_shows_its_cost_and_names_a_layer_that_overflows(weebill, rng, gain):
    nodes = [node("Conv", "x u", "a"), node("Relu", "a", "b"), node("Conv", "b v", "loud"), node("Relu", "loud", "c")]
    constants = {
        name: normal(rng, 16, 16, 1, 1) * np.float32(n) for name, n in zip("uvw", (1, gain, 1 / gain), strict=True)
    }
    x = normal(rng, 1, 16, 12, 12)
    model = build([*nodes, node("Conv", "c w", "y")], {"x": x}, "y", constants)
    Path("m.onnx").write_bytes(model)
    np.savez("feed.npz", x=x)
    np.savez("float.npz", x=x, y=run(model, {"x": x})[0])
    real = load(model, precision="float16").precision == "float16"
    status, out, _ = weebill(f"check m.onnx --precision float16 {'-i feed.npz' if real else '--reference float.npz'}")
    assert status == (real and gain > 1)
    assert ("this CPU computes in float32" in out) != real
    assert (f'Conv "loud" {"overflows" if real else "would overflow"}' in out) == (gain > 1)
    costs_three_digits = out.startswith("y  differs by 0.0") and re.search(r"all: .* SQNR 6\d\.\d dB", out) is not None
    assert (costs_three_digits and "matches float32" in out) == (real and gain == 1)


@pytest.mark.parametrize(("gain", "status"), [(1, 0), (1.2, 1)])
def test_a_tie_inside_a_block_quantized_product_is_no_fault(weebill, rng, gain, status):
    x, w = np.rint(normal(rng, 40, 32) * 3), normal(rng, 32, 16)
    x[:, 0], x[0, 1], w[0] = 127, 20.4999, 0
    Path("float.onnx").write_bytes(build([node("MatMul", "x w", "y")], {"x": x}, "y", {"w": w}))
    quantize_model("float.onnx", None, "q.onnx", dynamic=True)
    other = x.copy()
    other[0, 1] = 20.5001
    np.savez("tie.npz", x=x, y=load("q.onnx").run({"x": other})["y"] * np.float32(gain))
    assert (weebill("check q.onnx --reference tie.npz").status == 1) == status
