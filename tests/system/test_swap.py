"""Swap on a disk makes room, and swap in compressed memory does not."""

import pytest

from weebill.system.memory import available_bytes

ZRAM, FILE = "/dev/zram0 partition 2098176 1024 100", "/var/swap file 51200 0 -2"


@pytest.mark.parametrize(
    ("devices", "free", "room"), [([ZRAM], 2048, 100), ([ZRAM, FILE], 2098, 150), ([FILE], 50, 150)]
)
def test_room_with_100_megabytes_of_memory(tmp_path, devices, free, room):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text(f"MemAvailable: 102400 kB\nSwapFree: {free * 1024} kB")
    (tmp_path / "proc/swaps").write_text("\n".join(["Filename Type Size Used Priority", *devices]))
    assert available_bytes(str(tmp_path)) == room << 20
