"""Models that have no ONNX file on the hub, and are exported on first use.

Each gets a folder in the cache; a transformer's also holds its tokenizer and settings.
`python -m tools.models.exports NAME...` prints them.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from .catalog import CACHE, ROOT, Hub, UnavailableError, _scratch

_SMOL = Hub("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")

# Each model's checkpoint, or the export that it is quantized from. The recipes are in export_text.py.
EXPORTS: dict[str, Hub | str] = {
    "smol": _SMOL,
    "smol_int8": "smol",
    "smol_q4": "smol",
    "smol_genai": _SMOL,
    "smol_genai_int4": _SMOL,
    "whisper": Hub("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"),
    "whisper_int8": "whisper",
    "minilm_O3": Hub("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "minilm_O3_int8": "minilm_O3",
    "vit": Hub("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
}

FAMILIES = "families"
"""Tiny transformers of other families, in a folder for each form."""

BUILDER_FAMILIES = "builder_families"
"""Tiny decoders as the current model builder of ONNX Runtime writes them, in a folder for each."""

# These have random weights. The recipes are in export_vision.py.
VISION = ("yolo11n", "yolo11n_nms", "rtdetr", "dfine", "efficientnet_lite0", "deeplab", "ssdlite", "fasterrcnn")


def export(name: str) -> Path:
    """Return the folder of a model in `EXPORTS` or `VISION`, or of the `FAMILIES` or `BUILDER_FAMILIES`."""
    folder = CACHE / "models" / name
    if not folder.exists():
        field, sources = "vision" if name in VISION else "text", []
        python = environment("builder_exporters" if name == BUILDER_FAMILIES else f"{field}_exporters")
        if name not in (*VISION, FAMILIES, BUILDER_FAMILIES):
            origin = EXPORTS[name]
            sources = [export(origin) if isinstance(origin, str) else _checkpoint(origin)]
        with _scratch(folder.parent) as scratch:
            (scratch / name).mkdir()
            recipes = Path(__file__).with_name(f"export_{field}.py")
            run(python, "-P", recipes, name, *sources, scratch / name)
            (scratch / name).replace(folder)
    return folder


def model_file(name: str) -> Path:
    """Return the model in an export's folder: of an encoder and a decoder, the decoder."""
    return export(name) / ("decoder_model_merged.onnx" if name.startswith("whisper") else "model.onnx")


def _checkpoint(hub: Hub) -> Path:
    try:
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.txt", "model.safetensors"]
        return Path(snapshot_download(hub.repository, revision=hub.revision, allow_patterns=wanted, cache_dir=CACHE))
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise UnavailableError(f"could not download {hub.repository}: {error}") from error


def environment(name: str) -> Path:
    """The Python of an environment that adds requirements to this one, whose packages they would downgrade."""
    folder = CACHE / name
    wanted = ROOT / "tools" / "setup" / "requirements" / f"{folder.name}.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        if not importlib.util.find_spec("torch"):
            raise UnavailableError(f"the environment {name} needs the package torch")
        venv.create(folder, clear=True, symlinks=True)
        packages = sysconfig.get_path("purelib", vars={"base": folder})
        Path(packages, "outer.pth").write_text(sysconfig.get_path("purelib"))
        options = ["--no-deps"] if name == "vision_exporters" else []
        run(python, "-m", "pip", "install", "--no-compile", "torch==2.13.0", "-r", wanted, *options)
        installed.write_text(wanted.read_text())
    return python


def run(*command: str | Path) -> None:
    quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=os.environ | quiet)
    if done.returncode:
        raise UnavailableError(f"{' '.join(map(str, command))} failed: {done.stderr.strip()[-2000:]}")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [*EXPORTS, FAMILIES, BUILDER_FAMILIES, *VISION]:
        print(export(wanted), flush=True)
