"""Find the text in a picture, in float and in int8, and write a picture that shows both results."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import weebill
from weebill.cli import inputs
from weebill.files import pictures, samples

from . import pages
from .catalog import DETECTOR, Feed

SAMPLE = Path(__file__).with_name("sample.png")
LONGEST = 1280
CALIBRATION_PAGES = 12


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


def quantize(model: weebill.Model, options: argparse.Namespace) -> bytes:
    """The model in int8. It is calibrated on rendered pages, so it has not seen the picture that it is tried on."""
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(CALIBRATION_PAGES):
            page = pages.render(seed, (256, 256)).picture
            page.save(f"{folder}/{seed}.png")
        reading = inputs.picture_options(options)._replace(size=input_size(model, page))
        output = Path(folder, "int8.onnx")
        weebill.quantize_model(options.model, folder, output, **reading._asdict())
        return output.read_bytes()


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


def captioned(pixels: NDArray[np.uint8], caption: str) -> NDArray[np.uint8]:
    width = pixels.shape[1]
    size = max(width // 48, 10)
    strip = Image.new("RGB", (width, 2 * size), (40, 40, 40))
    ImageDraw.Draw(strip).text((size, size * 0.4), caption, "white", ImageFont.load_default(size))
    return np.concatenate([pixels, np.asarray(strip)])


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=SAMPLE, help="default: a sample")
    parser.add_argument("--model", type=Path, default=DETECTOR, help="an ONNX text detector (default: our tiny one)")
    parser.add_argument("-o", "--output", type=Path, default=Path("demo.png"), help="default: demo.png")
    parser.add_argument("--mask", type=Path, help="also write the model's own map, as a picture or a .npy")
    parser.add_argument("--threshold", type=float, default=0.5, help="the probability that counts (default: 0.5)")
    parser.add_argument("--no-int8", dest="int8", action="store_false", help="do not quantize the model")
    inputs.add_picture_arguments(parser, mean=0.5, std=0.5)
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
    feed = samples.read_sample(options.picture, model.inputs, inputs.picture_options(options))
    facts = weebill.info()
    print(f"{options.model.name} loaded in {load_ms:.1f} ms")
    print(f"{options.picture.name} at {options.size[0]}x{options.size[1]}, on {facts['threads']} x {facts['isa']}")
    panels = []

    def show(label: str, result: Result, nbytes: int) -> NDArray[np.bool_]:
        found = result.text > options.threshold
        caption = f"{label}: {nbytes / 1e3:.0f} kB, {result.warm_ms:.1f} ms a run"
        print(f"{caption} (the first {result.first_ms:.1f} ms); text covers {found.mean():.0%}", flush=True)
        panels.append(captioned(mark(picture, result.text, options.threshold), caption))
        samples.write_array(options.output, "text", np.concatenate(panels))
        return found

    result = detect(model, feed)
    found = show("float", result, options.model.stat().st_size)
    if options.mask:
        samples.write_array(options.mask, "text", result.text)
    if options.int8:
        try:
            small = quantize(model, options)
        except weebill.WeebillError as error:
            print(f"no int8 form: {error}")
        else:
            found_again = show("int8", detect(weebill.load(small), feed), len(small))
            print(f"the two agree on {(found == found_again).mean():.2%} of the pixels")
    print(f"wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except weebill.WeebillError as error:
        sys.exit(f"tools/demo: {error}")
