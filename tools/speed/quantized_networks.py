"""Quantizes a trained convolutional model with default settings, and judges it on inputs that it never saw.

    python -m tools.speed.quantized_networks yolov8n --target pi5 --output yolov8n-pi5.onnx

| model      | samples           | judged on                       | by                                         |
| yolov8n    | 10 photographs    | 20 views of people, 4 of others | the largest change of a class's best score |
| det4, det6 | 10 rendered pages | 4 others, 2 scans in 2 sizes    | the least IoU of the masks above 0.3       |
| rec4, rec6 | 30 rendered lines | 60 others                       | the characters that differ                 |
| resnet18   | 10 photographs    | as yolov8n                      | the mean KL divergence, and the top class  |
| piper      | 10 sentences      | 6 others                        | the log-spectral distance                  |

WEEBILL_ISA chooses the instruction set. For a Raspberry Pi's cycles, give the written file to tools/arm-speed.
"""

import argparse
import difflib
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage import data

import weebill
from weebill.accuracy.measures import MEASURES

from ..models import catalog, pages
from ..models.catalog import Feed

Pairs = list[tuple[NDArray[Any], NDArray[Any]]]
"""For each input, the output of the quantized model and that of the float one."""
ROUNDS = 25
_CALIBRATION_PHOTOS = "chelsea coffee rocket immunohistochemistry hubble_deep_field coins retina brick clock grass"


class Protocol(NamedTuple):
    samples: Callable[[], list[Feed]]
    tests: Callable[[], list[Feed]]
    verdict: Callable[[Pairs, weebill.Model], str]


def calibration_photos() -> list[NDArray[np.uint8]]:
    """None of them shows a person, so a detector's answers on the others are new to the quantizer."""
    return [getattr(data, name)() for name in _CALIBRATION_PHOTOS.split()]


def test_photos() -> Iterator[NDArray[np.uint8]]:
    for pixels in data.astronaut(), data.camera():
        for view in pixels, pixels[:300, 100:400], pixels[20:420, :400], pixels[:256, 64:384], pixels[40:, 90:]:
            yield from (view, view[:, ::-1])
    yield from (*data.stereo_motorcycle()[:2], data.moon(), data.page())


def as_input(pixels: NDArray[np.uint8], side: int) -> NDArray[np.float32]:
    picture = Image.fromarray(np.ascontiguousarray(pixels)).convert("RGB")
    resized = picture.resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(resized, np.float32).transpose(2, 0, 1)[None] / np.float32(255)


def normalized(pixels: NDArray[np.uint8]) -> Feed:
    """Return a photograph as ImageNet's classifiers take it."""
    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]
    return {"x": (as_input(pixels, 224) - mean) / std}


def test_pages() -> list[Feed]:
    pictures = [pages.to_input(pages.render(seed, (480, 352), heights=(10, 50)).picture) for seed in range(50, 54)]
    sizes = ("page", (384, 192)), ("page", (640, 320)), ("text", (448, 160)), ("text", (640, 256))
    return [{"x": x} for x in pictures + [pages.to_input(pages.scans()[name], size) for name, size in sizes]]


def lines(seeds: range) -> list[Feed]:
    """Return three lines of each page, as RapidOCR hands them to the recogniser."""
    feeds = []
    for page in (pages.render(seed, (320, 320)) for seed in seeds):
        for left, top, right, bottom in page.boxes[:3]:
            line = page.picture.crop((max(left - 4, 0), top - 3, right + 4, bottom + 3))
            x = pages.to_input(line, (round(48 * line.width / line.height), 48))
            feeds.append({"x": np.pad(x, [(0, 0)] * 3 + [(0, max(320 - x.shape[3], 0))])[..., :480]})
    return feeds


def sentences(numbers: range) -> list[Feed]:
    """Return the phonemes of some sentences, with the voice's noise turned off."""
    from piper import PiperVoice

    voice, feeds = PiperVoice.load(catalog.fetch("piper")), []
    for text in (_SENTENCES[number] for number in numbers):
        ids = np.array([voice.phonemes_to_ids(voice.phonemize(text)[0])], np.int64)
        feeds.append(catalog.feed("piper", ids.shape) | {"input": ids})
    return feeds


_SENTENCES = [
    "The train leaves at nine.",
    "Please close the kitchen window.",
    "A small bird sang by the river.",
    "Your order has been shipped.",
    "Turn left at the next corner.",
    "It will rain this evening.",
    "The battery is almost empty.",
    "Who is at the front door?",
    "She measured the voltage twice.",
    "Thank you for your patience.",
    "The museum opens on Thursday.",
    "Is the garden gate still locked?",
    "Five boxes arrived by noon.",
    "We should check the engine.",
    "Your timer has finished.",
    "The library is north of the bridge.",
]


def scores_verdict(pairs: Pairs, _: weebill.Model) -> str:
    best = max(np.abs(found[0, 4:].max(1) - wanted[0, 4:].max(1)).max() for found, wanted in pairs)
    matched = max(MEASURES["boxes"].score(*pair).error for pair in pairs)
    return f"a class's best score changes by at most {best:.4f}, and that or a matched box's by {matched:.4f}"


