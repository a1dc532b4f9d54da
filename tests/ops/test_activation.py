import math

import numpy as np
import pytest

from tests.support import assert_close, kernels_of, normal, one_node, run_op
from weebill import InputError, UnsupportedError
from weebill.dtypes import INT4

erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


CASES = [
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.75}, lambda x: np.clip(x / 4 + 0.75, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ("Sigmoid", {}, sigmoid),
    ("Tanh", {}, np.tanh),
    ("Gelu", {}, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    ("Gelu", {"approximate": "tanh"}, lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
    ("Swish", {"alpha": 1.5}, lambda x: x * sigmoid(1.5 * x)),
    ("Mish", {}, lambda x: x * np.tanh(softplus(x))),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("Softplus", {}, softplus),
    ("Erf", {}, erf),
    ("Exp", {}, np.exp),
    ("Log", {}, np.log),
    ("Sqrt", {}, np.sqrt),
    ("Reciprocal", {}, np.reciprocal),
    ("Neg", {}, np.negative),
    ("Abs", {}, np.abs),
    ("Sign", {}, np.sign),
    ("Floor", {}, np.floor),
    ("Ceil", {}, np.ceil),
    ("Round", {}, np.rint),
    ("Sin", {}, np.sin),
    ("Cos", {}, np.cos),
    ("Atan", {}, np.arctan),
]
cases = pytest.mark.parametrize(("op", "attrs", "reference"), CASES, ids=[case[0] for case in CASES])

LARGE = np.float32([30, 87, 88.5, 89, 200, 2**23 - 0.5, 2**23 + 1, 1e20, 3e37])
SWEEP = np.concatenate([np.arange(-1536, 1537) / 128, LARGE, -LARGE, [np.inf, np.nan]]).astype(np.float32)


@cases
def test_whole_range(isa, op, attrs, reference):
    with np.errstate(all="ignore"):
        want = reference(SWEEP.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run_op(op, SWEEP, opset=24, **attrs), want, rtol=5e-7, atol=8e-7)


@pytest.mark.parametrize(("op", "reference"), [("Sin", np.sin), ("Cos", np.cos)])
def test_angles_of_many_turns(isa, rng, op, reference):
    x = rng.uniform(-20000, 20000, 5001).astype(np.float32)
    x[:999] = rng.choice([-1, 1], 999) * 10 ** rng.uniform(4, 38, 999)
    np.testing.assert_allclose(run_op(op, x), reference(x.astype(np.float64)), rtol=0, atol=3e-7)


@cases
def test_float64(rng, op, attrs, reference):
    x = np.abs(rng.standard_normal((2, 5))) if op in ("Log", "Sqrt") else rng.standard_normal((2, 5)) * 3
    got = run_op(op, x, opset=24, **attrs)
    assert got.dtype == np.float64
    assert_close(got, reference(x), 1e-14)


@pytest.mark.parametrize(
    ("op", "reference"), [("Tanh", np.tanh), ("Erf", erf), ("Elu", np.expm1), ("Sigmoid", sigmoid), ("Exp", np.exp)]
)
def test_small_results_keep_their_digits(isa, op, reference):
    x = -np.geomspace(1e-30, 20, 500).astype(np.float32)
    np.testing.assert_allclose(run_op(op, x), reference(x.astype(np.float64)), rtol=2e-6)


def test_saturation_is_exact(isa):
    x = np.float32([-np.inf, -1e30, -100, 100, 1e30, np.inf])
    for op, low in ("Sigmoid", 0), ("Tanh", -1), ("Erf", -1):
        assert run_op(op, x).tolist() == [low] * 3 + [1] * 3
    assert run_op("Exp", x).tolist()[:2] == [0, 0]
    assert run_op("Gelu", x[1:]).tolist() == [0, 0, *x[3:]]


def test_every_length(isa, rng):
    x = normal(rng, 150)
    whole = run_op("Gelu", x)
    for count in (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 63, 64, 65, 131):
        np.testing.assert_array_equal(run_op("Gelu", x[:count]), whole[:count])


@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
@pytest.mark.parametrize(("low", "high"), [(-1, 2), (None, 2), (-1, None), (None, None), (3, 1)])
def test_clip(dtype, constant, low, high):
    x = np.arange(-5, 6).astype(dtype)
    got = run_op("Clip", x, *[None if bound is None else dtype(bound) for bound in (low, high)], constant=constant)
    assert got.dtype == dtype
    assert got.tolist() == [min(max(v, -9 if low is None else low), 9 if high is None else high) for v in x]


def test_clip_with_attributes():
    model, feed = one_node("Clip", np.float32([-1, 1, 7]), opset=9, min=0.0, max=6.0)
    assert kernels_of(model, feed) == ["elementwise"]
    assert run_op("Clip", np.float32([-1, 1, 7]), opset=9, max=6.0).tolist() == [-1, 1, 6]


def test_refusals():
    with pytest.raises(InputError, match="takes floats, not int32"):
        run_op("Exp", np.int32([1]))
    with pytest.raises(InputError, match="one number"):
        run_op("Clip", np.float32([1, 2]), np.float32([1, 2]))
    with pytest.raises(UnsupportedError, match="sigmoid"):
        run_op("Gelu", np.float32([1]), approximate="sigmoid")


def test_4_bit_values_are_refused_since_a_result_may_not_fit():
    with pytest.raises(InputError, match="not int4"):
        run_op("Neg", np.array([-8], INT4), constant=[0])
