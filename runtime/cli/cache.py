"""`weebill cache` shows, fills or clears a cache folder."""

import argparse
import json
import os
import time

from ..cache_dir.entry import model_of
from ..cache_dir.folder import Folder
from ..errors import InputError, ignoring, printable
from ..model import engine_of
from . import common, inputs
from .series import Series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_cache_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    show = actions.add_parser("show", help="list the entries (the default)")
    show.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print the list as JSON")
    fill = actions.add_parser("fill", help="load and run a model, so that its next start is quick")
    common.add_model_arguments(fill)
    inputs.add_arguments(fill, shapes=True)
    for action in (show, actions.add_parser("clear", help="remove the entries")):
        common.add_cache_argument(action)


def main(options: argparse.Namespace) -> None:
    path = getattr(options, "cache_dir", None) or os.environ.get("WEEBILL_CACHE_DIR")
    if not path:
        raise InputError("name the folder with --cache-dir or WEEBILL_CACHE_DIR")
    folder = Folder(path)
    if options.action == "fill":
        _fill(options)
    elif options.action == "clear":
        for file in folder.files():
            with ignoring(FileNotFoundError):
                os.unlink(folder / file.name)
    _show(folder, options.json)


def _fill(options: argparse.Namespace) -> None:
    """Weights are prepacked for the kernels that a run chooses, so the model must run."""
    model = common.load_model(options)
    series = Series(model.inputs, options)
    with inputs.size_hint(model.inputs, series.first, options):
        model.run(series.first)
    for _ in range(series.new_sizes):
        model.run(series.next())
    entry = engine_of(model).entry
    problem = entry.problem if entry else "it changed while it was being read"
    if problem:
        raise InputError(f"{options.model} was not saved: {problem}")


def _show(folder: Folder, as_json: bool) -> None:
    entries = [(model_of(folder / file.name), file) for file in folder.files() if file.name.endswith(".entry")]
    total = sum(file.nbytes for _, file in entries)
    if as_json:
        listed = [{"model": model, "bytes": file.nbytes, "used": file.used} for model, file in entries]
        print(json.dumps({"folder": folder.path, "bytes": total, "limit": folder.limit, "entries": listed}, indent=1))
        return
    print(f"{printable(folder.path, 10_000)}: {total / 1e6:,.1f} of {folder.limit / 1e6:,.0f} MB")
    rows = []
    for model, file in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.used))
        rows.append((f"{file.nbytes / 1e6:,.1f} MB", used, "(damaged)" if model is None else model or "(bytes)"))
    common.print_table(rows, "><<", "  ")
