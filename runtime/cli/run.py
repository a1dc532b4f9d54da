"""`weebill run` runs a model on files, and prints or writes its outputs."""

import argparse
import os
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..arrays.images import fitted
from ..engine.feed import quoted
from ..errors import InputError, blame, printable, show_shape
from ..files import pictures, samples
from ..files.containers import flattened, show_size
from ..graph import Array
from ..model import Model
from . import common, inputs, postprocessing, random_inputs
from .labels import Labels, labels_in_metadata, read_labels

TOP = 5
_LISTED = 32
"""At most so many items of a batch, or classes of a map, are printed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser)
    explanation = "a .npy or a picture for one output, or a .npz for all"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="[NAME=]FILE", help=explanation)
    add = parser.add_argument_group("post-processing").add_argument
    add("--top", type=common.count, metavar="N", help=f"list the N best classes (default: {TOP} with --labels)")
    add("--labels", metavar="FILE", help="the names of the classes: lines, CSV, JSON or YAML (default: the model's)")
    add("--class-map", action="store_true", help="colour a picture by class, even if the output could be an image")


def _destinations(texts: Sequence[str], names: list[str]) -> dict[str, list[str]]:
    """Return the outputs that go into each file. What can be refused before the run is refused here."""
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
    if y.dtype.kind == "U":
        first = " ".join(f'"{printable(text, 40)}"' for text in y.ravel()[:8].tolist())
        return f"{first} ..." if y.size > 8 else first
    if y.size > 8:
        return f"{y.min():.6g} to {y.max():.6g}"
    return " ".join(f"{value:.6g}" if isinstance(value, float) else str(value) for value in y.ravel().tolist())


def _rows(name: str, value: Any) -> postprocessing.Rows:
    """Describe the type, shape and values of an output, or of the first parts of one that is no tensor."""
    parts = [*flattened({name: value}).items()]
    rows: postprocessing.Rows = [
        (key, "string" if y.dtype.kind == "U" else str(y.dtype), show_shape(y.shape), _summary(y))
        for key, y in parts[:_LISTED]
    ]
    return rows if 0 < len(parts) <= _LISTED else [(name, "", show_size(value), ""), *rows]


def _write(path: str, name: str, y: Array, labels: Labels | None, options: argparse.Namespace) -> postprocessing.Rows:
    """Write one output, and return the legend if it is a map of classes."""
    if y.dtype.kind == "U" and samples.suffix(path) != ".npy":
        raise InputError(f"output {quoted([name])} holds strings, which a picture cannot show; save it as .npy")
    try:
        classes = None if samples.suffix(path) == ".npy" else postprocessing.class_map(y, options.class_map)
    except InputError as error:
        raise blame(f"output {quoted([name])}", error) from None
    pixels, legend = (y, []) if classes is None else postprocessing.coloured(classes, labels.names if labels else {})
    samples.write_array(path, name, pixels.transpose(2, 0, 1) if legend else y, options.bgr and not legend)
    return legend


def _top(
    results: dict[str, Array], labels: Labels | None, options: argparse.Namespace
) -> dict[str, postprocessing.Rows]:
    """Make a table for each item of each output of class scores. --labels skips those that it does not fit."""
    found = {name: scores for name, y in results.items() if (scores := postprocessing.class_scores(y)) is not None}
    if not found:
        shapes = ", ".join(f"{quoted([name])} is {y.dtype} {show_shape(y.shape)}" for name, y in results.items())
        raise InputError(f"--top and --labels need an output with one score for each class, but {shapes}")
    tables = {}
    for name, scores in found.items():
        if labels and labels.fit(scores.shape[1]):
            names = labels.names
        elif options.labels:
            continue
        else:
            keys = results.get(f"{name}.keys")
            names = {} if keys is None else dict(enumerate(keys.astype(str).tolist()))
        for index, item in enumerate(scores[:_LISTED]):
            title = f"{name}[{index}]" if len(scores) > 1 else name
            tables[title] = postprocessing.top_classes(item, options.top or TOP, names)
    if labels and options.labels and not any(labels.fit(scores.shape[1]) for scores in found.values()):
        counts = ", ".join(f"{quoted([name])} has {scores.shape[1]:,}" for name, scores in found.items())
        advice = ", counted from 0; labels that start with a number go in a JSON list" if labels.has_ids else ""
        raise InputError(f"--labels gives {labels}, but {counts}{advice}")
    return tables


def _show_letterboxes(model: Model, feed: dict[str, Array], options: argparse.Namespace) -> None:
    """Say how a place in an output, such as a box's corner, is found in the picture."""
    for info in model.inputs:
        if os.path.isfile(path := inputs.picture_files(model.inputs, options).get(info.name, "")):
            sides = dict(zip(pictures.layout(info)[0], feed[info.name].shape, strict=True))
            size = samples.read_picture(path).size
            left, top, width, _ = fitted(size, (sides["W"], sides["H"]))
            print(
                f"a point (x, y) of the input is (x - {left}, y - {top}) * {size[0] / width:.5g} in {printable(path)}"
            )


def main(options: argparse.Namespace) -> None:
    model = common.load_model(options)
    files = _destinations(options.output, [info.name for info in model.outputs])
    inputs.check_outputs(options, files)
    labels = read_labels(options.labels) if options.labels else labels_in_metadata(model.metadata)
    feed = inputs.read_feed(model.inputs, options)
    if missing := [info.name for info in model.inputs if info.name not in feed and not random_inputs.is_optional(info)]:
        raise InputError(f"missing input {quoted(missing)}: give it with --input NAME=FILE")
    start = perf_counter()
    with inputs.size_hint(model.inputs, feed, options):
        results = model.run(feed)
    seconds = perf_counter() - start
    arrays = flattened(results)
    draws = any(samples.suffix(path) in pictures.SUFFIXES for path in files)
    with np.errstate(all="ignore"):
        tables = _top(arrays, labels, options) if options.top or (options.labels and not draws) else {}
        for path, names in files.items():
            if samples.suffix(path) == ".npz":
                samples.write_arrays(path, {name: results[name] for name in names})
            elif names[0] not in arrays:
                raise InputError(f"output {quoted(names)} is {show_size(results[names[0]])}: write it to a .npz")
            elif legend := _write(path, names[0], arrays[names[0]], labels, options):
                tables[path] = legend[:_LISTED]
        common.print_table([row for name, y in results.items() for row in _rows(name, y)], "<<<<")
    for title, rows in tables.items():
        print(printable(title))
        common.print_table(rows, "><>>", "  ")
    for path, rate in inputs.sample_rates(model.inputs, options).items():
        print(f"{printable(path)} has {rate:,} samples a second, and was not resampled")
    if options.letterbox:
        _show_letterboxes(model, feed, options)
    print(f"ran in {seconds * 1e3:.1f} ms" + (f"; wrote {', '.join(files)}" if files else ""))