def masks_verdict(pairs: Pairs, _: weebill.Model) -> str:
    ious = [pages.iou(found > 0.3, wanted > 0.3) for found, wanted in pairs if (wanted > 0.3).mean() > 0.01]
    return f"the least IoU is {min(ious):.4f}, of {' '.join(f'{iou:.3f}' for iou in ious)}"


def transcripts_verdict(pairs: Pairs, model: weebill.Model) -> str:
    alphabet = ["", *model.metadata["character"].splitlines(), " "]

    def read(probabilities: NDArray[Any]) -> str:
        labels = probabilities[0].argmax(-1)
        return "".join(alphabet[label] for label in labels[np.diff(labels, prepend=0) != 0])

    texts = [(read(found), read(wanted)) for found, wanted in pairs]
    edits = [edit for pair in texts for edit in difflib.SequenceMatcher(None, *pair, False).get_opcodes()]
    wrong = sum(max(end - start, last - first) for kind, start, end, first, last in edits if kind != "equal")
    letters = sum(found.replace(" ", "") != wanted.replace(" ", "") for found, wanted in texts)
    total = sum(len(wanted) for _, wanted in texts)
    return f"{wrong} of {total} characters differ; spaces aside, {letters} of {len(texts)} lines do"


def classes_verdict(pairs: Pairs, _: weebill.Model) -> str:
    divergence = np.mean([MEASURES["kl"].score(*pair).error for pair in pairs])
    same = sum(found.argmax() == wanted.argmax() for found, wanted in pairs)
    return f"the mean KL divergence is {divergence:.4f}, and {same} of {len(pairs)} top classes are the same"


def sound_verdict(pairs: Pairs, _: weebill.Model) -> str:
    distances = [MEASURES["spectrum"].score(*pair).error for pair in pairs]
    return f"the log-spectral distance is {np.mean(distances):.2f} dB, and at most {max(distances):.2f}"


_DETECTOR = Protocol(
    lambda: [{"x": pages.to_input(pages.render(seed, (320, 320)).picture)} for seed in range(10)],
    test_pages,
    masks_verdict,
)
_RECOGNISER = Protocol(lambda: lines(range(10)), lambda: lines(range(50, 70)), transcripts_verdict)
PROTOCOLS = {
    "yolov8n": Protocol(
        lambda: [{"images": as_input(pixels, 320)} for pixels in calibration_photos()],
        lambda: [{"images": as_input(pixels, 320)} for pixels in test_photos()],
        scores_verdict,
    ),
    "det4": _DETECTOR,
    "det6": _DETECTOR,
    "rec4": _RECOGNISER,
    "rec6": _RECOGNISER,
    "resnet18": Protocol(
        lambda: [*map(normalized, calibration_photos())], lambda: [*map(normalized, test_photos())], classes_verdict
    ),
    "piper": Protocol(lambda: sentences(range(10)), lambda: sentences(range(10, 16)), sound_verdict),
}


def verdict(name: str, path: Path) -> str:
    models = [weebill.load(file, threads=1) for file in (path, catalog.fetch(name))]
    outputs = [[next(iter(model.run(feed).values())) for model in models] for feed in PROTOCOLS[name].tests()]
    return PROTOCOLS[name].verdict([(found, wanted) for found, wanted in outputs], models[1])


def times(name: str, path: Path) -> str:
    """Time both models on one thread, in turns. Each run follows one of the same model, which warms the caches."""
    models, feed = [weebill.load(file, threads=1) for file in (path, catalog.fetch(name))], catalog.feed(name)

    def seconds(model: weebill.Model) -> float:
        model.run(feed)
        start = perf_counter()
        model.run(feed)
        return perf_counter() - start

    ours, plain = np.array([[seconds(model) for model in models] for _ in range(ROUNDS)]).T
    figures = f"{np.median(ours) * 1e3:.2f} ms, {np.median(ours / plain):.3f} of float's {np.median(plain) * 1e3:.2f}"
    return f"{weebill.info()['isa']}: {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=PROTOCOLS)
    parser.add_argument("--target", help="as for weebill quantize")
    parser.add_argument("--output", type=Path, help="where the quantized file is kept")
    stages = ["quantize", "judge", "time"]
    parser.add_argument("--only", nargs="+", choices=stages, default=stages, help="the later two can reuse --output")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        name, path = options.model, options.output or Path(folder, "quantized.onnx")
        if "quantize" in options.only:
            samples, start = PROTOCOLS[name].samples(), perf_counter()
            print(weebill.quantize_model(catalog.fetch(name), samples, path, target=options.target, threads=1))
            print(f"quantized in {perf_counter() - start:.0f} s on one thread")
        if "judge" in options.only:
            print(f"{name}: {verdict(name, path)}")
        if "time" in options.only:
            print(f"{name} on {times(name, path)}")


if __name__ == "__main__":
    main()
