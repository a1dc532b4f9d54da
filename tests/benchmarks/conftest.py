"""The benchmark suite. It is collected only when it is named, as `tools/bench` does, and needs no peer."""

import argparse
import sys
import time
from pathlib import Path

import pytest

import weebill
from tests.benchmarks.summary import board_like, markdown
from tools.speed.machine import copy_speed, cpu_name

FOLDER = Path(__file__).resolve().parent
RATES = pytest.StashKey[list]()
MODELS = pytest.StashKey[dict]()
PAUSE = 0.1  # A peer's workers spin for up to 60 ms after its last run.


def thread_counts(text):
    counts = [int(count) for count in text.split(",")]
    if min(counts) < 1:
        raise argparse.ArgumentTypeError("a thread count must be 1 or more")
    return counts


def pytest_addoption(parser):
    group = parser.getgroup("weebill")
    group.addoption("--quick", action="store_true", help="small cases, short rounds and no downloads, for slow boards")
    group.addoption("--threads", type=thread_counts, help="with commas between them (default: 1, and all cores)")
    group.addoption("--no-peers", action="store_true", help="leave out the peers that are installed")
    group.addoption("--wide", action="store_true", help="also the wide suite of operators and small models")


def pytest_ignore_collect(config):
    named = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    return None if any(path.is_relative_to(FOLDER) for path in named) else True


def pytest_generate_tests(metafunc):
    if "threads" in metafunc.fixturenames:
        counts = metafunc.config.getoption("threads") or sorted({1, weebill.info()["threads"]})
        metafunc.parametrize("threads", counts, ids=lambda count: f"{count}t")


@pytest.fixture
def quick(pytestconfig):
    return pytestconfig.getoption("quick")


@pytest.fixture
def measure(request, benchmark, quick):
    """Time a call, and record beside its times where it ran and the rates that `nbytes` and `flops` give.

    A call that changes from one time to the next is made twice to warm up, and then exactly `calls` times.
    """

    def run(call, group, runtime, threads, nbytes=0, flops=0, calls=0):
        benchmark.group = group
        call()
        start = time.perf_counter()
        call()
        once = time.perf_counter() - start
        iterations = max(1, int(1e-4 / once))
        rounds = max(3 if quick else 5, int((0.05 if quick else 0.25) / (once * iterations)))
        benchmark.pedantic(call, rounds=calls or rounds, iterations=1 if calls else iterations)
        if benchmark.disabled:
            return
        seconds = benchmark.stats["median"]
        rates = {"calls/s": 1 / seconds, "GB/s": nbytes / seconds / 1e9, "GFLOP/s": flops / seconds / 1e9}
        rates = {unit: rate for unit, rate in rates.items() if rate}
        benchmark.extra_info.update(rates, cpu=cpu_name(), runtime=runtime, threads=threads)
        if runtime == "weebill":
            benchmark.extra_info["isa"] = weebill.info()["isa"]
        elif threads > 1:
            time.sleep(PAUSE)
        request.config.stash.setdefault(RATES, []).append((request.node.name, seconds, rates))
        if request.node.originalname == "test_model":
            request.config.stash.setdefault(MODELS, {}).setdefault((group, threads), {})[runtime] = seconds

    return run


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(machine_info):
    machine_info["weebill"] = weebill.info() | {"cpu": cpu_name()}


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # The tables of pytest-benchmark come first.
    if rows := config.stash.get(RATES, None):
        title = f"{cpu_name()}, {weebill.info()['isa']}; memcpy reads and writes {2 * copy_speed():.1f} GB/s"
        terminalreporter.section(title)
        width = max(len(name) for name, *_ in rows)
        for name, seconds, rates in rows:
            shown = "".join(f"{rate:9.1f} {unit}" for unit, rate in rates.items() if unit != "calls/s")
            terminalreporter.line(f"{name:<{width}}{seconds * 1e6:12.1f} us{shown}")
    if times := config.stash.get(MODELS, None):
        cpuinfo = Path("/proc/cpuinfo")
        board = board_like(cpuinfo.read_text() if cpuinfo.exists() else "", sys.maxsize < 1 << 32)
        terminalreporter.section("to post")
        terminalreporter.line("\n".join([f"Weebill {weebill.__version__} on {title}", "", *markdown(times, board)]))
