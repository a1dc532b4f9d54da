"""Draw `tools/compare --json` as an SVG: `python3 tools/speed/chart.py FIGURES.json docs/chart.svg`."""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

RUNTIMES = {
    "weebill": ("Weebill", "#e25800"),
    "onnxruntime": ("ONNX Runtime", "#64748b"),
    "openvino": ("OpenVINO", "#b4becb"),
}
LABEL, PANEL, LONGEST, BAR, ROW = 120, 330, 250, 11, 46


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{style}>{escape(text)}</text>'


def _heading(x: float, y: float, text: str) -> str:
    return _text(x, y, text, ' font-size="13" font-weight="bold"')


def _bars(x: float, y: float, figures: dict[str, float], unit: str) -> list[str]:
    """One bar a runtime, scaled to the longest of them."""
    parts = []
    for index, (runtime, (_, colour)) in enumerate(RUNTIMES.items()):
        top = y + index * (BAR + 1)
        if runtime in figures:
            value = figures[runtime]
            length = round(LONGEST * value / max(figures.values()), 1)
            parts.append(f'<rect x="{x}" y="{top}" width="{length}" height="{BAR}" fill="{colour}"/>')
            parts.append(_text(x + length + 5, top + BAR - 1, f"{value:.{3 if value < 999 else 6}g} {unit}"))
    return parts


def draw(report: dict[str, Any]) -> str:
    """A row for each model and a column for each thread count, then the first model's memory and cold start."""
    models = report["models"]
    first = models[0]
    parts = []
    for index, (runtime, version) in enumerate(first["speed"][0]["versions"].items()):
        name, colour = RUNTIMES[runtime]
        parts.append(f'<rect x="{LABEL + index * 170}" y="14" width="{BAR}" height="{BAR}" fill="{colour}"/>')
        parts.append(_text(LABEL + index * 170 + 16, 24, f"{name} {version}", ' font-size="12"'))
    for column, speed in enumerate(first["speed"]):
        threads = speed["threads"]
        parts.append(_heading(LABEL + column * PANEL, 52, f"Time on {threads} thread{'s' * (threads > 1)}"))
    y = 62
    for model in models:
        parts.append(_heading(14, y + 22, model["model"]))
        for column, speed in enumerate(model["speed"]):
            parts += _bars(LABEL + column * PANEL, y, speed["ms"], "ms")
        y += ROW
    if "cold_start_ms" in first:
        parts += [_heading(LABEL, y + 16, "Memory"), _heading(LABEL + PANEL, y + 16, "Cold start")]
        parts.append(_heading(14, y + 48, first["model"]))
        parts += _bars(LABEL, y + 26, first["memory_mb"], "MB") + _bars(
            LABEL + PANEL, y + 26, first["cold_start_ms"], "ms"
        )
        y += ROW + 26
    parts.append(
        _text(LABEL, y + 12, f"Shorter is better; each group has its own scale. {report['cpu']}, {report['isa']}.")
    )
    width, height = LABEL + max(len(first["speed"]), 2) * PANEL, y + 24
    head = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head} fill="#1e293b">', paper, *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--models", nargs="+", metavar="NAME", help="draw only these, in this order")
    options = parser.parse_args()
    figures = json.loads(options.figures.read_text())
    by_name = {model["model"]: model for model in figures["models"]}
    if missing := set(options.models or ()) - set(by_name):
        parser.error(f"{options.figures} has no figures for {', '.join(sorted(missing))}")
    options.output.write_text(draw(figures | {"models": [by_name[name] for name in options.models or by_name]}))
