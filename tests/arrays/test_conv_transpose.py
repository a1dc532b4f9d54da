import gc
import pickle
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.arrays.reference import assert_same
from tests.support import assert_close, guarded, need, normal, run_op
from weebill import ConvTranspose, InputError, MemoryLimitError, conv_transpose
from weebill.arrays.conv_transpose import _Layer
from weebill.steps.weights import Weights


def with_layer(x, weight, bias=None, *, out=None, **attributes):
    return ConvTranspose(weight, bias, **attributes)(x, out=out)


BOTH = pytest.mark.parametrize("function", [conv_transpose, with_layer])


def random_case(rng, rank):
    """Arrays, attributes, and the crop at the start and at the end of each axis that those mean."""
    group = int(rng.choice([1, 1, 1, 2, 3, 17]))
    in_channels, out_channels = (1, 1) if group == 17 else rng.choice([1, 2, 3, 7, 8, 17, 33], 2)
    kernel, strides, dilations = rng.integers(1, 5, rank), rng.integers(1, 4, rank), rng.choice([1, 1, 2, 3], rank)
    size, extra = rng.integers(1, [0, 40, 10, 5][rank], rank), rng.integers(0, np.maximum(strides, dilations))
    if rng.random() < 0.2:
        kernel, dilations, extra = strides, np.ones(rank, int), np.zeros(rank, int)
    attributes = {"strides": strides, "dilations": dilations, "output_padding": extra, "group": group}
    whole = (size - 1) * strides + (kernel - 1) * dilations + 1 + extra
    crop, mode = rng.integers(0, np.minimum(whole, 5)), rng.choice(["pads", "shape", "VALID", "UPPER", "LOWER"])
    if mode == "pads":
        before = rng.integers(0, crop + 1)
        attributes["pads"] = [*before, *(crop - before)]
    elif mode == "shape":
        before, attributes["output_shape"] = (crop + 1) // 2, whole - crop
    elif mode == "VALID" or (whole < size * strides).any():
        before, crop, attributes["auto_pad"] = 0 * crop, 0 * crop, "VALID"
    else:
        crop, attributes["auto_pad"] = whole - size * strides, f"SAME_{mode}"
        before = (crop + (mode == "LOWER")) // 2
    x = normal(rng, rng.integers(1, 3), group * in_channels, *size)
    weight = normal(rng, group * in_channels, out_channels, *kernel)
    bias = normal(rng, group * out_channels) if rng.random() < 0.7 else None
    return (x, weight, bias), attributes, (..., *map(slice, before, whole - crop + before))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_attributes_against_pytorch(isa, rng, rank):
    torch = need("torch")
    reference = getattr(torch.nn.functional, f"conv_transpose{rank}d")
    for _ in range(60):
        arrays, attributes, kept = random_case(rng, rank)
        strides, extra, dilations = (attributes[name].tolist() for name in ("strides", "output_padding", "dilations"))
        tensors = [None if array is None else torch.from_numpy(array).double() for array in arrays]
        want = reference(*tensors, strides, 0, extra, attributes["group"], dilations).numpy()[kept]
        x, weight, bias = (None if array is None else guarded(array) for array in arrays)
        got = conv_transpose(x, weight, bias, out=guarded(np.full(want.shape, np.nan, np.float32)), **attributes)
        assert_close(got, want)
        assert_same(with_layer(x, weight, bias, **attributes), got)


@BOTH
def test_it_gives_the_bits_of_a_model(isa, rng, function):
    x, weight, bias = normal(rng, 2, 6, 9, 7), normal(rng, 6, 5, 4, 3), normal(rng, 10)
    attributes = {"strides": [2, 3], "pads": [1, 0, 2, 1], "group": 2, "kernel_shape": [4, 3]}
    want = run_op("ConvTranspose", x, weight, bias, constant=(1, 2), **attributes)
    assert_same(function(x, weight, bias, **attributes), want)


@BOTH
def test_lists_and_single_numbers(function):
    assert function([[[1, 2, 3]]], [[[1, 1, 1]]], strides=2).tolist() == [[[1, 1, 3, 2, 5, 3, 3]]]
    assert function([[[1, 2, 3]]], [[[1, 1, 1]]], [10], strides=np.int8(2), pads=1).tolist() == [[[11, 13, 12, 15, 13]]]
    assert function([[[1, 2, 3]]], [[[1, 1, 1]]], strides=[2], output_shape=[1, 1, 6]).tolist() == [
        [[1, 3, 2, 5, 3, 3]]
    ]


