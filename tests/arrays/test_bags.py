import tracemalloc

import numpy as np
import pytest

from tests.arrays import reference
from tests.arrays.reference import WIDTHS, assert_same
from tests.support import assert_close, guarded, need, normal
from weebill import InputError, dequantize_rowwise, embedding_bag, quantize_rowwise

BITS = pytest.mark.parametrize("bits", [8, 4, 2])
MODES = {"sum": np.sum, "mean": np.mean, "max": np.max}


@BITS
@pytest.mark.parametrize("mode", [*MODES, "weights"])
def test_against_the_reference(isa, rng, bits, mode):
    for columns in WIDTHS:
        packed = quantize_rowwise(normal(rng, 30, columns) - 1, bits)
        offsets = np.array([0, 1, 1, 3, 3, 4, 40, 60], [np.int32, np.int64][columns % 2])
        indices = np.append(rng.integers(0, 30, 59), 29).astype([np.int32, np.int64][columns // 2 % 2])
        rows, weights = reference.dequantize_rowwise(packed, bits, columns)[indices], normal(rng, 60)
        options = {"weights": guarded(weights)} if mode == "weights" else {"mode": mode}
        bags = np.split(rows * weights[:, None] if mode == "weights" else rows, offsets[1:])
        want = np.array([MODES.get(mode, np.sum)(bag, 0) if len(bag) else np.zeros(columns) for bag in bags])
        for last in (False, True):
            out = guarded(np.full((8 - last, columns), np.nan, np.float32))
            arrays = guarded(packed), guarded(indices), guarded(offsets)
            embedding_bag(*arrays, bits=bits, columns=columns, include_last_offset=last, out=out, **options)
            assert_close(out, want[: 8 - last])
            assert not out[[1, 3]].any()


@BITS
@pytest.mark.parametrize("weighted", [False, True])
def test_equal_to_pytorch(isa, rng, bits, weighted):
    torch = need("torch")
    peer = getattr(torch.ops.quantized, f"embedding_bag_{'byte' if bits == 8 else f'{bits}bit'}_rowwise_offsets")
    for columns in (8, 64, 200):
        packed, indices = quantize_rowwise(normal(rng, 500, columns), bits), rng.integers(0, 500, 900)
        offsets, weights = np.sort(np.append(rng.integers(0, 900, 40), 0)), normal(rng, 900) if weighted else None
        arrays = map(torch.from_numpy, (packed, indices, offsets))
        want = peer(*arrays, per_sample_weights=torch.from_numpy(weights) if weighted else None).numpy()
        assert_close(embedding_bag(packed, indices, offsets, bits=bits, weights=weights), want, 1e-6)


@pytest.fixture
def table(rng):
    return quantize_rowwise(normal(rng, 10, 70))


@pytest.mark.parametrize("mode", MODES)
def test_empty_bags_are_zeros(table, mode):
    assert_same(embedding_bag(table, [], [0, 0], mode=mode), np.zeros((2, 70), np.float32))
    assert_same(embedding_bag(table[:0], np.zeros((3, 0), int), mode=mode), np.zeros((3, 70), np.float32))
    assert embedding_bag(table, [1], [], mode=mode).shape == (0, 70)
    assert embedding_bag(table, [], [0], mode=mode, include_last_offset=True).shape == (0, 70)


def test_two_dimensional_indices_are_one_bag_a_row_on_any_thread_count(table, rng):
    indices, weights = rng.integers(0, 10, (7, 3000), np.uint8).T, normal(rng, 7, 3000).T
    want = embedding_bag(table, indices.ravel(), np.arange(3000) * 7, weights=weights.ravel(), threads=1)
    for _ in range(3):
        assert_same(embedding_bag(table, indices, weights=weights, threads=3), want)


def test_a_slice_of_a_memory_map_is_read_in_place(table, tmp_path):
    wide = np.memmap(tmp_path / "table", np.uint8, "w+", shape=(1 << 20, 101))
    wide[-10:, 3:81] = table
    wide.flush()
    mapped = np.memmap(tmp_path / "table", np.uint8, "r", shape=wide.shape)[:, 3:81]
    tracemalloc.start()
    got = embedding_bag(mapped, [[len(mapped) - 1], [len(mapped) - 10]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(got, dequantize_rowwise(table[[9, 0]]))
    assert peak < 100_000


@pytest.mark.parametrize(
    ("indices", "offsets", "options", "message"),
    [
        ([1, 2, 3, 4, 5], [0, 3, 2, 5], {}, r"offsets\[2\] is out of order"),
        ([1, 2], [-1, 1], {}, r"offsets\[0\]"),
        ([1, 2], [0, 3], {}, r"offsets\[1\]"),
        ([1, 2], [0, 2**32], {"include_last_offset": True}, r"offsets\[1\]"),
        ([1, 2], [], {"include_last_offset": True}, "offsets are empty"),
        ([1, 10, 11], [0], {}, r"indices\[1\] is 10, out of range for a table of 10 rows"),
        (np.int32([[1, 2], [3, -1]]), None, {}, r"indices\[1, 1\] is -1"),
        ([0] * 40 + [2**32 + 1], [0], {"mode": "max"}, r"indices\[40\] is 4294967297"),
        (np.uint64([2**64 - 1]), [0], {}, r"indices\[0\] is 18446744073709551615"),
        ([1.0], [0], {}, "indices must hold integers"),
        ([1], None, {}, "indices must be 1-D with offsets"),
        ([[1]], [0], {}, "indices must be 1-D with offsets"),
        ([1], [[0]], {}, "offsets must be 1-D"),
        ([1], [0], {"mode": "min"}, "mode must be"),
        ([1], [0], {"weights": [1, 2]}, "weights must have the shape of indices"),
        ([1, 2], [0], {"weights": [1, np.nan]}, r"weights\[1\] is nan"),
        ([1], [0], {"weights": [1], "mode": "max"}, "weights apply only to"),
    ],
)
def test_wrong_arguments(table, indices, offsets, options, message):
    with pytest.raises(InputError, match=message):
        embedding_bag(guarded(table), indices, offsets, **options)


@BITS
def test_a_damaged_row_is_named_only_if_it_is_used(isa, rng, bits):
    packed = quantize_rowwise(normal(rng, 10, 16), bits)
    packed[6, -2:] = 0xFF
    assert np.isfinite(embedding_bag(packed, [[5, 7]], bits=bits)).all()
    with pytest.raises(InputError, match="row 6 of packed is damaged"):
        embedding_bag(packed, [[5, 6]], bits=bits)
