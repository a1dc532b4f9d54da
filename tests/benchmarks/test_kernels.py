"""Each array function, and beside it on one thread what a Python user would otherwise call."""

from functools import lru_cache, partial

from tests.benchmarks.choosing import installed
from tools.speed.array_cases import CASES, MODULES


def pytest_generate_tests(metafunc):
    cases = [case for case in CASES if case.quick or not metafunc.config.getoption("quick")]
    if metafunc.function is test_peer:
        modules = installed(metafunc.config, set(MODULES.values()))
        cases = [case for case in cases if MODULES.get(case.against) in modules]
    metafunc.parametrize("case", cases, ids=lambda case: case.name)


@lru_cache(1)
def prepared(case):
    return case.prepare()


def test_kernel(measure, case, threads):
    work = prepared(case)
    measure(partial(work.ours, threads=threads), case.name, "weebill", threads, work.nbytes, work.flops)


def test_peer(measure, case):
    work = prepared(case)
    measure(work.peer(), case.name, case.against, 1, work.nbytes, work.flops)
