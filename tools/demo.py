"""Find the text in a picture, and write a copy in which it is marked."""

import argparse
import sys
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

import weebill
from weebill import pictures, samples
from weebill.cli import feeds

from .models import DETECTOR, Feed

SAMPLE = Path(__file__).with_name("sample.png")
LONGEST = 1280


class Result(NamedTuple):
    """The probability of text at each pixel, and the milliseconds of the first run and of a later one."""

    text: NDArray[Any]
    first_ms: float
    warm_ms: float


def input_size(model: weebill.Model, picture: Image.Image) -> tuple[int, int]:
    """The model's own size if it has one. Detectors halve a picture up to five times, so else multiples of 32."""
    scale = min(LONGEST / max(picture.size), 1)
    width, height = (max(round(side * scale / 32), 1) * 32 for side in picture.size)
    fixed = pictures.layout(model.inputs[0])[1]
    return fixed.get("W", width), fixed.get("H", height)


def detect(model: weebill.Model, feed: Feed) -> Result:
    times = []
    for _ in range(6):
        start = perf_counter()
        results = model.run(feed)
        times.append((perf_counter() - start) * 1e3)
    y = results[model.outputs[0].name]
    if y.squeeze().ndim != 2:
        raise weebill.InputError(f"expected a detector that gives one map of the picture, but its output is {y.shape}")
    return Result(y.squeeze().astype(np.float32), times[0], median(times[1:]))


def mark(picture: Image.Image, text: NDArray[Any], threshold: float) -> NDArray[np.uint8]:
    """The picture's pixels, tinted and outlined where there is text."""
    smooth = pictures.from_output(text).filter(ImageFilter.GaussianBlur(2.5))  # Rounds off ragged edges and specks.
    mask = np.asarray(smooth.resize(picture.size, Image.Resampling.BILINEAR)) > threshold * 255
    around = np.pad(mask, 1)
    inside = around[2:, 1:-1] & around[:-2, 1:-1] & around[1:-1, 2:] & around[1:-1, :-2]
    pixels = np.array(picture.convert("RGB"))
    pixels[mask] = pixels[mask] * 0.65 + np.array([255, 214, 0]) * 0.35
    pixels[mask & ~inside] = (226, 88, 0)
    return pixels


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=SAMPLE, help="default: a sample")
    parser.add_argument("--model", type=Path, default=DETECTOR, help="an ONNX text detector (default: our tiny one)")
    parser.add_argument("-o", "--output", type=Path, default=Path("demo.png"), help="default: demo.png")
    parser.add_argument("--mask", type=Path, help="also write the model's own map, as a picture or a .npy")
    parser.add_argument("--threshold", type=float, default=0.5, help="the probability that counts (default: 0.5)")
    feeds.add_picture_arguments(parser, mean=0.5, std=0.5)
    options = parser.parse_args()
    if options.picture.resolve() in (path.resolve() for path in (options.output, options.mask) if path):
        parser.error(f"a result would replace {options.picture}: choose another name for it")
    return options


def main() -> None:
    options = parse()
    start = perf_counter()
    model = weebill.load(options.model)
    load_ms = (perf_counter() - start) * 1e3
    picture = samples.read_picture(options.picture)
    options.size = options.size or input_size(model, picture)
    feed = samples.read_sample(options.picture, model.inputs, feeds.picture_options(options))
    result = detect(model, feed)
    samples.write_array(options.output, "text", mark(picture, result.text, options.threshold))
    if options.mask:
        samples.write_array(options.mask, "text", result.text)
    facts = weebill.info()
    print(f"{options.model.name} ({options.model.stat().st_size / 1e3:.0f} kB) loaded in {load_ms:.1f} ms")
    print(f"{options.picture.name} at {options.size[0]}x{options.size[1]}, on {facts['threads']} x {facts['isa']}")
    print(f"first run {result.first_ms:.1f} ms, then {result.warm_ms:.1f} ms a run")
    print(f"text covers {(result.text > options.threshold).mean():.0%} of the picture; wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except weebill.WeebillError as error:
        sys.exit(f"tools/demo: {error}")
