"""The wide suite, on one thread. It runs only with --wide, since its cases take minutes to make."""

from functools import partial

import pytest

from tests.benchmarks.choosing import installed
from tools.wide.contestant import opened, runtime_module
from tools.wide.folder import paths
from tools.wide.usage import caller, read


def pytest_generate_tests(metafunc):
    skipped = pytest.param(None, marks=pytest.mark.skip(reason="it needs --wide"))
    cases = [pytest.param(path, id=path.stem) for path in paths()] if metafunc.config.getoption("wide") else [skipped]
    metafunc.parametrize("path", cases)
    metafunc.parametrize("runtime", ["weebill", *installed(metafunc.config, ["onnxruntime"])])


def test_case(measure, path, runtime):
    feed, use = read(path)
    interface = "binding" if use.bind else "run"
    calls = caller(*opened(runtime_module(runtime, interface), interface, path, feed), feed, use)
    measure(partial(calls, 1), path.stem, runtime, 1, calls=use.decode)