def test_new_weights_in_the_same_array_count_but_a_layer_keeps_its_own(isa, rng):
    x, weight, bias = normal(rng, 1, 4, 5, 5), normal(rng, 4, 3, 2, 2), normal(rng, 3)
    first, layer = conv_transpose(x, weight, bias, strides=2), ConvTranspose(weight, bias, strides=2)
    weight *= -2
    bias *= -2
    assert_same(conv_transpose(x, weight, bias, strides=2), -2 * first)
    assert_same(layer(x), first)


def test_a_layer_packs_once_and_plans_once_for_each_shape(rng, monkeypatch):
    weight, packings, pack = normal(rng, 8, 16, 3, 3), [], Weights.pack
    inputs = [normal(rng, 1, 8, *size) for size in [(4, 6), (9, 12), (12, 9)]]
    wanted = [conv_transpose(x, weight, strides=2) for x in inputs]
    monkeypatch.setattr(Weights, "pack", lambda *arguments: packings.append(1) or pack(*arguments))
    layer = ConvTranspose(weight, strides=2)
    for x, want in zip(inputs * 2, wanted * 2, strict=True):
        assert_same(layer(x), want)
    (model,) = layer._layer._idle
    assert (len(packings), model.stats().plan_misses, model.stats().plan_hits) == (1, 3, 3)


def test_the_function_keeps_its_stream_and_plans_but_no_array(rng, monkeypatch):
    layers, run = [], _Layer.run
    monkeypatch.setattr(_Layer, "run", lambda layer, *arguments: layers.append(layer) or run(layer, *arguments))
    for _ in range(3):
        arrays = [normal(rng, 1, 2, 5), normal(rng, 2, 3, 2)]
        arrays.append(conv_transpose(*arrays, strides=11, dilations=13))
    ((model,),) = [layer._idle for layer in set(layers)]
    assert (model.stats().plan_misses, model.stats().plan_hits) == (1, 2)
    references = [weakref.ref(array) for array in arrays]
    del arrays
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_layer_pickles_before_and_after_its_first_call(rng):
    x, layer = normal(rng, 1, 4, 5, 5), ConvTranspose(normal(rng, 4, 9, 3, 3), normal(rng, 9), strides=2, pads=1)
    fresh, want = pickle.dumps(layer), layer(x)
    for data in (fresh, pickle.dumps(layer)):
        assert_same(pickle.loads(data)(x), want)


@BOTH
def test_every_layout_and_float_type(rng, function):
    arrays = [np.float32(np.float16(normal(rng, *shape))) for shape in [(2, 4, 5, 6), (4, 3, 3, 2), (3,)]]
    want = function(*arrays, strides=2)
    for change in (
        np.asfortranarray,
        np.float64,
        np.float16,
        lambda a: a.astype(">f4"),
        lambda a: a[::-1].copy()[::-1],
    ):
        assert_same(function(*map(change, arrays), strides=2), want)
    for out in (np.zeros_like(want), np.zeros_like(want, order="F"), np.zeros((2, 7, *want.shape[2:]), "f")[:, 2:5]):
        assert function(*arrays, strides=2, out=out) is out
        assert_same(out, want)


@BOTH
def test_empty_batches_and_channels(function):
    def ones(*shape):
        return np.ones(shape, np.float32)

    assert function(ones(0, 2, 3, 3), ones(2, 4, 2, 2), strides=2).shape == (0, 4, 6, 6)
    assert function(ones(1, 2, 3), ones(2, 0, 2)).shape == (1, 0, 4)
    assert function(ones(1, 0, 2), ones(0, 2, 2), [1, 2]).tolist() == [[[1, 1, 1], [2, 2, 2]]]


