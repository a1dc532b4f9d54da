"""The operators that run in NumPy or are decomposed, on what ONNX's node tests leave open."""

import numpy as np
import pytest

import weebill
from tests.ops.checking import check, ints, refuses
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_op, run_peer

RNG = np.random.default_rng(0)
IMAGES = normal(RNG, 2, 4, 9, 11)
BOXES = np.float32([[0, 0, 21, 17], [-6, -5, 8, 3], [12.5, 7.25, 30, 25], [4, 4, 4.2, 4.1], [40, 40, 50, 50]])
ALIGN = (IMAGES, BOXES, ints(0, 1, 1, 0, 1))
BINS = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
DEFORM = (IMAGES, normal(RNG, 6, 2, 3, 2), 2 * normal(RNG, 2, 24, 5, 10), normal(RNG, 6), normal(RNG, 2, 12, 5, 10))
RNN = (normal(RNG, 5, 3, 4), normal(RNG, 2, 6, 4), normal(RNG, 2, 6, 6), normal(RNG, 2, 12), np.int32([5, 2, 1]))
STEPS = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}

CASES = [
    ("RoiAlign", ALIGN, BINS),
    ("RoiAlign", ALIGN, BINS | {"sampling_ratio": 2}),
    ("RoiAlign", ALIGN, BINS | {"opset": 11}),
    ("RoiAlign", ALIGN, BINS | {"mode": "max", "sampling_ratio": 3}),
    ("MaxRoiPool", (IMAGES, np.c_[np.float32([0, 1, 1, 0, 1]), BOXES]), {"pooled_shape": [3, 2], "spatial_scale": 0.5}),
    ("DeformConv", DEFORM, STEPS | {"group": 2, "offset_group": 2}),
    ("AffineGrid", (normal(RNG, 2, 2, 3), ints(2, 1, 4, 5)), {}),
    ("LpPool", (IMAGES,), STEPS | {"kernel_shape": [3, 2], "p": 3}),
    ("GlobalLpPool", (IMAGES,), {"p": 1}),
    ("Col2Im", (normal(RNG, 2, 12, 50), ints(9, 11), ints(3, 2)), STEPS),
    ("RNN", RNN, {"direction": "bidirectional", "hidden_size": 6, "activations": ["Relu", "Tanh"], "outputs": 2}),
    ("Hardmax", (IMAGES,), {"opset": 11}),
    ("Unique", (RNG.integers(0, 2, (3, 9)),), {"axis": -1, "sorted": 0, "outputs": 4}),
    ("Compress", (IMAGES, RNG.random(20) < 0.5), {"axis": -2}),
    ("ReverseSequence", (IMAGES, ints(3, 0)), {"batch_axis": 0, "time_axis": 1}),
    ("DFT", (normal(RNG, 2, 9, 3, 2), np.int64(12)), {"opset": 17}),
    ("DFT", (normal(RNG, 2, 3, 9, 1),), {"onesided": 1}),
    ("ReduceLogSumExp", (100 * IMAGES,), {"axes": [1, -1], "keepdims": 0, "opset": 13}),
    ("MeanVarianceNormalization", (IMAGES,), {"axes": [1, 3]}),
    ("MelWeightMatrix", (*np.int64([40, 512, 16000]), np.float32(20), np.float32(7600)), {}),
    ("com.microsoft.FusedGemm", (IMAGES[0, 0], IMAGES[1, 1]), {"transB": 1, "activation": "Relu"}),
    ("com.microsoft.FusedGemm", (IMAGES[0, 0], IMAGES[1, 1].T), {"activation": "LeakyRelu", "activation_alpha": 0.3}),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_it_matches_the_peer(op, inputs, options):
    wanted = run_peer(*one_node(op, *inputs, **options))
    for constant in ((), range(9)):
        for got, want in zip(run(*one_node(op, *inputs, constant=constant, **options)), wanted, strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, 2e-5)


@pytest.mark.parametrize(
    ("activation", "parameters"), [("Relu", []), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])]
)
def test_fused_conv_adds_before_its_activation_and_runs_on_kernels(rng, activation, parameters):
    options = {"activation": activation, "pads": [1] * 4} | ({"activation_params": parameters} if parameters else {})
    inputs = IMAGES, normal(rng, 4, 4, 3, 3), normal(rng, 4), normal(rng, *IMAGES.shape)
    model, feed = one_node("com.microsoft.FusedConv", *inputs, constant=(1, 2), **options)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])
    assert "numpy" not in kernels_of(model, feed)


