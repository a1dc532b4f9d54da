import numpy as np
import pytest

import weebill
from tests.ops.checking import DTYPES, check, refuses, sample
from tests.support import kernels_of, one_node, run
from weebill.dtypes import type_code


@pytest.mark.parametrize("source", DTYPES)
def test_every_pair_of_types(rng, source):
    x = sample(rng, 3, 5, dtype=source)
    for target in DTYPES:
        check(x.astype(target), "Cast", x, to=type_code(np.dtype(target)))
        check(x.astype(target), "CastLike", x, np.zeros(1, target))


@pytest.mark.parametrize("target", [np.float32, np.int32, np.bool_])
def test_masks_and_positions_have_a_kernel(rng, target):
    x = rng.integers(-(2**63), 2**63, 9001) >> rng.integers(0, 64, 9001)
    x[:2] = 0, 1 << 40
    model, feed = one_node("Cast", x, to=type_code(np.dtype(target)))
    assert kernels_of(model, feed) == ["elementwise"]
    np.testing.assert_array_equal(run(model, feed, threads=2)[0], x.astype(target), strict=True)


@pytest.mark.every_cpu
def test_halves_have_a_kernel_that_rounds_to_even(isa):
    halves = np.arange(2**16 - 1).astype(np.uint16).view(np.float16)
    floats = np.float32(halves)
    ties = (floats[:0x7BFF] + floats[1:0x7C00]) / 2
    edges = np.float32([65519.996, 65520, -1e10, 1e-40, np.nan])
    floats = np.concatenate([floats, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), edges])
    for x, target in (halves, np.dtype(np.float32)), (floats, np.dtype(np.float16)):
        model, feed = one_node("Cast", x, to=type_code(target))
        assert "numpy" not in kernels_of(model, feed)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(run(model, feed, threads=2)[0], x.astype(target), strict=True)


def test_floats_truncate_and_integers_wrap():
    check(np.int32([-1, 0, 1, 2]), "Cast", np.float32([-1.9, -0.5, 1.9, 2]), to=6)
    check(np.int8([-56, 1]), "Cast", np.int64([200, 257]), to=3)
    check(np.array([False, False, True, True]), "Cast", np.float32([0, -0.0, 1e-45, np.nan]), to=9)


@pytest.mark.parametrize(("code", "name"), [(16, "bfloat16"), (22, "int4"), (99, "number 99")])
def test_other_types_are_unsupported(code, name):
    refuses(name, "Cast", np.float32([1]), to=code, error=weebill.UnsupportedError)
