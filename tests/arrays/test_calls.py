"""What holds for every array function: layouts, `out`, empty arrays, threads, forks and memory."""

import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import weebill
from tests.arrays.reference import assert_same
from tests.support import normal
from weebill import InputError


def bags(packed, **options):
    return weebill.embedding_bag(packed, np.arange(len(packed))[:, None], **options)


def channels(quantized, **options):
    return weebill.dequantize_per_channel(
        quantized, np.full(len(quantized), 0.5, np.float32), np.ones(len(quantized), int), **options
    )


# Each takes one array, which the function beside it makes from floats.
FUNCTIONS = {
    "quantize_rowwise": (weebill.quantize_rowwise, np.asarray),
    "quantize_rowwise_half": (partial(weebill.quantize_rowwise, bits=4), np.float16),
    "dequantize_rowwise": (weebill.dequantize_rowwise, weebill.quantize_rowwise),
    "embedding_bag": (bags, weebill.quantize_rowwise),
    "quantize_stochastic": (partial(weebill.quantize_stochastic, bits=2, seed=5), np.asarray),
    "dequantize_stochastic": (weebill.dequantize_stochastic, weebill.quantize_stochastic),
    "dequantize_per_channel": (channels, lambda x: weebill.quantize_per_channel(x)[0]),
    "concat": (lambda x, **options: weebill.concat([x, x], 1, **options), np.asarray),
}
EACH = pytest.mark.parametrize(("function", "prepare"), FUNCTIONS.values(), ids=FUNCTIONS)


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@EACH
def test_every_layout_gives_the_result_of_a_dense_copy_again_and_again(rng, function, prepare):
    for _ in range(3):
        x = prepare(normal(rng, 9, 21))
        want = function(x)
        frozen = x.copy()
        frozen.flags.writeable = False
        sliced, spread = np.pad(x, ((0, 0), (3, 2)))[:, 3:-2], x.repeat(2, 1)[:, ::2]
        swapped, reversed_twice = x.astype(x.dtype.newbyteorder()), x[::-1].copy()[::-1]
        for same in (sliced, spread, np.asfortranarray(x), swapped, reversed_twice, unaligned(x), frozen):
            assert_same(function(same), want)
        assert_same(function(np.broadcast_to(x[0], x.shape)), function(x[[0] * 9]))


@pytest.mark.parametrize("name", ["rowwise", "stochastic"])
def test_rows_are_the_last_axis_of_any_rank(rng, name):
    quantize, dequantize = (getattr(weebill, f"{verb}_{name}") for verb in ("quantize", "dequantize"))
    quantize = partial(quantize, random=False) if name == "stochastic" else quantize
    x = normal(rng, 4, 3, 10).transpose(1, 0, 2)
    flat = quantize(x.reshape(12, 10))
    assert_same(quantize(x), flat.reshape(3, 4, -1))
    assert_same(quantize(x[0, 1].astype(np.float64)), flat[1])
    assert_same(dequantize(quantize(x)), dequantize(flat).reshape(x.shape))
    for wrong, message in [
        (np.float32(1), "at least one dimension"),
        (np.int32([1]), "floats"),
        ([[1], []], "regular"),
    ]:
        with pytest.raises(InputError, match=f"x .*{message}"):
            quantize(wrong)
    with pytest.raises(InputError, match="packed must be uint8"):
        dequantize(flat.view(np.int8))


def test_options_that_only_compare_equal_are_checked_each_time():
    x = np.ones((2, 8), np.float32)
    assert_same(weebill.quantize_stochastic(x, np.int64(1)), weebill.quantize_stochastic(x, 1))
    for bits in (True, 1.0, [1], 2**32 + 1):
        with pytest.raises(InputError, match="bits must be"):
            weebill.quantize_stochastic(x, bits)


@EACH
def test_out_is_filled_and_returned(rng, function, prepare):
    x = prepare(normal(rng, 5, 12))
    want = function(x)
    for out in (np.zeros_like(want), np.zeros_like(want, order="F"), unaligned(np.zeros_like(want))):
        assert function(x, out=out) is out
        assert_same(out, want)


@EACH
def test_a_wrong_out_is_refused_untouched(rng, function, prepare):
    x = prepare(normal(rng, 5, 12))
    want = function(x)
    frozen, shared = np.zeros_like(want), np.zeros(x.nbytes + want.nbytes, np.uint8)
    frozen.flags.writeable = False
    inside = np.ndarray(x.shape, x.dtype, shared)
    inside[...] = x
    for out, message in [
        (want[1:].copy(), "out must be .* of shape"),
        (want.astype(np.float64), f"out must be {want.dtype}"),
        (want.tolist(), "out must be a NumPy array"),
        (frozen, "out must be writeable"),
        (np.ndarray(want.shape, want.dtype, shared, (x.nbytes - 1) // 4 * 4), "out overlaps"),
    ]:
        with pytest.raises(InputError, match=message):
            function(inside, out=out)
    assert_same(inside, x)


@EACH
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 0)])
def test_empty_arrays(function, prepare, shape):
    result = function(prepare(np.zeros(shape, np.float32)))
    assert len(result) == shape[0]
    assert result.dtype == np.uint8 or not result.size


