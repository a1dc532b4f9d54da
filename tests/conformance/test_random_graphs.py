"""Random graphs give the same results optimised, unoptimised and in ONNX Runtime.

For a longer search: RANDOM_GRAPHS=1000:5000 tools/test tests/conformance/test_random_graphs.py
"""

import os
from contextlib import suppress

import numpy as np
import pytest

import weebill
from tests.support import guarded, need
from tools.fuzz.blocks.grower import DATA_KINDS
from tools.fuzz.error_bound import check_values
from tools.fuzz.random_graphs import random_model, resized
from tools.fuzz.unoptimised import run_unoptimised
from weebill.onnx.writer import model_bytes

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:300").split(":")))
BATCH = 10
TOLERANCE = 2e-4
"""Of an output's largest value, or of 1, which is about the size of what it was computed from."""

KERNELS = {"attention", "average pool", "deconvolution", "depthwise", "elementwise", "gather", "gemm", "gru", "lstm"}
KERNELS |= {"matmul", "max pool", "reduce", "resample", "spread", "transpose", "winograd", "1-D winograd"}
KERNELS |= {"concat", "normalize", "planar deconvolution", "softmax"}
KERNELS |= {"fit range", "int8 depthwise", "int8 gemm", "int8 matmul", "quantize", "requantize"}
KERNELS |= {"dequantize", "int8 add", "int8 deconvolution", "int8 max pool", "int8 mean", "int8 multiply", "table"}
KERNELS |= {"2-bit matmul", "4-bit matmul", "8-bit matmul", "float16 matmul", "packed gather", "quantize blocks"}
KERNELS |= {"arg max", "cumulative", "float64 matmul", "grid sample", "one versus one"}
KERNELS |= {"align regions", "fourier", "look up"}
JOINED = [{"depthwise", "gemm"}, {"winograd", "gemm"}, {"gemm", "add"}, {"gemm", "multiply"}, {"gemm", "max pool"}]
FUSED = {"weebill.Attention", "weebill.Conv", "weebill.HardGate", "weebill.Normalize", "Swish"}


def unoptimised(source, file, feed):
    return run_unoptimised(source, feed)


def peer(source, file, feed):
    ort = need("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = ort.InferenceSession(source, options).run(None, feed)
    return dict(zip([info.name for info in file.graph.outputs], results, strict=True))


@pytest.mark.parametrize("reference", [unoptimised, peer])
@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_results_agree(first, reference, monkeypatch):
    isas = weebill.info()["isas"]
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        file, feed, steps = random_model(seed)
        source = model_bytes(file)
        wanted = reference(source, file, feed)
        # The two references see different instruction sets and thread counts; the best one has the largest share.
        turn = seed + (reference is peer)
        monkeypatch.setenv("WEEBILL_ISA", [*isas, isas[-1], isas[-1]][turn % (len(isas) + 2)])
        model = weebill.load(source, threads=1 + turn % 3)
        if turn % 2:
            with suppress(weebill.InputError):
                model.run(resized(feed, seed))
        for name, got in model.run({name: guarded(x) for name, x in feed.items()}).items():
            want, label = wanted[name], f"seed {seed}, {name}"
            assert got.shape == want.shape, label
            finite = np.isfinite(want)
            np.testing.assert_array_equal(got[~finite], want[~finite], label)
            got, want = np.where(finite, got, 0), np.where(finite, want, 0)
            errors, allowed = np.abs(got - want), TOLERANCE * max(1, np.abs(want).max())
            assert errors.max() <= allowed + steps.get(name, 0), label
            assert (errors > allowed).sum() <= 2 + want.size // 100, label


@pytest.mark.parametrize("data_kind", DATA_KINDS[1:])
def test_awkward_data_stays_within_the_error_bound(data_kind, monkeypatch):
    isas, judged = weebill.info()["isas"], 0
    for seed in SEEDS[DATA_KINDS.index(data_kind) :: 12]:
        file, feed, _ = random_model(seed, data_kind)
        source = model_bytes(file)
        monkeypatch.setenv("WEEBILL_ISA", isas[seed // 12 % len(isas)])
        results = weebill.load(source, threads=1).run(feed)
        judged += check_values(results, run_unoptimised(source, feed), source, feed)
    assert judged >= len(SEEDS) // 24


@pytest.mark.native
def test_the_fast_paths_are_reached():
    kernels, ops, nodes = set(), set(), set()
    for seed in range(300):
        file, feed, _ = random_model(seed)
        model = weebill.load(model_bytes(file), threads=1)
        steps = model._engine.profile(feed)
        kernels |= {frozenset(step.kernel.split("+")) for step in steps}
        ops |= {frozenset(step.op.split("+")) for step in steps}
        nodes |= {node.op for node in model._engine.nodes}
    assert not KERNELS - set().union(*kernels)
    assert not [pair for pair in JOINED if not any(pair <= step for step in kernels)]
    assert any({"Resize", "Conv"} <= step for step in ops)
    assert not FUSED - nodes
