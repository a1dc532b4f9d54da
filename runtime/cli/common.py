"""What the commands share: loading the model, timing it, and printing tables."""

import argparse
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeVar

from .. import load
from ..errors import printable
from ..files.containers import show_size
from ..graph import Array
from ..loading import PRECISIONS, parse_bytes
from ..model import Model

T = TypeVar("T")


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def amount(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text):
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, got {text!r}")
    return float(text)


def _byte_count(text: str) -> int:
    if (found := parse_bytes(text)) is None:
        raise argparse.ArgumentTypeError(f"expected bytes, such as 200M or 1GiB, got {text!r}")
    return found


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--threads", type=count, metavar="N", help="default: as `weebill info` shows")
    parser.add_argument("--memory-limit", type=_byte_count, metavar="BYTES", help="refuse to use more, such as 200M")
    explanation = "float16 is faster on CPUs that compute in it; int8 quantizes the large matrices at load"
    parser.add_argument("--precision", choices=PRECISIONS, help=explanation)
    add_cache_argument(parser)


def add_cache_argument(parser: argparse.ArgumentParser) -> None:
    """Add --cache-dir without a default, which would replace a value that came before `weebill cache`'s action."""
    explanation = "keeps models ready for their next start (default: $WEEBILL_CACHE_DIR)"
    parser.add_argument("--cache-dir", default=argparse.SUPPRESS, metavar="FOLDER", help=explanation)


def load_model(options: argparse.Namespace, outputs: list[str] | None = None) -> Model:
    return load(options.model, outputs=outputs, **load_settings(options))


def load_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name, None) for name in ("threads", "memory_limit", "precision", "cache_dir")}


def add_repeat_arguments(parser: argparse.ArgumentParser, seconds: float) -> None:
    parser.add_argument("--runs", type=count, metavar="N", help="how many runs to time (default: as fit in --seconds)")
    parser.add_argument("--seconds", type=amount, default=seconds, metavar="S", help=f"default: {seconds}")


def repeat(measure: Callable[[], T], options: argparse.Namespace, most: int) -> list[T]:
    """Call `measure` --runs times. Without that, call it for --seconds, at least three and at most `most` times."""
    if options.runs:
        return [measure() for _ in range(options.runs)]
    results: list[T] = []
    end = perf_counter() + options.seconds
    while len(results) < 3 or (len(results) < most and perf_counter() < end):
        results.append(measure())
    return results


def show_feed(feed: Mapping[str, Array]) -> str:
    return ", ".join(f"{printable(name)} {show_size(x)}" for name, x in feed.items()) or "none"


def print_table(rows: Iterable[Sequence[object]], align: str, indent: str = "") -> None:
    """Print escaped cells in columns. `align` has < or > for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True))
        print(indent + "  ".join(padded).rstrip())