@EACH
def test_threads_change_nothing_and_may_call_at_once(rng, function, prepare):
    inputs = [prepare(normal(rng, 1200 + 100 * (index % 2), 300)) for index in range(4)]
    wanted = [function(x, threads=1) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda index: function(inputs[index % 4], threads=[None, 2, 3][index % 3]), range(24))
        for index, result in enumerate(results):
            assert_same(result, wanted[index % 4])
    for threads in (0, True, 1.0):
        with pytest.raises(InputError, match="threads must be"):
            function(inputs[0], threads=threads)


@pytest.mark.native
@EACH
def test_no_temporary_has_the_size_of_the_input(rng, function, prepare):
    x = np.pad(prepare(normal(rng, 500, 2000)), ((0, 0), (0, 4)))[:, :-4]
    x = x.copy() if function is channels else x
    out = function(x[::-1].copy())
    tracemalloc.start()
    function(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes // 20


@pytest.mark.native
def test_the_caches_are_bounded():
    """They are emptied when full, so only their peaks can be compared."""
    x = np.ones(9000, np.float32)
    tracemalloc.start()
    peaks = []
    for start in (1, 3000, 6000):
        tracemalloc.reset_peak()
        for columns in range(start, start + 3000):
            weebill.quantize_rowwise(x[:columns])
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[2] < min(peaks[1] + 50_000, 1 << 20)


@pytest.mark.posix
@pytest.mark.native
def test_a_signal_handler_may_call_in_the_middle_of_a_call(rng):
    large, small = normal(rng, 2000, 1000), normal(rng, 2, 5)
    wanted, inner = (weebill.quantize_rowwise(large), weebill.quantize_rowwise(small)), []
    previous = signal.signal(signal.SIGVTALRM, lambda *_: inner.append(weebill.quantize_rowwise(small, threads=1)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        while len(inner) < 10:
            outer = weebill.quantize_rowwise(large, threads=1)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert_same(outer, wanted[0])
    assert_same(inner[-1], wanted[1])


@pytest.mark.native
@pytest.mark.parametrize("threads", [1, 2])
def test_a_call_goes_on_after_it_has_paused_to_look_for_signals(threads):
    table, indices = weebill.quantize_rowwise(np.ones((1, 8192), np.float32)), np.zeros((200, 2000), np.int32)
    assert (weebill.embedding_bag(table, indices, threads=threads) == 2000).all()
    indices[-1, -1] = 1
    with pytest.raises(InputError, match=r"indices\[199, 1999\] is 1"):
        weebill.embedding_bag(table, indices, threads=threads)


FORK = """
import os, sys, numpy as np, weebill
assert not any(name.startswith("weebill.arrays") for name in sys.modules)
x = np.random.default_rng(0).random((4000, 2000), np.float32)
run = lambda: [weebill.quantize_stochastic(x, seed=1, threads=2).tobytes() for _ in range(2)]
want = run()
if not os.fork():
    os._exit(run() != want)
sys.exit(os.wait()[1] != 0 or run() != want)
"""


@pytest.mark.native
@pytest.mark.posix
def test_they_are_imported_on_first_use_and_work_after_a_fork():
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=300, env=os.environ | {"PYTHONWARNINGS": "ignore"})


@pytest.mark.native
@pytest.mark.posix
@pytest.mark.skipif(sys.maxsize < 2**32, reason="it needs a 64-bit address space")
def test_rows_that_lie_past_32_bits(rng, tmp_path):
    """The file is sparse, so only the pages of three rows exist."""
    file = np.memmap(tmp_path / "far", np.uint8, "w+", shape=(3, 2**33 + 4096))
    x, packed, noisy = file[:, :280].view(np.float32), file[:, 1000:1078], file[:, 2000:2080]
    x[...] = near = normal(rng, 3, 70)
    packed[...], noisy[...] = weebill.quantize_rowwise(x), weebill.quantize_stochastic(x, seed=1)
    assert_same(np.array(packed), weebill.quantize_rowwise(near))
    assert_same(np.array(noisy), weebill.quantize_stochastic(near, seed=1))
    for function, far in [(bags, packed), (weebill.dequantize_rowwise, packed), (weebill.dequantize_stochastic, noisy)]:
        assert_same(function(far), function(np.array(far)))
    out = file[:, 3000:3560].view(np.float32)
    assert_same(np.array(weebill.concat([x, near], 1, out=out)), np.tile(near, 2))
    rows = file.reshape(-1)[: 24 * 2**29 + 2**33].reshape(-1, 8)  # more than 2^31 of them
    rows[-1] = weebill.quantize_rowwise(np.arange(16.0) % 4, 2)
    assert weebill.embedding_bag(rows, [[len(rows) - 1]], bits=2).tolist() == [[0, 1, 2, 3] * 4]
