"""The share of the second-level cache that kernels block for."""

import pytest

from tools.arm_speed.boards import BOARDS
from weebill._kernels.stream import l2_bytes_of
from weebill.system.cores import big_cpus


def cpu_of(board, folder):
    BOARDS[board].describe(folder)
    return folder / "sys/devices/system/cpu/cpu0"


@pytest.mark.parametrize(("board", "kibibytes"), [("pi3", 128), ("pi4", 256), ("pi5", 512)])
def test_a_core_gets_its_share(tmp_path, board, kibibytes):
    cpu_of(board, tmp_path)
    assert l2_bytes_of({0, 1}, str(tmp_path)) == kibibytes << 10


@pytest.mark.parametrize(
    ("size", "sharers", "kibibytes"), [("2048K", "00000003,00000001", 682), ("64K", "f", 128), ("16384K", "", 2048)]
)
def test_unusual_caches(tmp_path, size, sharers, kibibytes):
    cpu = cpu_of("pi4", tmp_path)
    (cpu / "cache/index2/size").write_text(size)
    (cpu / "cache/index2/shared_cpu_map").write_text(sharers)
    assert l2_bytes_of({0}, str(tmp_path)) >> 10 == kibibytes


@pytest.mark.parametrize("size", ["", "0K", "unknown"])
def test_a_board_that_reports_no_size_gets_a_small_share(tmp_path, size):
    cpu = cpu_of("pi5", tmp_path)
    (cpu / "cache/index2/size").write_text(size)
    assert l2_bytes_of({0}, str(tmp_path)) == l2_bytes_of({0}, str(tmp_path / "missing")) in (128 << 10, 256 << 10)


@pytest.mark.parametrize(("cpus", "big", "kibibytes"), [({0, 1, 2, 3}, {2, 3}, 512), ({0, 1}, set(), 128)])
def test_the_cache_is_that_of_the_cores_that_will_run(tmp_path, cpus, big, kibibytes):
    folder = cpu_of("pi5", tmp_path).parent
    for cpu in range(4):
        (folder / f"cpu{cpu}/cpu_capacity").write_text("414" if cpu < 2 else "1024")
        (folder / f"cpu{cpu}/cache/index2/size").write_text("128K" if cpu < 2 else "512K")
    assert (big_cpus(cpus, str(tmp_path)), l2_bytes_of(cpus, str(tmp_path))) == (big, kibibytes << 10)
