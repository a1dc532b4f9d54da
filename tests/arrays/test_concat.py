import numpy as np
import pytest

from tests.arrays.reference import assert_same
from tests.support import guarded
from weebill import InputError, concat

DTYPES = ["?", "i1", "u2", "f2", "f4", "i8", "c8", "c16"]


def filled(rng, shape, dtype):
    dtype = np.dtype(dtype)
    data = rng.integers(0, 2 if dtype.kind == "b" else 256, int(np.prod(shape)) * dtype.itemsize, np.uint8)
    return guarded(data.view(dtype).reshape(shape))


def strided(rng, shape, dtype):
    """An array of that shape, with gaps, reversed axes and another order at random."""
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 1, 2, -1], len(shape))
    whole = filled(
        rng, [shape[axis] * abs(step) + rng.integers(2) for axis, step in zip(order, steps, strict=True)], dtype
    )
    view = whole[tuple(slice(None, None, step) for step in steps)]
    return view[tuple(slice(shape[axis]) for axis in order)].transpose(np.argsort(order))


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_axis_and_strides(rng, dtype):
    for _ in range(60):
        shape = list(rng.choice([0, 1, 1, 2, 3, 5, 17, 40], rng.integers(1, 4)))
        axis, make = int(rng.integers(-len(shape), len(shape))), strided if rng.random() < 0.6 else filled
        parts = []
        for length in rng.choice([0, 1, 1, 2, 3, 9, 33], rng.integers(1, 6)):
            shape[axis] = length
            parts.append(make(rng, shape, dtype))
        want = np.concatenate(parts, axis)
        assert_same(concat(parts, axis), want)
        out = strided(rng, want.shape, dtype)
        assert concat(parts, axis, out=out) is out
        assert_same(out, want)


@pytest.mark.parametrize("dtype", ["i1", "u2", "f4", "i8"])
def test_many_columns(isa, rng, dtype):
    for rows, count in [(16, 16), (37, 2), (1, 300), (300, 70), (531, 133), (20, 1100)]:
        parts = list(filled(rng, (count, rows, 1), dtype))
        assert_same(concat(parts, 1), np.concatenate(parts, 1))
        parts[count // 3], parts[count // 2] = filled(rng, (rows, 3), dtype), filled(rng, (rows, 2), dtype)[::-1, :1]
        want = np.concatenate(parts, 1)
        assert_same(concat(parts, 1, out=guarded(np.zeros_like(want))), want)


def test_parts_of_every_width(isa, rng):
    parts = [filled(rng, (19, width), "u1") for width in (*range(140), 8191, 8192, 8257)]
    assert_same(concat(parts, 1), np.concatenate(parts, 1))


@pytest.mark.parametrize("threads", [1, 3])
def test_large_parts_in_several_layouts(isa, rng, threads):
    x = filled(rng, (3, 200, 200), "f4")
    for axis in range(3):
        parts = [x, x.transpose(0, 2, 1), x[::-1, :, ::-1], np.broadcast_to(x[0, 0], x.shape), x]
        for _ in range(2):
            assert_same(concat(parts, axis, threads=threads), np.concatenate(parts, axis))


def test_whatever_numpy_takes():
    x = np.arange(6, dtype=np.int16).reshape(2, 3)
    odd = np.zeros(2, [("pad", "u1"), ("x", "i2", 3)])
    odd["x"] = x
    swapped, fortran = x.astype(">i2"), np.asfortranarray(x)
    for parts in (
        [x],
        [x, x.astype("f4"), x > 2],
        [swapped] * 2,
        [x.tolist(), x],
        [odd["x"], x],
        [fortran] * 2,
        x[None],
    ):
        for axis in (0, -1, None):
            assert_same(concat(parts, axis), np.concatenate(parts, axis))
    assert concat([fortran] * 2).flags.f_contiguous
    assert not np.shares_memory(concat([x]), x)


def test_out_may_lie_between_the_inputs_but_not_on_them():
    whole = np.arange(24).reshape(4, 6)
    want = whole[:, :3].copy()
    assert_same(concat([whole[:, :1], whole[:, 1:3]], 1, out=whole[:, 3:]), want)
    for part in (whole[:, 2:4], whole.view(np.uint8)[:, -2:]):
        with pytest.raises(InputError, match=r"out overlaps arrays\[1\]"):
            concat([whole[:, :1], part], 1, out=whole[:, 3:])


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([], {}, "arrays is empty"),
        (3, {}, "must be a sequence"),
        ([np.ones(())] * 2, {}, "axis 0 is out of range for 0 dimensions"),
        ([np.ones(2)], {"axis": 1.0}, "axis must be a whole number"),
        ([np.ones((2, 3)), np.ones((2, 4))], {}, r"arrays\[1\] has shape 2x4 and arrays\[0\] 2x3"),
        ([np.ones((2, 3)), np.ones(2)], {"axis": 1}, r"arrays\[1\] has shape 2 "),
        ([np.ones(2, object)] * 2, {}, r"arrays\[0\] must be numeric"),
        ([np.ones(2), ["a"]], {}, r"arrays\[1\] must be numeric"),
        ([np.ones(2)], {"out": np.ones(3)}, "out must be float64 of shape 2"),
        ([np.ones(2)], {"out": np.ones(2, "f4")}, "out must be float64"),
        ([np.ones(2)], {"out": np.broadcast_to(1.0, 2)}, "out must be writeable"),
    ],
)
def test_wrong_arguments(arrays, options, message):
    with pytest.raises(InputError, match=message):
        concat(arrays, **options)
