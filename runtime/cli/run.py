"""`weebill run`."""

import argparse
import os
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ..engine.feed import quoted
from ..errors import InputError, show_shape
from ..files import pictures, samples
from ..graph import Array
from . import common, inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser)
    explanation = "a .npy or a picture for one output, or a .npz for all"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="[NAME=]FILE", help=explanation)


def _destinations(texts: Sequence[str], names: list[str]) -> dict[str, list[str]]:
    """The outputs that go into each file. What can be refused before the run is refused here."""
    files: dict[str, list[str]] = {}
    for text in texts:
        name, path = inputs.split_name(text, names, "output")
        kind = samples.suffix(path)
        if kind not in samples.SUFFIXES:
            raise InputError(f"cannot write {path}: expected a name that ends in {', '.join(samples.SUFFIXES)}")
        path = next((other for other in files if os.path.realpath(other) == os.path.realpath(path)), path)
        if kind in pictures.SUFFIXES:
            pictures.require_pillow()
        files.setdefault(path, []).extend(names if name is None else [name])
        if kind != ".npz" and len(files[path]) > 1:
            raise InputError(
                f"{path} holds one output, not {quoted(files[path])}: "
                "choose one with --output NAME=FILE, or write a .npz"
            )
    return files


def _summary(y: Array) -> str:
    if y.size > 8:
        return f"{y.min():.6g} to {y.max():.6g}"
    return " ".join(f"{value:.6g}" if isinstance(value, float) else str(value) for value in y.ravel().tolist())


def main(options: argparse.Namespace) -> None:
    model = common.load_model(options)
    files = _destinations(options.output, [info.name for info in model.outputs])
    inputs.check_outputs(options, files)
    feed = inputs.read_feed(model.inputs, options)
    if missing := [info.name for info in model.inputs if info.name not in feed]:
        raise InputError(f"missing input {quoted(missing)}: give it with --input NAME=FILE")
    start = perf_counter()
    with inputs.size_hint(model.inputs, feed, options):
        results = model.run(feed)
    seconds = perf_counter() - start
    for path, names in files.items():
        if samples.suffix(path) == ".npz":
            samples.write_arrays(path, {name: results[name] for name in names})
        else:
            samples.write_array(path, names[0], results[names[0]], options.bgr)
    with np.errstate(all="ignore"):
        common.print_table([(name, y.dtype, show_shape(y.shape), _summary(y)) for name, y in results.items()], "<<<<")
    print(f"ran in {seconds * 1e3:.1f} ms" + (f"; wrote {', '.join(files)}" if files else ""))
