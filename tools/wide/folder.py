"""The cases' files, which are made on first use and kept beside the other test models."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from ..models.catalog import CACHE
from ..models.exports import environment, run

_HERE = Path(__file__).parent


def paths(patterns: Sequence[str] = ("*",)) -> list[Path]:
    """The models of the cases whose names match. To make all of them takes a few minutes."""
    found: set[Path] = set()
    for package, prefix in ("operators", "op_"), ("models", "m_"):
        if own := [pattern for pattern in patterns if pattern.startswith((prefix, "*"))]:
            folder = _folder(package)
            if not all(_is_made(folder, pattern) for pattern in own):
                python = sys.executable if package == "operators" else environment("wide_exporters")
                run(python, "-m", "tools.wide.build", folder, package, *own)
                if f"{prefix}*" in own or "*" in own:
                    (folder / "complete").touch()
            found.update(path for pattern in own for path in folder.glob(f"{pattern}.onnx"))
    return sorted(found, key=lambda path: path.name)


def _is_made(folder: Path, pattern: str) -> bool:
    return (folder / "complete").exists() or (folder / f"{pattern}.onnx").exists()


def _folder(package: str) -> Path:
    """It is named after the recipes, so that a changed recipe makes new files."""
    recipes = [_HERE / "arrays.py", _HERE / "graphs.py", *sorted((_HERE / package).glob("*.py"))]
    folder = CACHE / "wide" / hashlib.sha256(b"".join(path.read_bytes() for path in recipes)).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder
