"""Quantizes SmolLM2, MiniLM or Whisper tiny, and judges the result against the float model on prose that it never saw.

    python -m tools.speed.quantized_transformers smol --dynamic --bits 4 --samples

| model   | measure                                                                    | timed                     |
| smol    | mean KL divergence over the second halves of three texts of 512 tokens     | a token after 64          |
| minilm  | mean cosine of the mean-pooled embeddings of 60 sentences                  | 64 tokens                 |
| whisper | word error rate on 12 sentences that Piper speaks                          | a transcript of one       |
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import weebill

from ..models import catalog, decoding, exports, prose

Models = list[weebill.Model]
_START, _END = [50258, 50259, 50359, 50363], 50257
"""Whisper's tokens that ask for English without timestamps, and the one that ends a text."""
_MEASURED = """
import sys, weebill.cli, weebill.system.platform
status = weebill.cli.main()
print(weebill.system.platform.resident_bytes()[1] / 1e6)
sys.exit(status)
"""


def float_files(name: str) -> list[Path]:
    if name == "whisper":
        return [exports.export(name) / "encoder_model.onnx", exports.model_file(name)]
    return [catalog.fetch(name) if name == "minilm" else exports.model_file(name)]


def feeds(name: str, models: Models, part: str) -> Iterator[tuple[int, decoding.Feed]]:
    """Yield each feed of a part of the prose, after the number of the model that takes it."""
    arrays = prose.arrays(part)
    if name == "whisper":
        for features in arrays["speech"]:
            yield 0, {"input_features": features[None]}
            steps = list(decode(models, features))
            # A whole transcript runs the decoder's first branch on many tokens, and one step runs its other branch.
            yield 1, steps[0][0] | {"input_ids": np.int64([_START + [token for _, token in steps]])}
            yield 1, steps[-1][0]
    else:
        rows = arrays["tokens"] if name == "smol" else [row[row > 0] for row in arrays["sentences"]]
        yield from ((0, decoding.first_feed(models[0].inputs, row)) for row in rows)


def decode(models: Models, features: np.ndarray) -> Iterator[tuple[decoding.Feed, int]]:
    """Yield each feed of Whisper's decoder, with the likeliest token that follows."""
    (audio,) = models[0].run({"input_features": features[None]}).values()
    feed = decoding.first_feed(models[1].inputs, _START) | {"encoder_hidden_states": audio}
    for _ in range(100):
        outputs = models[1].run(feed)
        if (token := int(outputs["logits"][0, -1].argmax())) == _END:
            return
        yield feed, token
        feed = decoding.next_feed(feed, outputs, token)


