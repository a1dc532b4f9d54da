"""Writes the cases whose names match, unless they exist: `python -m tools.wide.build FOLDER PACKAGE PATTERN...`."""

import importlib
import json
import logging
import pkgutil
import sys
import warnings
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx

from .arrays import reseed
from .cases import CASES


def write(folder: Path, name: str) -> None:
    reseed()
    model, feed, use = CASES[name]()
    np.savez(folder / f"{name}.npz", **feed)
    (folder / f"{name}.json").write_text(json.dumps(use._asdict()))
    unfinished = folder / f"{name}.part"
    onnx.save(model, unfinished, format="protobuf")
    unfinished.replace(folder / f"{name}.onnx")


def main(folder: str, package: str, *patterns: str) -> None:
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    kinds = importlib.import_module(f".{package}", __package__)
    for kind in pkgutil.iter_modules(kinds.__path__):
        importlib.import_module(f"{kinds.__name__}.{kind.name}")
    for name in CASES:
        if any(fnmatch(name, pattern) for pattern in patterns) and not Path(folder, f"{name}.onnx").exists():
            write(Path(folder), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
