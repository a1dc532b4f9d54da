"""The peers' ARM wheels, and a model in each peer's format."""

import importlib.util
import shutil
import sys
from pathlib import Path

import onnx

from ..cross import builds
from ..models import catalog
from . import litert

KEPT = catalog.CACHE / "arm-speed"
WHEELS = {"onnxruntime": "onnxruntime==1.32.0", "xnnpack": "ai-edge-litert==2.4.1", "ncnn": "ncnn==1.0.20261020"}
PNNX = "pnnx==20261020"
"""ncnn's converter, which runs on the host."""
AGES = ("_2_31", "_2_28", "_2_27", "2014")
"""The versions of manylinux that the emulated Debian can run."""


class UnsuitableError(Exception):
    """The model cannot be put in a peer's format."""


def _install(requirement: str, machine: str = "") -> Path:
    """Install a package for another machine, or else for this one, and return its folder."""
    folder = KEPT / machine / requirement.replace("==", "-")
    options = ["--python-version=3.11", *[f"--platform=manylinux{age}_{machine}" for age in AGES]] if machine else []
    if not folder.exists():
        with catalog._scratch(folder.parent) as scratch:
            command = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:", *options]
            builds.run([*command, f"--target={scratch / 'site'}", requirement])
            if not folder.exists():
                (scratch / "site").rename(folder)
    return folder


def site(peer: str, machine: str = "aarch64") -> Path:
    """A folder from which the emulated Python can import a peer."""
    if machine != "aarch64" and peer != "ncnn":
        raise UnsuitableError("it has no 32-bit wheel")
    return _install(WHEELS[peer], machine)


def convert(peer: str, path: Path, feed: catalog.Feed, folder: Path) -> Path:
    """Return the model in a peer's format, written into `folder` if that is not ONNX."""
    if peer == "onnxruntime":
        return path
    shapes = [list(array.shape) for array in feed.values()]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][0] != 1:
        raise UnsuitableError("only models of one picture are converted")
    model = onnx.load(path)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shapes[0], strict=True):
        axis.dim_value = size
    return _for_ncnn(model, shapes[0], folder) if peer == "ncnn" else _for_xnnpack(model, folder)


def _for_ncnn(model: onnx.ModelProto, shape: list[int], folder: Path) -> Path:
    if any("Linear" in node.op_type or "Integer" in node.op_type for node in model.graph.node):
        raise UnsuitableError("its converter takes float models only")
    onnx.save(model, folder / "model.onnx")
    program = shutil.which("pnnx", path=_install(PNNX) / "pnnx") or "pnnx"
    builds.run([program, folder / "model.onnx", f"inputshape={shape}".replace(" ", ""), "fp16=0"])
    return folder / "model.ncnn.param"


def _for_xnnpack(model: onnx.ModelProto, folder: Path) -> Path:
    if others := {node.op_type for node in model.graph.node} - litert.OPERATORS:
        raise UnsuitableError(f"{min(others)} is not translated for LiteRT")
    # The schema is plain Python, so the aarch64 wheel's serves here too.
    spec = importlib.util.spec_from_file_location("schema", site("xnnpack") / "ai_edge_litert/schema_py_generated.py")
    assert spec and spec.loader
    schema = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(schema)
    (folder / "model.tflite").write_bytes(litert.Translation(model, schema).write())
    return folder / "model.tflite"
