"""The share of the second-level cache that kernels block for."""

import pytest

from tools.arm_speed.boards import BOARDS
from weebill._kernels.stream import l2_share


def cpu_of(board, folder):
    BOARDS[board].describe(folder)
    return folder / "sys/devices/system/cpu/cpu0"


@pytest.mark.parametrize(("board", "kibibytes"), [("pi3", 128), ("pi4", 256), ("pi5", 512)])
def test_a_core_gets_its_share(tmp_path, board, kibibytes):
    assert l2_share(bytes(cpu_of(board, tmp_path))) == kibibytes << 10


@pytest.mark.parametrize(
    ("size", "sharers", "kibibytes"), [("2048K", "00000003,00000001", 682), ("64K", "f", 128), ("16384K", "", 2048)]
)
def test_unusual_caches(tmp_path, size, sharers, kibibytes):
    cpu = cpu_of("pi4", tmp_path)
    (cpu / "cache/index2/size").write_text(size)
    (cpu / "cache/index2/shared_cpu_map").write_text(sharers)
    assert l2_share(bytes(cpu)) >> 10 == kibibytes


@pytest.mark.parametrize("size", ["", "0K", "unknown"])
def test_a_board_that_reports_no_size_gets_a_small_share(tmp_path, size):
    cpu = cpu_of("pi5", tmp_path)
    (cpu / "cache/index2/size").write_text(size)
    assert l2_share(bytes(cpu)) == l2_share(bytes(tmp_path / "missing")) in (128 << 10, 256 << 10)
