import sys
from importlib import import_module

import numpy as np
import pytest

import tools  # noqa: F401 (it turns off the telemetry of peers)
from weebill._kernels import chain, stream
from weebill._kernels.stream import BUILT_ISAS, ISAS, Isa
from weebill.engine.history import History


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--full", action="store_true", help="also run the tests that are marked full")
    parser.addoption("--kernels", choices=["own", "all"], default="all", help="own: those that this CPU would choose")
    parser.addoption("--recorded", action="store_true", help="record every plan, as if all sizes had been seen to vary")


def pytest_collection_modifyitems(config, items):
    unwanted = {marker for marker, option in (("full", "--full"), ("slow", "--all")) if not config.getoption(option)}
    wanted = {item: unwanted.isdisjoint(marker.name for marker in item.iter_markers()) for item in items}
    if config.option.kernels == "own":
        wanted |= {
            item: False for item in items if "isa" in item.fixturenames and item.callspec.params["isa"] != ISAS[-1]
        }
    config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
    items[:] = [item for item in items if wanted[item]]


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("it needs a POSIX system")


@pytest.fixture(autouse=True)
def recorded(request, monkeypatch):
    if request.config.option.recorded:
        learn = History.learn

        def learn_all(history, arrays):
            history._sizes = list(range(len(history._axes)))
            return learn(history, arrays)

        monkeypatch.setattr(History, "learn", learn_all)


def _where_it_runs(name):
    reason = f"this CPU lacks {name}, which tools/test-arm --full emulates"
    return pytest.param(name, marks=pytest.mark.skipif(name not in ISAS, reason=reason))


def pytest_runtest_logreport(report):
    """The summary groups skips by their place. With one place, each missing instruction set takes one line."""
    if report.skipped and isinstance(report.longrepr, tuple) and "this CPU lacks" in report.longrepr[2]:
        report.longrepr = (__file__, _where_it_runs.__code__.co_firstlineno, report.longrepr[2])


@pytest.fixture(params=map(_where_it_runs, BUILT_ISAS))
def isa(request, monkeypatch):
    """Repeats a test on each instruction set of the build."""
    monkeypatch.setenv("WEEBILL_ISA", request.param)
    return request.param


@pytest.fixture
def strips(monkeypatch):
    """Makes new models block for a tiny cache, and lists the strips that each chain is cut into."""
    counts, kind, usual = [], chain.Chain, stream.current_isa

    def counting(*geometry):
        kernel = kind(*geometry)
        counts.append(kernel.strips)
        return kernel

    import_module("weebill.lowering.chain_cuts")  # It only prices its chains, so it keeps the class itself.
    monkeypatch.setattr(chain, "Chain", counting)
    monkeypatch.setattr(stream, "current_isa", lambda: Isa(usual().name, 64 << 10))
    return counts


@pytest.fixture
def rng():
    return np.random.default_rng(20240607)