def kl_divergence(original: Models, quantized: Models) -> dict[str, float]:
    def log_probabilities(model: weebill.Model, feed: decoding.Feed) -> np.ndarray:
        logits = model.run(feed)["logits"][0]
        shifted = (logits - logits.max(1, keepdims=True))[len(logits) // 2 :]
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    means = []
    for _, feed in feeds("smol", original, "test"):
        p, q = log_probabilities(original[0], feed), log_probabilities(quantized[0], feed)
        means.append((np.exp(p) * (p - q)).sum(1).mean())
    return {"KL divergence": float(np.mean(means))}


def cosine(original: Models, quantized: Models) -> dict[str, float]:
    cosines = []
    for _, feed in feeds("minilm", original, "test"):
        a, b = (models[0].run(feed)["last_hidden_state"][0].mean(0) for models in (original, quantized))
        cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    return {"cosine": float(np.mean(cosines)), "least cosine": float(np.min(cosines))}


def word_errors(original: Models, quantized: Models) -> dict[str, float]:
    vocabulary = json.loads((exports.export("whisper") / "vocab.json").read_text("utf-8"))
    pieces, arrays = {token: text for text, token in vocabulary.items()}, prose.arrays("test")

    def transcripts(models: Models) -> list[str]:
        return ["".join(pieces.get(token, "") for _, token in decode(models, x)) for x in arrays["speech"]]

    def rate(found: list[str], wanted: list[str]) -> float:
        found_words, wanted_words = ([re.findall("[a-z0-9]+", x.lower()) for x in side] for side in (found, wanted))
        return sum(map(edit_distance, found_words, wanted_words)) / sum(map(len, wanted_words))

    ours, floats, spoken = transcripts(quantized), transcripts(original), arrays["spoken"].tolist()
    return {
        "word errors": rate(ours, spoken),
        "float's word errors": rate(floats, spoken),
        "words unlike float's": rate(ours, floats),
    }


def edit_distance(a: list[str], b: list[str]) -> int:
    row = list(range(len(b) + 1))
    for i, word in enumerate(a, 1):
        above, row = row, [i]
        for j, other in enumerate(b):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def seconds(name: str, models: Models) -> float:
    """Time one piece of work. SmolLM2's is the mean of eight tokens in a row."""
    arrays, model, repeats = prose.arrays("test"), models[0], 8
    if name == "whisper":
        start = perf_counter()
        list(decode(models, arrays["speech"][0]))
        return perf_counter() - start
    feed = decoding.first_feed(model.inputs, arrays["tokens"][0, :64] % 30_000)
    outputs, start = model.run(feed), perf_counter()
    for _ in range(repeats):
        feed = decoding.next_feed(feed, outputs, 100) if name == "smol" else feed
        outputs = model.run(feed)
    return (perf_counter() - start) / repeats


def quantize(name: str, original: Models, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    """Run `weebill quantize` on each float file in a process of its own, and return what that took."""
    total, peak = 0.0, 0.0
    with TemporaryDirectory() as scratch:
        for count, (number, feed) in enumerate(feeds(name, original, "calibration") if options.samples else ()):
            Path(scratch, str(number)).mkdir(exist_ok=True)
            np.savez(Path(scratch, str(number), f"{count}.npz"), **feed)
        for number, path in enumerate(float_files(name)):
            command = [sys.executable, "-c", _MEASURED, "quantize", path, "-o", folder / path.name]
            command += ["--bits", str(options.bits), *(["--dynamic"] if options.dynamic else [])]
            command += ["--calibration", Path(scratch, str(number))] if options.samples else []
            start = perf_counter()
            printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            report, _, megabytes = printed.rstrip().rpartition("\n")
            total, peak = total + perf_counter() - start, max(peak, float(megabytes))
            print(report)
    return {"seconds to quantize": total, "its peak, MB": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=("smol", "minilm", "whisper"))
    parser.add_argument("--dynamic", action="store_true", help='without this or --samples, use precision="int8"')
    parser.add_argument("--samples", action="store_true", help="calibrate on the other part of the prose")
    parser.add_argument("--bits", type=int, default=8)
    parser.add_argument("--folder", type=Path, help="keep the quantized files here, and reuse any that it has")
    parser.add_argument("--only", choices=("quality", "time"))
    parser.add_argument("--beside", type=Path, metavar="FILE", help="time this file too, such as ONNX Runtime's")
    options = parser.parse_args()
    name, paths, figures = options.name, float_files(options.name), {}
    original = [weebill.load(path, threads=1) for path in paths]
    with TemporaryDirectory() as scratch:
        if options.dynamic or options.samples or options.folder:
            folder = options.folder or Path(scratch)
            if not (folder / paths[-1].name).exists():
                os.makedirs(folder, exist_ok=True)
                figures |= quantize(name, original, folder, options)
            figures["file, MB"] = sum((folder / path.name).stat().st_size for path in paths) / 1e6
            quantized = [weebill.load(folder / path.name, threads=1) for path in paths]
        else:
            quantized = [weebill.load(path, threads=1, precision="int8") for path in paths]
    if options.only != "time":
        figures |= {"smol": kl_divergence, "minilm": cosine, "whisper": word_errors}[name](original, quantized)
    if options.only != "quality":
        contestants = {"quantized": quantized, "float": original}
        contestants |= {"the other file": [weebill.load(options.beside, threads=1)]} if options.beside else {}
        turns = [{label: seconds(name, models) for label, models in contestants.items()} for _ in range(8)][1:]
        figures["ms"] = 1e3 * np.median([turn["quantized"] for turn in turns])
        for label in list(contestants)[1:]:
            figures[f"time over {label}"] = np.median([turn["quantized"] / turn[label] for turn in turns])
    for label, value in figures.items():
        print(f"{label:28}{value:.5g}")


if __name__ == "__main__":
    main()
