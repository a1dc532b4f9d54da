import numpy as np
import pytest

from tests.ops.checking import DTYPES, check, ints, refuses, sample


def test_slices_follow_the_specification(rng):
    x = sample(rng, 5, 6)
    for _ in range(60):
        start, end = rng.integers(-9, 9, 2).tolist()
        step = int(rng.choice([1, 2, 3, -1, -2, 2**62]))
        first, last = (value + 6 * (value < 0) for value in (start, end))
        bounds = (
            (np.clip(first, 0, 6), np.clip(last, 0, 6)) if step > 0 else (np.clip(first, 0, 5), np.clip(last, -1, 5))
        )
        check(x[:, list(range(*bounds, step))], "Slice", x, ints(start), ints(end), ints(-1), ints(step))


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_operator_on_each_type(rng, dtype):
    x = sample(rng, 4, 7, dtype=dtype)
    check(x[1:3, 2:], "Slice", x, np.int32([1, 2]), np.int32([3, 2**31 - 1]))
    check([x[:, :2], x[:, 2:2], x[:, 2:]], "Split", x, ints(2, 0, 5), axis=1)


def test_old_forms_and_defaults(rng):
    x = sample(rng, 4, 7)
    check(x[:, 1:-1], "Slice", x, starts=[1], ends=[-1], axes=[1], opset=9)
    check(x[::-1], "Slice", x, ints(-1), ints(2**63 - 1), None, ints(-1))
    check([x[:1], x[1:]], "Split", x, split=[1, 3], opset=11)
    check([x[:2], x[2:]], "Split", x, opset=13)
    check([x[:, :3], x[:, 3:6], x[:, 6:]], "Split", x, axis=-1, num_outputs=3)


def test_errors(rng):
    x = sample(rng, 4, 7)
    refuses("step is 0", "Slice", x, ints(0), ints(1), ints(0), ints(0))
    refuses("differ in length", "Slice", x, ints(0, 0), ints(1))
    refuses("out of range", "Slice", x, ints(0), ints(1), ints(2))
    refuses("cannot split 4", "Split", x, ints(5, -1), outputs=2)
    refuses("num_outputs is 3", "Split", x, num_outputs=3, outputs=2)
