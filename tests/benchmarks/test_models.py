"""Whole models. One that cannot be downloaded or made here is skipped. `tools/compare` gives steadier ratios."""

from functools import partial

import pytest

import weebill
from tests.benchmarks.choosing import installed
from tests.support.fetching import model_path
from tools.models import catalog
from tools.speed.contestant import LOADERS


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", ["detector"] if metafunc.config.getoption("quick") else list(catalog.SHAPES))
    metafunc.parametrize("runtime", ["weebill", *installed(metafunc.config, ["onnxruntime", "openvino"])])


def test_model(measure, quick, name, runtime, threads):
    path, feed = str(model_path(name)), catalog.feed(name, (1, 3, 256, 256) if quick else None)
    flops = sum(step.flops for step in weebill.load(path, threads=threads)._engine.profile(feed))
    try:
        call = partial(LOADERS[runtime](path, threads), feed)
        call()
    except Exception as error:  # Each peer has errors of its own.
        if runtime == "weebill":
            raise
        pytest.skip(f"{runtime} cannot run {name}: {error!s:.200}")
    measure(call, f"{name}-{'x'.join(map(str, next(iter(feed.values())).shape))}", runtime, threads, flops=flops)
