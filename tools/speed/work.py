"""From a name or a file on the command line to what is timed: a model, its feed, and how the feed varies."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import weebill
from weebill.cli import random_inputs

from ..models import catalog, decoding, exports
from ..models.catalog import Feed
from . import workloads

SENTENCES = "piper_sentences"
NAMES = (*catalog.SHAPES, SENTENCES, *exports.EXPORTS, *workloads.NAMES)
PROMPT_TOKENS = 16


class Work(NamedTuple):
    name: str
    path: Path
    feed: Feed
    tolerance: float
    outputs: tuple[str, ...] = ()
    """The names of a decoder's."""
    feed_of: Callable[[int], Feed] | None = None
    """The feed of a length, where each call has a new one."""

    def varies(self) -> bool:
        return bool(self.outputs or self.feed_of) or self.name == SENTENCES


def tokens(count: int, seed: int) -> list[int]:
    """Every runtime is fed the same, whatever it would have chosen."""
    return random.Random(seed).choices(range(3, 100), k=count)


def find_work(name: str, options: argparse.Namespace) -> Work:
    model = "piper" if name == SENTENCES else name
    tolerance = options.tolerance or catalog.TOLERANCES.get(model, 2e-3)
    if name in workloads.NAMES:
        return Work(name, *workloads.workload(name), tolerance)
    if model in catalog.SHAPES or model.startswith("minilm_O3"):
        path = exports.model_file(model) if model in exports.EXPORTS else catalog.fetch(model)
        shape = random_inputs.parse_shape(options.shape[-1].rpartition("=")[2]) if options.shape else None
        work = Work(name, path, catalog.feed("minilm" if model.startswith("minilm") else model, shape), tolerance)
    else:
        path = exports.model_file(name) if name in exports.EXPORTS else Path(name).resolve()
        name, loaded = name if name in exports.EXPORTS else path.stem, weebill.load(path)
        if decoding.is_decoder(info.name for info in loaded.inputs):
            return _decoder(name, path, loaded, tolerance, options)
        work = Work(name, path, random_inputs.make_feed(loaded.inputs, options), tolerance)
    if not options.lengths:
        return work
    if not model.startswith(("minilm", "piper")):
        raise RuntimeError("--lengths is for decoders, minilm and piper; `weebill bench` takes any range of sizes")
    return work._replace(feed_of=lambda length: catalog.feed(model, (1, length), length))


def _decoder(name: str, path: Path, model: weebill.Model, tolerance: float, options: argparse.Namespace) -> Work:
    infos = model.inputs

    def prompt(length: int) -> Feed:
        return decoding.first_feed(infos, tokens(length, 0), options.past)

    work = Work(name, path, prompt(PROMPT_TOKENS), tolerance)
    if options.lengths:
        return work._replace(feed_of=prompt)
    return work._replace(outputs=tuple(info.name for info in model.outputs))
