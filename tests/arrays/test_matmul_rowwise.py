import tracemalloc

import numpy as np
import pytest

from tests.arrays import reference
from tests.arrays.reference import WIDTHS, assert_same
from tests.support import assert_close, guarded, normal
from weebill import InputError, matmul_rowwise, quantize_rowwise

BITS = pytest.mark.parametrize("bits", [8, 4, 2])


@BITS
def test_against_the_reference(isa, rng, bits):
    for index, columns in enumerate((*WIDTHS, 256, 257)):
        rows, queries = (1, 3, 16, 17, 37)[index % 5], (1, 2, 4, 5, 16, 18, 3)[index % 7]
        packed, x = quantize_rowwise(normal(rng, rows, columns) - 1, bits), normal(rng, queries, columns)
        out = guarded(np.full((queries, rows), np.nan, np.float32))
        assert matmul_rowwise(guarded(x), guarded(packed), bits, out=out) is out
        assert_close(out, x.astype(float) @ reference.dequantize_rowwise(packed, bits, columns).T)


@BITS
def test_a_result_depends_on_neither_the_other_queries_nor_the_threads(isa, rng, bits):
    packed, x = quantize_rowwise(normal(rng, 1500, 200), bits), normal(rng, 3, 7, 200)
    y = matmul_rowwise(x, packed, bits, threads=3)
    assert_close(y, x.astype(float) @ reference.dequantize_rowwise(packed, bits, 200).T)
    assert_same(matmul_rowwise(x, packed, bits, threads=1), y)
    assert_same(matmul_rowwise(x[1, 2], packed, bits), y[1, 2])


def test_any_layout_of_either_argument(rng):
    packed, x = quantize_rowwise(normal(rng, 20, 21)), normal(rng, 3, 21)
    want = matmul_rowwise(x, packed)
    for _ in range(2):
        for table in (packed, np.pad(packed, ((0, 0), (3, 2)))[:, 3:-2], np.asfortranarray(packed)):
            for queries in (x, np.pad(x, ((0, 0), (3, 2)))[:, 3:-2], np.asfortranarray(x), np.float64(x), x.tolist()):
                assert_same(matmul_rowwise(queries, table), want)
    assert_same(matmul_rowwise(x, packed[::-1]), want[:, ::-1])


@pytest.mark.parametrize(("queries", "rows", "columns"), [(0, 3, 8), (2, 0, 8), (2, 3, 0)])
def test_empty_arrays(queries, rows, columns):
    packed = quantize_rowwise(np.ones((rows, columns), np.float32))
    assert_same(matmul_rowwise(np.ones((queries, columns), np.float32), packed), np.zeros((queries, rows), np.float32))


def test_a_query_that_is_not_finite_spoils_only_its_own_results(isa, rng):
    packed, x = quantize_rowwise(normal(rng, 5, 40)), normal(rng, 3, 40)
    x[0, 39], x[2, 0] = np.nan, np.inf
    assert np.isfinite(matmul_rowwise(x, packed)).sum(1).tolist() == [0, 5, 0]


@BITS
@pytest.mark.parametrize("field", ["scale", "bias"])
def test_a_damaged_row_is_named(isa, rng, bits, field):
    packed, kind = quantize_rowwise(normal(rng, 40, 32), bits), np.float32 if bits == 8 else np.float16
    packed[[21, 30], 32 * bits // 8 :] = kind([np.inf, 0] if field == "scale" else [1, np.nan]).view(np.uint8)
    with pytest.raises(InputError, match=f"row 21 of packed is damaged, or not of {bits} bits"):
        matmul_rowwise(normal(rng, 32), packed, bits)


def test_wrong_arguments_are_refused(rng):
    packed, x = quantize_rowwise(normal(rng, 6, 8), 4), normal(rng, 8)
    shared = np.zeros(8, np.float32)
    for arguments, options, message in [
        ((x, packed, 3), {}, "bits must be 8, 4 or 2"),
        ((x[:6], packed, 4), {}, "x has 6 columns, but packed rows of 8 bytes at 4 bits hold 7 to 8"),
        ((x, packed), {}, "x has 8 columns, but packed rows of 8 bytes at 8 bits hold 0"),
        ((x, packed[:, :3], 4), {}, "a scale and a bias alone take 4"),
        ((x, packed[0], 4), {}, "packed must have 2 dimensions, but has shape 8"),
        ((x, packed.view(np.int8), 4), {}, "packed must be uint8"),
        ((x[0], packed, 4), {}, "x must have at least one dimension"),
        ((np.arange(8), packed, 4), {}, "x must hold floats"),
        ((x, packed, 4), {"out": np.zeros((1, 6), np.float32)}, "out must be float32 of shape 6"),
        ((shared, packed, 4), {"out": shared[:6]}, "out overlaps x"),
        ((x, packed, 4), {"threads": 0}, "threads"),
    ]:
        with pytest.raises(InputError, match=message):
            matmul_rowwise(*arguments, **options)


def test_the_table_is_never_unpacked(rng):
    packed, x = np.tile(quantize_rowwise(normal(rng, 100, 256)), (50, 1)), normal(rng, 256)
    matmul_rowwise(x, packed)
    tracemalloc.start()
    try:
        matmul_rowwise(x, packed)
        assert tracemalloc.get_traced_memory()[1] < packed.nbytes / 20
    finally:
        tracemalloc.stop()