def test_no_boxes_give_no_features():
    assert run_op("RoiAlign", IMAGES, BOXES[:0], ints(), **BINS).shape == (0, 4, 3, 2)


def test_bit_cast_sees_the_bits_of_float16():
    check(np.uint16([0x3C00, 0xC000]), "BitCast", np.float16([1, -2]), to=4, opset=26)
    check(np.float16([1, -2]), "BitCast", np.uint16([0x3C00, 0xC000]), to=10, opset=26)


@pytest.mark.parametrize("shape", [(), (0, 3), (40, 33)], ids=str)
@pytest.mark.parametrize(("source", "target", "to"), [("f4", "i4", 6), ("u4", "f4", 1), ("i8", "f8", 11)])
def test_bit_cast_of_a_view_keeps_every_bit(rng, shape, source, target, to):
    x = np.frombuffer(rng.bytes(16_000), source)[: int(np.prod(shape))].reshape(shape)
    nodes = [node("Transpose", "x", "t"), node("BitCast", "t", "y", to=to)]
    (y,) = run(build(nodes, {"x": x}, "y", opset=26), {"x": x})
    assert (y.dtype, y.shape, y.tobytes()) == (np.dtype(target), shape[::-1], x.T.tobytes())


def test_draws_follow_their_probabilities():
    draws = run_op("Multinomial", np.float32([[0, np.log(3), -np.inf]]), sample_size=4000, seed=1.0)
    assert draws.dtype == np.int32
    np.testing.assert_allclose(np.bincount(draws[0], minlength=3) / 4000, [0.25, 0.75, 0], atol=0.03)
    coins = run_op("Bernoulli", np.tile(np.float32([0, 0.2, 1]), (4000, 1)), seed=1.0)
    np.testing.assert_allclose(coins.mean(0), [0, 0.2, 1], atol=0.03)


def test_indices_and_sizes_are_checked():
    refuses("an image that the batch of 2 does not", "RoiAlign", IMAGES, BOXES[:1], ints(2))
    refuses("too large", "RoiAlign", IMAGES, np.float32([[0, 0, 1e30, 5]]), ints(0))
    refuses("the limit is", "RoiAlign", *ALIGN, sampling_ratio=1 << 20)
    refuses("index 400 is out of range", "MaxUnpool", IMAGES[:1, :1], np.full((1, 1, 9, 11), 400), kernel_shape=[2, 2])
    refuses("out of range", "ReverseSequence", IMAGES, ints(5, 0, 0, 0))
    refuses("offset must have shape", "DeformConv", *DEFORM[:3], group=2)
    refuses("does not hold", "Col2Im", IMAGES[0], ints(9, 11), ints(3, 3))
    refuses("label 4 is out of range", "NegativeLogLikelihoodLoss", IMAGES[..., 0, 0], ints(0, 4))
    refuses("group -1 is out of range", "GroupedMatMul", IMAGES[0, 0, :1, :9], IMAGES[0], ints([-1]), opset=29)
    refuses("not the packed form", "Unpack", np.uint8([1, 2]), np.int64(1 << 40), bits=3, opset=29)
    with pytest.raises(weebill.MemoryLimitError):
        run_op("DFT", normal(RNG, 1, 4, 1), np.int64(1 << 45))
