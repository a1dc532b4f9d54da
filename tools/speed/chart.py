"""Draw the README's chart from the files of `tools/compare --figures` and of `tools/arm-speed --json`."""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

RUNTIMES = {
    "weebill": ("Weebill", "#e25800"),
    "onnxruntime": ("ONNX Runtime", "#64748b"),
    "openvino": ("OpenVINO", "#b4becb"),
}
ARM_RUNTIMES = {"xnnpack": ("XNNPACK", "#0f766e"), "ncnn": ("ncnn", "#7c6bb0")}
SHOWN = {
    "Vision": ("det4", "yolo11n", "mobilenetv2"),
    "Speech": ("silero", "piper_sentences", "whisper_int8"),
    "Text": ("minilm_short", "smol_genai_int4", "minilm"),
}
MARGIN, PANEL, LONGEST, BAR, COLUMNS = 14, 250, 150, 11, 3


class Group(NamedTuple):
    """Bars on one scale."""

    title: str
    figures: dict[str, float]
    unit: str
    estimated: bool = False


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{style}>{escape(text)}</text>'


def _bars(x: float, y: float, group: Group) -> list[str]:
    """An estimate's bars are hollow."""
    parts = [_text(x, y, group.title)]
    for index, (runtime, value) in enumerate(group.figures.items()):
        top, length = y + 5 + index * (BAR + 2), round(LONGEST * value / max(group.figures.values()), 1)
        colour = (RUNTIMES | ARM_RUNTIMES)[runtime][1]
        paint = f'fill="{colour}"' + (f' fill-opacity="0.25" stroke="{colour}"' if group.estimated else "")
        parts.append(f'<rect class="bar" x="{x}" y="{top}" width="{length}" height="{BAR}" {paint}/>')
        parts.append(_text(x + length + 5, top + BAR - 2, f"{float(f'{value:.3g}'):g} {group.unit}"))
    return parts


def _estimated(row: dict[str, Any]) -> Group:
    precision = " in float16" if row["precision"] == "float16" else ""
    return Group(f"{row['model']}{precision}, {row['board']}", row["cycles"], "M cycles", True)


def sections(report: dict[str, Any], estimates: list[dict[str, Any]]) -> dict[str, list[Group]]:
    models = report["models"]
    found = {
        f"{field}: time on one thread": [
            Group(models[name]["title"], models[name]["speed"][0]["ms"], "ms") for name in names
        ]
        for field, names in SHOWN.items()
    }
    found["Peak memory"] = [
        Group(models[name]["title"].partition(",")[0], models[name]["memory_mb"], "MB")
        for names in SHOWN.values()
        for name in [name for name in names if "memory_mb" in models[name]][:1]
    ]
    found["ARM: one core, estimated under emulation, not measured on a board"] = list(map(_estimated, estimates))
    return {heading: groups for heading, groups in found.items() if groups}


def draw(report: dict[str, Any], estimates: list[dict[str, Any]]) -> str:
    parts, y, shown = [], 52, sections(report, estimates)
    runtimes = {runtime: None for groups in shown.values() for group in groups for runtime in group.figures}
    for index, runtime in enumerate(runtimes):
        title, colour = (RUNTIMES | ARM_RUNTIMES)[runtime]
        parts.append(f'<rect x="{MARGIN + index * 125}" y="14" width="{BAR}" height="{BAR}" fill="{colour}"/>')
        parts.append(_text(MARGIN + index * 125 + 16, 24, title, ' font-size="12"'))
    for heading, groups in shown.items():
        parts.append(_text(MARGIN, y, heading, ' font-size="13" font-weight="bold"'))
        for first in range(0, len(groups), COLUMNS):
            row = groups[first : first + COLUMNS]
            for column, group in enumerate(row):
                parts += _bars(MARGIN + column * PANEL, y + 18, group)
            y += 23 + (BAR + 2) * max(len(group.figures) for group in row)
        y += 22
    note = f"Shorter is better; each group has its own scale. Solid bars: {report['cpu']}, {report['isa']}."
    parts.append(_text(MARGIN, y, note))
    width, height = MARGIN + COLUMNS * PANEL, y + MARGIN
    head = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head} fill="#1e293b">', paper, *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--arm", type=Path, nargs="+", default=[], metavar="FILE", help="estimates to show")
    options = parser.parse_args()
    figures = json.loads(options.figures.read_text())
    if missing := [name for names in SHOWN.values() for name in names if name not in figures["models"]]:
        parser.error(f"{options.figures} has no figures for {', '.join(missing)}")
    options.output.write_text(draw(figures, [row for path in options.arm for row in json.loads(path.read_text())]))
