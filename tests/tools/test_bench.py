"""A smoke test of the benchmark suite, which a plain `pytest` does not collect."""

import json
import re
import subprocess
import sys

import pytest

import weebill
from tests.benchmarks.summary import board_like, markdown
from tests.support import need
from tools.arm_speed.boards import BOARDS
from tools.models.catalog import ROOT
from tools.speed.array_cases import CASES

pytestmark = [pytest.mark.native, pytest.mark.slow]

WITHOUT_PEERS = """
import sys, pytest
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxruntime", "openvino"]))
sys.exit(pytest.main(sys.argv[1:]))
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_the_quick_mode_needs_no_peer_and_saves_and_compares_runs(tmp_path):
    need("pytest_benchmark")
    command = "-c", WITHOUT_PEERS, "tests/benchmarks", "--quick", "--threads=1", f"--benchmark-storage={tmp_path}"
    rates, _, post = python(*command, "--benchmark-save=first").partition(" to post ")
    assert "GB/s" in rates and "| detector-1x3x256x256 | 1 |" in post and "Name (time" not in post
    (saved,) = tmp_path.glob("*/0001_first.json")
    run = json.loads(saved.read_text())
    assert run["machine_info"]["weebill"]["isa"] == weebill.info()["isa"]
    records = [(entry["group"], entry["extra_info"]) for entry in run["benchmarks"]]
    assert all(info["cpu"] and info["threads"] == 1 and info["calls/s"] > 0 for _, info in records)
    assert {info["runtime"] for _, info in records} == {"weebill", "numpy", "sub_scale_sum"}
    timed = {group.partition("-")[0] for group, info in records if "isa" in info}
    assert timed == {case.group.partition("-")[0] for case in CASES} | {"detector", "cache", "stream", "token"}
    assert "0001_first" in python(*command, "--benchmark-compare", "-k", "stream").partition("Name (time")[2]


@pytest.mark.parametrize("name", BOARDS)
def test_a_board_is_known_by_its_cores(tmp_path, name):
    BOARDS[name].describe(tmp_path)
    board = board_like((tmp_path / "proc/cpuinfo").read_text(), is_32_bit=name.endswith("-32"))
    assert board == BOARDS[name]


def test_the_table_has_an_estimate_beside_the_time_on_all_cores():
    board = BOARDS["pi4"]
    heads, _, alone, together = markdown({("yolov8n-1x3x320x320", n): {"weebill": 0.5 / n} for n in (1, 4)}, board)
    assert board.title in heads and alone.endswith("| 1 | 500.00 |  |")
    assert re.search(r"\| 4 \| 125.00 \| [\d.]+ \|$", together)


def test_the_suite_is_collected_only_when_it_is_named():
    assert "benchmarks/" not in python(
        "-m", "pytest", "--collect-only", "-q", "tests", "--ignore-glob=tests/[!bt]*", "--ignore-glob=tests/test_*"
    )


def test_ratios():
    lines = python("-m", "tools.speed.compare_arrays", "concat-alpha", "--rounds=1", "--milliseconds=1").splitlines()
    assert [line.split()[0] for line in lines[2:]] == [case.name for case in CASES if "concat-alpha" in case.name]
    assert all(float(line.split()[-1]) > 0 for line in lines[2:])