def test_threads_change_nothing_and_may_call_at_once(rng):
    weights = [normal(rng, 16, 24, 4, 4) for _ in range(3)]
    inputs = [normal(rng, 1, 16, 30 + index, 40) for index in range(3)]
    attributes = {"strides": 2, "pads": 1}
    wanted = [[conv_transpose(x, weight, threads=1, **attributes) for weight in weights] for x in inputs]
    layer, start = ConvTranspose(weights[0], threads=2, **attributes), threading.Barrier(4)

    def work(worker):
        start.wait()
        for turn in range(9):
            i, j = (worker + turn) % 3, turn // 3
            assert_same(layer(inputs[i]), wanted[i][0])
            assert_same(conv_transpose(inputs[i], weights[j], threads=[None, 2, 3][j], **attributes), wanted[i][j])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.native
@pytest.mark.parametrize(
    ("shape", "weight", "group"),
    [
        ((1, 8, 100_000), (8, 8, 4), 1),
        ((1, 8, 400, 250), (8, 1, 2, 2), 1),
        ((1, 8, 400, 250), (8, 1, 4, 4), 8),
        ((1, 8, 250, 20, 20), (8, 2, 3, 3, 3), 1),
    ],
)
def test_no_temporary_has_the_size_of_the_input(rng, shape, weight, group):
    x, weight = normal(rng, *shape), normal(rng, *weight)
    layer = ConvTranspose(weight, strides=2, group=group, threads=1)
    out = layer(x)
    tracemalloc.start()
    layer(x, out=out)
    conv_transpose(x, weight, strides=2, group=group, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes // 20
    assert 0 < layer._layer._idle[0].stats().arena_bytes < x.nbytes // 2


@BOTH
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones((1, 3, 5, 5))}, "x has 3 channels, but weight expects 4"),
        ({"x": np.ones((4, 5, 5))}, "x has shape 4x5x5, but weight has 4 dimensions"),
        ({"x": np.ones((1, 4, 5, 5), int)}, "x must hold floats"),
        ({"x": np.ones((1, 4, 0, 5))}, "shape 1x4x0x5"),
        ({"weight": np.ones((4, 2))}, "weight must have two axes of channels and a kernel"),
        ({"weight": np.ones((4, 2, 0, 3))}, "weight must have"),
        ({"weight": None}, "weight must hold floats"),
        ({"bias": np.ones(3)}, "bias has shape 3, but there are 2 output channels"),
        ({"group": 3}, "does not split into 3 groups"),
        ({"group": 0}, "group must be 1 or more"),
        ({"group": 1.0}, "group must be a whole number"),
        ({"strides": (2, 0)}, "strides must be"),
        ({"strides": (2, 2, 2)}, "strides must be a whole number, or 2 of them"),
        ({"strides": (2.0, 2)}, "strides must be"),
        ({"dilations": 2**40}, "dilations must be"),
        ({"pads": (1, 1)}, "pads must be a whole number, or 4 of them"),
        ({"pads": -1}, "pads must be"),
        ({"pads": 4}, "leaves an output of size"),
        ({"output_padding": "1"}, "output_padding must be"),
        ({"output_shape": (1, 2, 3)}, "output_shape must be"),
        ({"kernel_shape": 2}, "kernel_shape is"),
        ({"auto_pad": "SAME"}, "auto_pad"),
        ({"auto_pad": None}, "auto_pad must be a string"),
        ({"threads": 0}, "threads must be"),
        ({"out": np.ones((1, 2, 7, 7))}, "out must be float32 of shape 1x2x7x7"),
        ({"out": np.ones((1, 2, 7, 8), np.float32)}, "out must be float32 of shape 1x2x7x7"),
        ({"out": np.broadcast_to(np.float32(0), (1, 2, 7, 7))}, "out must be writeable"),
    ],
)
def test_wrong_arguments(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(**{"x": np.ones((1, 4, 5, 5)), "weight": np.ones((4, 2, 3, 3))} | arguments)


def test_an_out_that_overlaps_an_input():
    arrays = {"x": np.ones((1, 1, 1), np.float32), "weight": np.ones((1, 1, 1), np.float32), "bias": np.float32([1])}
    for name, array in arrays.items():
        with pytest.raises(InputError, match=f"out overlaps {name}"):
            conv_transpose(**arrays, out=array.reshape(1, 1, 1))
    with pytest.raises(InputError, match="out overlaps x"):
        with_layer(**arrays, out=arrays["x"])


@BOTH
def test_a_result_too_large_for_memory(function):
    with pytest.raises(MemoryLimitError):
        function(np.ones((1, 1, 2, 2), np.float32), np.ones((1, 1, 1, 1), np.float32), strides=2**27)
