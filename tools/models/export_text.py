"""Exports one model of `text.EXPORTS`: `python export_text.py NAME SOURCE FOLDER`, in the exporters' environment.

SOURCE is the folder of its checkpoint, or of the export that it is quantized from.
"""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path


def optimum(source: Path, folder: Path, task: str, optimize: str | None = None) -> None:
    from optimum.exporters.onnx import main_export

    main_export(str(source), folder, task=task, optimize=optimize, library_name="transformers", do_validation=False)
    for unmerged in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        (folder / unmerged).unlink(missing_ok=True)


def genai(source: Path, folder: Path, precision: str) -> None:
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source, "-o", folder, "-p", precision]
    subprocess.run([*command, "-e", "cpu", "-c", folder / "cache", "--extra_options", "hf_token=false"], check=True)
    shutil.rmtree(folder / "cache", ignore_errors=True)


def opset_23(source: Path, folder: Path) -> None:
    import torch
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(source, attn_implementation="sdpa").eval()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model, example, folder / "model.onnx", input_names=["x"], opset_version=23, external_data=False)


def int8(source: Path, folder: Path, operators: list[str]) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    copy_settings(source, folder)
    options = {"EnableSubgraph": True, "DefaultTensorType": TensorProto.FLOAT}
    for file in source.glob("*.onnx"):
        quantize_dynamic(file, folder / file.name, operators, extra_options=options)


def q4(source: Path, folder: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    copy_settings(source, folder)
    model = onnx.load(source / "model.onnx")
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))


def copy_settings(source: Path, folder: Path) -> None:
    for file in source.glob("*.json"):
        shutil.copy(file, folder)


RECIPES = {
    "smol": partial(optimum, task="text-generation-with-past"),
    "smol_int8": partial(int8, operators=["MatMul", "Gather"]),
    "smol_q4": q4,
    "smol_genai": partial(genai, precision="fp32"),
    "smol_genai_int4": partial(genai, precision="int4"),
    "whisper": partial(optimum, task="automatic-speech-recognition-with-past"),
    "whisper_int8": partial(int8, operators=["MatMul", "Gather"]),
    "minilm_O3": partial(optimum, task="feature-extraction", optimize="O3"),
    "minilm_O3_int8": partial(int8, operators=["MatMul", "Gather", "Attention"]),
    "vit": opset_23,
}

if __name__ == "__main__":
    RECIPES[sys.argv[1]](*map(Path, sys.argv[2:]))
