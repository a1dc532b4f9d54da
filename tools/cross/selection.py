"""The pytest plugin by which tools/test-arm and tools/test-windows choose tests. It runs in the emulated Python."""

import re
import zlib
from collections.abc import Generator
from pathlib import Path

import pytest

import weebill


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("emulation")
    group.addoption("--isas", help="the instruction sets that Weebill must find, with commas between them")
    group.addoption("--scope", choices=["marked", "kernels", "all"], default="all", help="which test functions run")
    group.addoption("--best", action="store_true", help="run them on the CPU's best instruction set only")
    group.addoption("--only-isas", help="run them on these instruction sets only, with commas between them")
    group.addoption("--cases", type=int, help="run only this many cases of each unmarked function")
    group.addoption("--seed", default="", help="decides which cases those are")
    group.addoption("--whole", action="append", default=[], help="also run every test whose path starts with this")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "timeout: ignored, since emulated time means nothing")
    found = ",".join(weebill.info()["isas"])
    if config.option.isas not in (None, found):
        raise pytest.UsageError(f"Weebill finds the instruction sets {found}, but this CPU has {config.option.isas}")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Importing a file is slow here, so its text is searched first."""
    if collection_path.name == "benchmarks":
        return True
    if config.option.scope == "all" or not collection_path.match("test_*.py"):
        return None
    if collection_path.relative_to(config.rootpath).as_posix().startswith(tuple(config.option.whole)):
        return None
    kernels = config.option.scope == "kernels"
    return None if re.search(r"\b(every_cpu|isa)\b" if kernels else "every_cpu", collection_path.read_text()) else True


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    scope, limit = config.option.scope, config.option.cases
    best = weebill.info()["isa"]
    wanted = (config.option.only_isas or (best if config.option.best else ",".join(weebill.info()["isas"]))).split(",")
    chosen: set[pytest.Function] = set()
    functions: dict[str, list[pytest.Function]] = {}
    for item in items:
        isa = item.callspec.params.get("isa", best) if hasattr(item, "callspec") else best
        if item.nodeid.startswith(tuple(config.option.whole)):
            chosen.add(item)
        if item.get_closest_marker("native") or isa not in wanted:
            continue
        tests_kernel = "isa" in item.fixturenames
        if item.get_closest_marker("every_cpu"):
            chosen.add(item)
        elif scope == "all" or (scope == "kernels" and tests_kernel):
            functions.setdefault(item.nodeid.partition("[")[0], []).append(item)
    for cases in functions.values():
        # By name alone, so that adding a test does not change the choice for the others.
        cases.sort(key=lambda item: zlib.crc32(f"{item.nodeid}{config.option.seed}".encode()) * 0x9E3779B1 % 2**32)
        chosen.update(cases[:limit])
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Skip a file that imports a package which the root does not have."""
    report = yield
    missing = re.search(r"ModuleNotFoundError: No module named '(\w+)", report.longreprtext)
    if missing and missing[1] not in ("weebill", "numpy", "tests", "tools"):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 1, f"{missing[1]} is not installed")
    return report
