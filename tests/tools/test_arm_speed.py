"""The parts of tools/arm-speed that need no emulator, and with --full the whole."""

import re
import subprocess
import sys

import pytest

from tools.arm_speed import counting, pipelines
from tools.arm_speed.boards import BOARDS
from tools.arm_speed.estimate import Estimate
from tools.models.catalog import ROOT

PRODUCTS = [f"fmla v{sum}.4s, v30.4s, v31.s[0]" for sum in range(8)]


@pytest.mark.parametrize(
    ("load", "cycles"), [("ldr q20, [x0]", 2), ("ldr d20, [x0]", 1), ("ldr x1, [x0]", 0), ("prfm pldl1keep, [x0]", 0)]
)
def test_what_a_load_costs_beside_products_on_a_cortex_a53(load, cycles):
    assert pipelines.cortex_a53([*PRODUCTS, load, *PRODUCTS]) == 2 * len(PRODUCTS) + cycles


def test_a_product_waits_for_the_sum_before_it():
    assert pipelines.cortex_a53(PRODUCTS[:1] * 11) == 41


def test_a_cortex_a55_loads_64_bits_beside_a_product():
    windows = [[*PRODUCTS, f"ldr {size}20, [x0]", *PRODUCTS] for size in "dq"]
    assert pipelines.cycles("cortex-a55", windows) == [16, 18]


def test_a_32_bit_product_waits_for_either_half_of_its_operand():
    products = [f"vfma.f32 q{sum}, q14, q15" for sum in range(8)]
    free, needed = ([f"vld1.32 {{d{half}}}, [r0]!", *products] for half in (20, 31))
    assert pipelines.cycles("cortex-a53-32", [products, free, needed]) == [8, 9, 11]


def test_the_serial_part_and_the_traffic_add_to_the_time():
    board, found = BOARDS["pi4"], Estimate({"warm": 800, "team": 250}, 0, 72_000_000, 0, 0, 0, 80e6, 40e6, {})
    assert found.idle_share == pytest.approx(0.2)
    assert found.milliseconds(board) == pytest.approx(board.milliseconds(22.5e6, 40e6))
    assert found.bound(board) == pytest.approx(10 + 20)


def test_busy_cores_split_only_the_shared_cache():
    assert BOARDS["pi5"].hierarchy(4) == "65536:4:524288:8:524288:4"


def test_reads_the_plugins_counts():
    first, second = counting.read_phases("end 7 0\n3 4\n3\nblock 3 4096 2 1f2003d5,c0035fd6 1 0\ncaches 5 6\nend 9 1\n")
    assert (first.instructions, first.blocks) == (7, {})
    assert second == ({3: (4096, 2, ["1f2003d5", "c0035fd6"], [1, 0])}, [[3, 4]], [[5, 6]], 9, 1)


@pytest.mark.full
@pytest.mark.native
@pytest.mark.timeout(1800)
def test_all_runtimes_agree_on_mobilenetv2():
    command = [sys.executable, "-m", "tools.arm_speed", "mobilenetv2", "--on", "pi4"]
    text = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    _, *differences = re.search(r"^outputs differ by(.*)", text, re.MULTILINE)[1].split()
    assert len(differences) == 3 and max(map(float, differences)) < 1e-3
    assert "estimates" in text and "panel" in text
