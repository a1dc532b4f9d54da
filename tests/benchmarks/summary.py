"""The table with which a run ends: the models' times on this device, beside the estimates for its kind of board."""

import json
import re

from tools.arm_speed.boards import BOARDS, CORES
from tools.cross.builds import ARMV7, ROOT

ESTIMATES = ROOT / "tools/arm_speed/estimates.json"
"""Rows like those that `tools/arm-speed --json` writes, for the benchmarks' models."""


def board_like(cpuinfo, is_32_bit):
    """Return the emulated board whose cores are those in the text of /proc/cpuinfo, or None."""
    parts = [int(part, 16) for part in re.findall(r"^CPU part\s*: (\w+)", cpuinfo, re.MULTILINE)]
    for board in reversed(BOARDS.values()):  # Of big and little cores, the big ones count.
        if parts.count(board.midr >> 4 & 0xFFF) >= CORES and (board.architecture == ARMV7) == is_32_bit:
            return board
    return None


def markdown(times, board):
    """Return the lines of a table. `times` holds seconds by (model and shape, threads), and then by runtime."""
    rows = [row for row in json.loads(ESTIMATES.read_text()) if board and row["board"] == board.title]
    estimates = {
        (f"{row['model']}-{'x'.join(map(str, row['shape']))}", CORES): row["milliseconds"]["weebill"]
        for row in rows
        if row["precision"] == "float32"
    }
    runtimes = list({runtime: None for each in times.values() for runtime in each})
    heads = ["model", "threads", *[f"{runtime}, ms" for runtime in runtimes]]
    heads += [f"weebill, estimated for a {board.title}"] if board else []
    lines = [heads, ["---"] * len(heads)]
    for key, each in sorted(times.items()):
        cells = [f"{1e3 * each[runtime]:.2f}" if runtime in each else "" for runtime in runtimes]
        lines.append([*key, *cells, *([estimates.get(key, "")] if board else [])])
    return [f"| {' | '.join(map(str, line))} |" for line in lines]
