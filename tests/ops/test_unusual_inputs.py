"""Empty tensors, unusual ranks and strings give what ONNX Runtime gives. Senseless inputs are refused by name."""

import numpy as np
import pytest

import weebill
from tests.ops.checking import check, ints, refuses
from tests.support import assert_close, build, need, node, normal, one_node, run, run_op, run_peer


def ones(*shape):
    return np.ones(shape, np.float32)


def strings(*items):
    return np.array(items, object)


NAN = np.float32("nan")
AS_ONNX_RUNTIME = [
    ("Resize", [ones(1, 2, 0, 3), None, np.float32([1, 1, 2, 2])], {}),
    ("Resize", [ones(1, 2, 3, 0), None, np.float32([[1, 1, 2, 2]])], {"mode": "linear"}),
    ("Hardmax", [ones(2, 0)], {}),
    ("ArgMax", [ones(0, 0)], {}),
    ("ConvTranspose", [ones(1, 1, 0, 3), ones(1, 2, 3, 3)], {}),
    ("DFT", [ones(1, 0, 1)], {}),
    ("ReduceSum", [np.float32(3), ints(-1)], {}),
    ("Pad", [ones(2), ints(1, 2)[None]], {}),
    ("Compress", [ones(2, 3), np.array([[False, True]])], {"axis": 0}),
    ("ReverseSequence", [strings(*"abcd").reshape(2, 2), ints(2, 1)], {}),
    ("OneHot", [ints(1, 0), np.int64(3), strings("off", "on")], {}),
    ("ScatterND", [strings("a", "b"), ints(1)[None], strings("c")], {}),
    ("Cast", [strings("1.5", "-3.7", " 12 ", "9007199254740993")], {"to": 7}),
    ("Cast", [strings("300", "-1")], {"to": 2}),
    ("Cast", [strings("0", "1", "7")], {"to": 9}),
    ("Cast", [strings("1e3", "-INF", "NaN", "+.5")], {"to": 1}),
    ("CastLike", [strings("1.5"), ones(1)], {}),
]


@pytest.mark.parametrize(("op", "inputs", "attrs"), AS_ONNX_RUNTIME)
def test_as_onnx_runtime(op, inputs, attrs):
    want = run_peer(*one_node(op, *inputs, **attrs))[0]
    for constant in (), range(1, 9), range(9):
        model, feed = one_node(op, *inputs, constant=constant, **attrs)
        np.testing.assert_array_equal(weebill.load(model).run(feed)["y0"], want, strict=True)


@pytest.mark.parametrize("name", ["mul_1.onnx", "sigmoid.onnx", "logreg_iris.onnx"])
def test_the_examples_that_onnx_runtime_ships(rng, name):
    path = need("onnxruntime.datasets").get_example(name)
    model = weebill.load(path)
    feed = {info.name: normal(rng, *info.shape) for info in model.inputs}
    for got, want in zip(model.run(feed).values(), run_peer(path, feed), strict=True):
        if isinstance(want, list):
            got, want = (np.array([[*row.values()] for row in rows]) for rows in (got, want))
        assert_close(got, want)


def test_a_deconvolution_of_no_pixels_may_give_none():
    check(ones(1, 2, 0), "ConvTranspose", ones(1, 1, 0), ones(1, 2, 2), strides=[2])


@pytest.mark.parametrize("split", [None, np.int64(1), ints()])
def test_split_to_sequence_drops_the_axis_of_single_elements(split):
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.testing.assert_array_equal(run_op("SplitToSequence", x, split, keepdims=0), x, strict=True)
    assert [part.shape for part in run_op("SplitToSequence", x, split)] == [(1, 2)] * 3
    assert [part.shape for part in run_op("SplitToSequence", x, ints(1, 1, 1), keepdims=0)] == [(1, 2)] * 3


def test_concat_from_sequence_takes_the_parts_that_concat_takes():
    def joined(*parts, **attrs):
        feed = {f"x{index}": part for index, part in enumerate(parts)}
        nodes = [node("SequenceConstruct", feed, "s"), node("ConcatFromSequence", "s", "y", **attrs)]
        return run(build(nodes, feed, "y"), feed)[0]

    assert joined(ones(0), ones(2, 3), ones(2, 0), ones(2, 1), axis=1).shape == (2, 4)
    assert joined(ones(0, 3), ones(0, 3), axis=-1, new_axis=1).shape == (0, 3, 2)
    with pytest.raises(weebill.InputError, match=r"ConcatFromSequence.*does not fit"):
        joined(ones(2, 3), ones(2, 4), axis=0)
    with pytest.raises(weebill.InputError, match="axis 3 is out of range"):
        joined(ones(2, 3), axis=3, new_axis=1)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attrs"),
    [
        ("must be an integer", "OneHot", [ints(1), NAN, ones(2)], {}),
        ("must be an integer", "HannWindow", [NAN], {}),
        ("must be an integer", "Trilu", [ones(2, 2), NAN], {}),
        ("sides of different lengths", "Einsum", [ones(1, 3)], {"equation": "ii->i"}),
        ("takes numbers", "Range", [np.False_, np.True_, np.True_], {}),
        ("is empty", "ArgMax", [ones(0, 2)], {}),
    ],
)
def test_senseless_inputs_are_refused(message, op, inputs, attrs):
    refuses(message, op, *inputs, **attrs)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attrs"),
    [
        ("not a string", "Reshape", [ones(2), strings("2")], {}),
        ('cannot read "twelve" as float32', "Cast", [strings("twelve")], {"to": 1}),
        ('cannot read "INF" as int64', "Cast", [strings("INF")], {"to": 7}),
    ],
)
def test_strings_that_are_no_numbers_are_refused(message, op, inputs, attrs):
    for constant in (), range(9):
        model, feed = one_node(op, *inputs, constant=constant, **attrs)
        with pytest.raises(weebill.InputError, match=message):
            weebill.load(model).run(feed)
