import numpy as np
import pytest

from tests.support import assert_close, kernels_of, normal, one_node, run_op
from weebill import InputError

FUNCTIONS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
}
SHAPES = [
    ((), ()),
    ((17,), (17,)),
    ((5000,), (1,)),
    ((3, 1), (1, 7)),
    ((2, 3, 300, 9), (3, 1, 9)),
    ((2, 1, 33), (4, 1)),
    ((3,), (1, 1, 1)),
    ((0, 3), (1, 3)),
]


@pytest.mark.parametrize("op", FUNCTIONS)
def test_broadcasting(isa, rng, op):
    for shapes in SHAPES:
        a, b = (normal(rng, *shape) for shape in shapes)
        for pair in (a, b), (b, a):
            for constant in (), (shapes.index(b.shape),):
                np.testing.assert_array_equal(run_op(op, *pair, constant=constant), FUNCTIONS[op](*pair))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_nan_and_infinity(isa, op):
    values = np.float32([np.nan, np.inf, -np.inf, 0, 1, -4])
    with np.errstate(all="ignore"):
        want = FUNCTIONS[op](values[:, None], values)
    np.testing.assert_array_equal(run_op(op, values[:, None], values), want)
    for column, value in enumerate(values):
        np.testing.assert_array_equal(run_op(op, values, value, constant=[1]), want[:, column])


def test_prelu(isa, rng):
    x, slope = normal(rng, 2, 3, 19), normal(rng, 3, 1)
    np.testing.assert_array_equal(run_op("PRelu", x, slope), np.where(x < 0, x * slope, x))
    with pytest.raises(InputError, match="slope of shape 2x3x19"):
        run_op("PRelu", slope, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 3, 20])
def test_any_number_of_inputs(rng, count, dtype):
    inputs = [normal(rng, 1 + i % 2, 5).astype(dtype) for i in range(count)]
    for op, reference in ("Sum", np.sum), ("Mean", np.mean), ("Max", np.max), ("Min", np.min):
        assert_close(run_op(op, *inputs), reference(np.broadcast_arrays(*inputs), axis=0))


@pytest.mark.parametrize("power", [1, 2, 3, 4, 0.5, -1, -0.5, 1.7])
def test_constant_powers(rng, power):
    x = np.abs(normal(rng, 21)) + 0.5
    assert_close(run_op("Pow", x, np.float32(power), constant=[1]), x**power, 1e-6)
    assert "numpy" not in kernels_of(*one_node("Pow", x, np.float32(power), constant=[1]))


def test_integers():
    a, b = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])
    assert run_op("Div", a, b).tolist() == [3, -3, -3, 3]
    assert run_op("Mod", a, b).tolist() == [1, 1, -1, -1]
    assert run_op("Mod", a, b, fmod=1).tolist() == [1, -1, 1, -1]
    assert run_op("Add", np.uint8([200]), np.uint8([100])).tolist() == [44]
    assert run_op("Pow", np.int64([3, 2, -1]), np.uint64([39, 0, 3])).tolist() == [3**39, 1, -1]
    assert run_op("Pow", np.int32([-1, 3]), np.uint64([2**63 + 1, 2**63])).tolist() == [-1, 1]
    assert run_op("Pow", np.int32([4, 1]), np.int32([-1, -1])).tolist() == [0, 1]
    assert run_op("Pow", np.int32([4]), np.float32([0.5])).tolist() == [2]


@pytest.mark.parametrize(
    ("op", "a", "b", "message"),
    [
        ("Add", np.ones((2, 3), np.float32), np.ones(2, np.float32), "2x3 and 2 do not broadcast"),
        ("Add", np.float32([1]), np.int64([1]), "float32 and int64"),
        ("Mul", np.array([True]), np.array([True]), "not bool"),
        ("Div", np.int32([1]), np.int32([0]), "divided by zero"),
        ("Mod", np.int32([1]), np.int32([0]), "divided by zero"),
    ],
)
def test_refusals(op, a, b, message):
    with pytest.raises(InputError, match=message):
        run_op(op, a, b)
