"""Take the models' figures of docs/performance.md with tools/compare, and print them as its tables.

All of them take about a quarter of an hour, once the models are in the cache. Run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..models import catalog
from .chart import RUNTIMES
from .compare import Figures


class Row(NamedTuple):
    title: str
    arguments: str
    """For tools/compare."""


_TIME = "--no-footprint"
_ONE_THREAD = f"{_TIME} --threads 1"
_AS_USED = "--peers onnxruntime"  # OpenVINO takes long to compile a model whose shapes change.
_SHORT = f"--lengths 5:32 {_AS_USED} {_TIME}"
_PROMPT = f"--lengths 63:65 {_AS_USED} {_TIME} --rounds 3"

TABLES = {
    "Vision": {
        "det4": Row("PP-OCRv4 text detector, 640x640", "det4 --new-sizes"),
        "det6": Row("PP-OCRv6 small text detector, 640x640", f"det6 {_TIME}"),
        "rec4": Row("PP-OCRv4 recogniser, 48x320", f"rec4 {_TIME}"),
        "cls": Row("PP-OCR direction classifier, 48x192", f"cls {_TIME}"),
        "resnet18": Row("ResNet-18, 224x224", "resnet18"),
        "mobilenetv2": Row("MobileNetV2, 224x224", f"mobilenetv2 {_TIME}"),
        "mobilenetv2_qdq": Row("MobileNetV2 in QDQ form", f"mobilenetv2_qdq {_TIME}"),
        "efficientnet_lite0": Row("EfficientNet-lite0, 224x224", f"efficientnet_lite0 {_TIME}"),
        "yolo11n": Row("YOLO11n, 640x640", "yolo11n"),
        "yolo11n_nms": Row("YOLO11n with suppression, in a crowd", f"yolo11n_nms {_ONE_THREAD}"),
        "ssdlite": Row("SSDLite, 320x320", f"ssdlite {_ONE_THREAD}"),
        "deeplab": Row("DeepLabV3 on MobileNetV3, 320x320", f"deeplab {_ONE_THREAD}"),
        "dfine": Row("D-FINE-N, 640x640", f"dfine {_ONE_THREAD}"),
        "rtdetr": Row("RT-DETR-R18, 640x640", "rtdetr --threads 1 --peers onnxruntime --rounds 3"),
    },
    "Speech": {
        "silero": Row("Silero VAD, 576 samples", "silero"),
        "piper_sentences": Row("Piper, a sentence of a new length", f"piper_sentences {_AS_USED} {_TIME} --rounds 5"),
        "piper_short": Row("Piper, 5 to 32 phonemes, each length new", f"piper {_SHORT} --rounds 3"),
        "whisper_int8": Row("Whisper tiny's decoder in int8, a token", f"whisper_int8 {_AS_USED} {_TIME}"),
    },
    "Text": {
        "minilm": Row("MiniLM, 64 tokens", "minilm"),
        "minilm_short": Row("MiniLM, 5 to 32 tokens, each length new", f"minilm {_SHORT} --rounds 5"),
        "minilm_q_short": Row("MiniLM in int8, 5 to 32 tokens, each length new", f"minilm_q {_SHORT} --rounds 5"),
        "smol": Row("SmolLM2-135M, a token", f"smol {_AS_USED} {_TIME}"),
        "smol_int8": Row("SmolLM2-135M in int8, a token", f"smol_int8 {_AS_USED} {_TIME}"),
        "smol_q4": Row("SmolLM2-135M in 4 bits, a token", f"smol_q4 {_AS_USED}"),
        "smol_q4_prompt": Row("SmolLM2-135M in 4 bits, a prompt of 64 tokens", f"smol_q4 {_PROMPT}"),
        "smol_genai_int4": Row("The genai builder's 4-bit SmolLM2, a token", f"smol_genai_int4 {_AS_USED} {_TIME}"),
        "smol_genai_int4_prompt": Row("Its prompt of 64 tokens", f"smol_genai_int4 {_PROMPT}"),
        "smol_genai_late": Row(
            "The builder's float file, a token after 2,000", f"smol_genai --past 2000 {_AS_USED} {_TIME}"
        ),
    },
    "Small work": {
        "tiny": Row("Two Gemms of 8: the cost of a call", f"tiny {_ONE_THREAD}"),
        "nms_30": Row("NonMaxSuppression, 30 boxes", f"nms_30 {_ONE_THREAD}"),
        "nms_1000": Row("NonMaxSuppression, 1,000 boxes", f"nms_1000 {_ONE_THREAD}"),
        "nms_20000": Row("NonMaxSuppression, 20,000 boxes", f"nms_20000 {_ONE_THREAD}"),
        "forest_1": Row("A forest of 100 trees, one row", f"forest_1 {_ONE_THREAD} --peers onnxruntime"),
        "forest_10000": Row("A forest of 100 trees, 10,000 rows", f"forest_10000 {_ONE_THREAD} --peers onnxruntime"),
    },
    "Deconvolution": {
        name: Row(
            f"{name}: {'x'.join(map(str, layer.input[1:]))}, kernel {layer.weight[-1]}, stride {layer.stride}",
            f"{name} {_ONE_THREAD}",
        )
        for name, layer in catalog.DECONVOLUTIONS.items()
    },
}
ROWS = {name: row for rows in TABLES.values() for name, row in rows.items()}


def take(row: Row) -> Figures | None:
    """What tools/compare reports, which says why if it fails."""
    command = [sys.executable, "-m", "tools.speed.compare", "--seconds", "0.1", *row.arguments.split(), "--json"]
    done = subprocess.run(command, cwd=catalog.ROOT, stdout=subprocess.PIPE)
    return None if done.returncode else json.loads(done.stdout)


def _table(heading: str, heads: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    if lines := [f"| {' | '.join(cells)} |" for cells in rows]:
        yield "\n".join([f"### {heading}\n", f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *lines])


def _cells(figures: dict[str, float]) -> list[str]:
    return [f"{float(f'{figures[runtime]:.3g}'):g}" if runtime in figures else "" for runtime in RUNTIMES]


def _speed(model: Figures) -> list[str]:
    ratios = {speed["threads"]: f"**{speed['ratio']:.2f}**" for speed in model["speed"]}
    return [model["title"], *_cells(model["speed"][0]["ms"]), ratios[1], ratios.get(2, "")]


def tables(models: dict[str, Figures]) -> Iterator[str]:
    """In Markdown, with one figure to a cell."""
    titles = [title for title, _ in RUNTIMES.values()]
    heads = ["name", "work", *[f"{title}, ms" for title in titles], "ratio, 1 thread", "ratio, 2 threads"]
    for heading, rows in TABLES.items():
        yield from _table(heading, heads, ([name, *_speed(models[name])] for name in rows if name in models))
    for heading, key in ("Memory, MB", "memory_mb"), ("Cold start, ms", "cold_start_ms"):
        rows = ([name, *_cells(model[key])] for name, model in models.items() if key in model)
        yield from _table(heading, ["name", *titles], rows)
    rows = (
        [name, str(speed["threads"]), *_cells(speed["new_size_ratio"])]
        for name, model in models.items()
        for speed in model["speed"]
        if "new_size_ratio" in speed
    )
    yield from _table("The first run at a new size, over a warm run", ["name", "threads", *titles], rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/compare --figures", description=__doc__)
    parser.add_argument("file", type=Path, help="for the figures as JSON; those that it has are not taken again")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"take just these, afresh: {', '.join(ROWS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ROWS):
        parser.error(f"no figure is called {unknown.pop()}")
    report = json.loads(options.file.read_text()) if options.file.exists() else {"models": {}}
    failed = []
    for name in options.names or [name for name in ROWS if name not in report["models"]]:
        if taken := take(ROWS[name]):
            report = taken | {"models": report["models"] | {name: taken["models"][0] | {"title": ROWS[name].title}}}
            options.file.write_text(json.dumps(report, indent=1) + "\n")
        else:
            failed.append(name)
    print(*tables(report["models"]), sep="\n\n")
    if failed:
        print(f"Not taken: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
