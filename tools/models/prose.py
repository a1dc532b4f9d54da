"""Real prose as tokens, sentences and speech, in a "test" part and a "calibration" part that share no text."""

from functools import cache
from pathlib import Path

import numpy as np

from . import catalog, exports


@cache
def arrays(part: str) -> dict[str, np.ndarray]:
    """Return "tokens" for SmolLM2, "sentences" for MiniLM, padded with zeros, and "speech" with what was "spoken"."""
    path = catalog.CACHE / "models" / "prose.npz"
    if not path.exists():
        sources = [*map(exports.export, ["smol", "whisper"]), *map(catalog.fetch, ["minilm.tokenizer.json", "piper"])]
        with catalog._scratch(path.parent) as scratch:
            script = Path(__file__).with_name("export_prose.py")
            exports.run(exports.environment("text_exporters"), "-P", script, *sources, scratch / path.name)
            (scratch / path.name).replace(path)
    with np.load(path) as stored:
        return {name.removeprefix(f"{part}."): stored[name] for name in stored if name.startswith(f"{part}.")}
