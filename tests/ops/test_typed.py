"""Every element type in the elementwise kernel, and in the kernels that work along an axis."""

import itertools

import numpy as np
import pytest

import weebill
from tests.support import build, kernels_of, node, one_node, run
from tools.fuzz.unoptimised import run_unoptimised
from weebill.dtypes import type_code

INTEGERS = [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32, np.int64]
FLOATS = [np.float32, np.float64]
NUMBERS = INTEGERS + FLOATS
COUNT = 331
"""It leaves a tail after the widest vector, and after a guarded run."""


def values(rng, dtype, *shape, edges=True):
    """Small numbers, with the type's extreme ones among the last few."""
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    if dtype in FLOATS:
        x, extremes = (rng.integers(-40, 40, shape) / 4).astype(dtype), [np.inf, -np.inf, np.nan, -0.0, 1e30]
    else:
        limits = np.iinfo(dtype)
        x = rng.integers(max(limits.min, -40), 40, shape).astype(dtype)
        extremes = [limits.min, limits.max, max(limits.min, -1)]
    if edges:
        x.reshape(-1)[-30:] = rng.choice(np.array(extremes, dtype), min(30, x.size))
    return x


def check_native(op, *inputs, rtol=0, **options):
    """The node runs without NumPy, and gives what its NumPy form does."""
    model, feed = one_node(op, *inputs, **options)
    loaded = weebill.load(model, threads=2)
    want = run_unoptimised(model, feed)["y0"]
    label = f"{op} of {[x.dtype.name for x in feed.values()]}, {options}"
    got = run(model, feed, threads=2)[0]
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    np.testing.assert_allclose(got, want, rtol, err_msg=label)
    if not rtol:
        np.testing.assert_array_equal(loaded.run(feed)["y0"], want, label)
    assert "numpy" not in kernels_of(loaded, feed), label


@pytest.mark.parametrize("dtype", NUMBERS)
def test_arithmetic_and_comparisons(rng, isa, dtype):
    a, b = values(rng, dtype, COUNT), values(rng, dtype, COUNT)
    for op in "Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual":
        check_native(op, a, b)
    for op in "Abs", "Sign", "Relu", "Neg":
        check_native(op, a)
    check_native("Where", values(rng, np.bool_, COUNT), a, b)
    check_native("Clip", a, dtype(3), dtype(20))
    divisor = np.where(b == 0, 7, b).astype(dtype)
    check_native("Div", a, divisor)
    check_native("Mod", a, divisor, fmod=1)
    if dtype in INTEGERS:
        check_native("Mod", a, divisor)
        for op in "BitwiseAnd", "BitwiseOr", "BitwiseXor":
            check_native(op, a, b)
        check_native("BitwiseNot", a)
        for direction in "LEFT", "RIGHT":
            check_native("BitShift", a, b, direction=direction)


def test_logic_and_tests_of_floats(rng, isa):
    a, b = values(rng, np.bool_, 3, COUNT), values(rng, np.bool_, COUNT)
    for op in "And", "Or", "Xor", "Equal":
        check_native(op, a, b)
    check_native("Not", a)
    for dtype in FLOATS:
        check_native("IsNaN", values(rng, dtype, COUNT))
        check_native("IsInf", values(rng, dtype, COUNT), detect_negative=0)


def test_casts_between_all_types(rng, isa):
    for source, target in itertools.permutations([*NUMBERS, np.bool_, np.float16], 2):
        x = values(rng, np.float32 if source == np.float16 else source, 70, edges=source in INTEGERS)
        # ONNX leaves open what a float that is out of an integer's range becomes.
        x = np.abs(x).astype(source) if source not in INTEGERS and np.dtype(target).kind == "u" else x.astype(source)
        model, feed = one_node("Cast", x, to=type_code(np.dtype(target)))
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(run(model, feed)[0], x.astype(target), f"{source} to {target}", strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_and_powers(rng, isa, dtype):
    x, rtol = values(rng, dtype, COUNT), 2e-6 if dtype == np.float32 else 1e-14
    for op in "Exp", "Sqrt", "Floor", "Ceil", "Round", "Reciprocal", "Softsign", "ThresholdedRelu":
        check_native(op, x, rtol=rtol)
    check_native("Exp", np.linspace(-700, 700, COUNT).astype(dtype) / (9 if dtype == np.float32 else 1), rtol=rtol)
    check_native("Pow", np.abs(x), values(rng, dtype, COUNT), rtol=rtol)
    check_native("Pow", x, dtype(0.3), constant=[1], rtol=rtol)
    check_native("Softmax", values(rng, dtype, 5, 70, edges=False), rtol=10 * rtol)
    check_native("ReduceLogSumExp", x[1:].reshape(33, 10), np.int64([1]), constant=[1], rtol=10 * rtol)


def test_whole_powers_are_exact(isa):
    bases, exponents = np.float32(np.arange(1, 12))[:, None], np.float32(np.arange(7))
    np.testing.assert_array_equal(run(*one_node("Pow", bases, exponents))[0], np.float64(bases) ** exponents)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_a_division_by_zero_names_its_node(isa, op):
    feed = {"a": np.arange(600), "b": np.arange(600) - 500}
    with pytest.raises(weebill.InputError, match=f"{op}.*divided by zero"):
        run(build([node(op, "a b", "c"), node("Add", "c a", "y")], feed, "y"), feed)


@pytest.mark.parametrize("shape", [(300, 3), (5, 7), (3, 900), (2, 5000)])
def test_mixed_types_and_broadcasts_are_one_step(rng, isa, shape):
    feed = {"pixels": values(rng, np.uint8, *shape[::-1]), "limit": values(rng, np.int64, shape[0], 1)}
    feed["row"] = values(rng, np.float64, shape[1], edges=False)
    nodes = [node("Transpose", "pixels", "turned"), node("Cast", "turned", "wide", to=7)]
    nodes += [node("Greater", "wide limit", "mask"), node("Where", "mask row zero", "kept")]
    model = build([*nodes, node("Cast", "kept", "y", to=1)], feed, "y", {"zero": np.float64(0)})
    assert kernels_of(model, feed) == ["elementwise"]
    want = np.where(feed["limit"] < feed["pixels"].T, feed["row"], 0).astype(np.float32)
    np.testing.assert_array_equal(run(model, feed, threads=2)[0], want, strict=True)


SHAPES = [
    (7, 3, 1),
    (90, 3, 1),
    (5, 70, 1),
    (150, 19, 1),
    (70, 40, 1),
    (2, 5000, 1),
    (3, 9, 5),
    (2, 1100, 9),
    (2, 6, 600),
]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64, *FLOATS])
def test_along_an_axis(rng, isa, dtype):
    for shape in SHAPES:
        x, middle = values(rng, dtype, *shape, edges=dtype not in FLOATS), np.int64([1])
        small = values(rng, dtype, *shape, edges=False)
        for op in "ReduceSum", "ReduceMax", "ReduceMin":
            check_native(op, x, middle, constant=[1])
        check_native(rng.choice(["ReduceMean", "ReduceL1"]).item(), small, np.int64([0, 1]), constant=[1], rtol=1e-6)
        exclusive, reverse, last = rng.integers(0, 2, 3).tolist()
        check_native("CumSum", x, middle[0], constant=[1], exclusive=exclusive, reverse=reverse)
        for op in "ArgMax", "ArgMin":
            check_native(op, small, axis=1)
            check_native(op, values(rng, dtype, *shape), axis=1, select_last_index=last)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_matrix_products(rng, isa, dtype):
    shapes = [((1, 5), (5, 1)), ((9, 20), (20, 33)), ((70, 3), (3, 130)), ((2, 1, 4, 6), (3, 6, 17)), ((5,), (2, 5, 3))]
    for a, b in [*shapes, ((2, 4, 5), (5,)), ((5,), (5,))]:
        check_native("MatMul", values(rng, dtype, *a, edges=False), values(rng, dtype, *b, edges=False), constant=[1])
    a, b, c = (values(rng, dtype, *shape, edges=False) for shape in [(6, 5), (40, 6), (40,)])
    check_native("Gemm", a, b, c, transA=1, transB=1)
