"""Exports one model of `exports.py`: `python export_text.py NAME [SOURCE] FOLDER`, in the exporters' environment.

SOURCE is the folder of its checkpoint, or of the export that it is quantized from.
"""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

DECODER, ENCODER, BOTH = "text-generation-with-past", "feature-extraction", "text2text-generation-with-past"

TINY = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "pad_token_id": 0}
TINY |= {"num_attention_heads": 4, "max_position_embeddings": 256, "initializer_range": 0.1}

# Each family's task, its own settings, and its forms besides Optimum's plain one.
FAMILIES = {
    "gpt2": (DECODER, {}, ["O3", "int8"]),
    "qwen2": (DECODER, {"num_key_value_heads": 2}, ["genai", "int8", "float16"]),
    "gemma2": (DECODER, {"num_key_value_heads": 1, "head_dim": 16, "sliding_window": 24}, ["genai"]),
    "phi": (DECODER, {}, []),
    "opt": (DECODER, {"ffn_dim": 96}, []),
    "t5": (BOTH, {"d_kv": 16, "d_ff": 96, "num_decoder_layers": 2, "decoder_start_token_id": 0}, ["int8"]),
    "distilbert": (ENCODER, {"hidden_dim": 96}, ["O3", "float16"]),
    "roberta": (ENCODER, {}, ["O3"]),
    "mpnet": (ENCODER, {}, []),
}

# The settings of the families that only the current model builder writes.
_HYBRID_QWEN = {"linear_key_head_dim": 16, "linear_value_head_dim": 8}
_HYBRID_QWEN |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "head_dim": 64}
_HYBRID_QWEN["rope_parameters"] = {"rope_theta": 1e4, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
BUILDER_FAMILIES = {
    "gemma3_text": {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3": {"head_dim": 32},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32},
    "qwen3_5": {**_HYBRID_QWEN, "layer_types": ["linear_attention", "full_attention"]},
}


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


def int8(source: Path, folder: Path, operators: list[str], reduce_range: bool = False) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    copy_settings(source, folder)
    options = {"EnableSubgraph": True, "DefaultTensorType": TensorProto.FLOAT}
    for file in source.glob("*.onnx"):
        quantize_dynamic(file, folder / file.name, operators, reduce_range=reduce_range, extra_options=options)


def q4(source: Path, folder: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    copy_settings(source, folder)
    model = onnx.load(source / "model.onnx")
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))


def float16(source: Path, folder: Path) -> None:
    """Its inputs and outputs become float16 too."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source / "model.onnx")), folder / "model.onnx")


def random_checkpoint(family: str, folder: Path) -> None:
    import torch
    import transformers as hf

    task, settings, _ = FAMILIES[family]
    kind = {DECODER: hf.AutoModelForCausalLM, ENCODER: hf.AutoModel, BOTH: hf.AutoModelForSeq2SeqLM}[task]
    torch.manual_seed(0)
    kind.from_config(hf.AutoConfig.for_model(family, **TINY, **settings)).save_pretrained(folder)
    save_tokenizer(folder)


def save_tokenizer(folder: Path) -> None:
    """Save a tokenizer of one word, because the model builder copies one."""
    import tokenizers
    import transformers as hf

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def builder_families(folder: Path) -> None:
    """Write each of the `BUILDER_FAMILIES` in float32 and in 4 bits, in folders such as `lfm2` and `lfm2.int4`."""
    import torch
    import transformers as hf
    from onnxruntime_genai.models import builder

    def gemma3(config: Any, *arguments: Any, original: Any = builder.Gemma3Model) -> Any:
        """The builder reads Gemma 3's rotary settings where transformers 4 kept them, but imports only with 5."""
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
        return original(config, *arguments)

    builder.Gemma3Model = gemma3
    for family, own in BUILDER_FAMILIES.items():
        settings = TINY | own | {"num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
        torch.manual_seed(0)
        if family == "qwen3_5":  # Its checkpoints hold a vision model too.
            vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
            config = hf.AutoConfig.for_model(family, text_config=settings, vision_config=vision)
            model = hf.AutoModelForImageTextToText.from_config(config)
        else:
            model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **settings))
        with TemporaryDirectory() as scratch:
            model.save_pretrained(scratch)
            save_tokenizer(Path(scratch))
            for precision, name in ("fp32", family), ("int4", f"{family}.int4"):
                job = None, scratch, str(folder / name), precision, "cpu", scratch
                options = builder.parse_extra_options(*job, ["hf_token=false", "exclude_embeds=false"])
                builder.create_model(*job, **options)


def families(folder: Path) -> None:
    """A folder for each form of each family, such as `gpt2` and `gpt2.int8`."""
    for family, (task, _, forms) in FAMILIES.items():
        with TemporaryDirectory() as scratch:
            checkpoint, plain = Path(scratch), folder / family
            random_checkpoint(family, checkpoint)
            optimum(checkpoint, plain, task)
            recipes = {
                "O3": partial(optimum, checkpoint, task=task, optimize="O3"),
                "genai": partial(genai, checkpoint, precision="fp32"),
                # With 7-bit weights, ONNX Runtime's accumulators cannot saturate on any CPU.
                "int8": partial(int8, plain, operators=["MatMul", "Gather"], reduce_range=True),
                "float16": partial(float16, plain),
            }
            for form in forms:
                plain.with_suffix(f".{form}").mkdir()
                recipes[form](plain.with_suffix(f".{form}"))


def copy_settings(source: Path, folder: Path) -> None:
    for file in source.glob("*.json"):
        shutil.copy(file, folder)


RECIPES = {
    "smol": partial(optimum, task=DECODER),
    "smol_int8": partial(int8, operators=["MatMul", "Gather"]),
    "smol_q4": q4,
    "smol_genai": partial(genai, precision="fp32"),
    "smol_genai_int4": partial(genai, precision="int4"),
    "whisper": partial(optimum, task="automatic-speech-recognition-with-past"),
    "whisper_int8": partial(int8, operators=["MatMul", "Gather"]),
    "minilm_O3": partial(optimum, task=ENCODER, optimize="O3"),
    "minilm_O3_int8": partial(int8, operators=["MatMul", "Gather", "Attention"]),
    "vit": opset_23,
    "families": families,
    "builder_families": builder_families,
}

if __name__ == "__main__":
    RECIPES[sys.argv[1]](*map(Path, sys.argv[2:]))
