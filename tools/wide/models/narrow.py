"""The other models in narrower types, as ONNX Runtime's tools write them."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from ...models.catalog import Feed
from ..cases import CASES, Case, case

DEEP = ("nhwc", "mobilefacenet", "efficientvit")
"""These check speed alone: once quantized, they differ as much between ONNX Runtime with and without its optimizer."""


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def in_float16(source: str) -> Case:
    model, feed, use = CASES[f"m_{source}"]()
    return Case(convert_float_to_float16(model, keep_io_types=True), feed, use._replace(tolerance=0.02))


def in_4_bits(source: str) -> Case:
    model, feed, use = CASES[f"m_{source}"]()
    model = onnx.version_converter.convert_version(model, 21)
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    return Case(quantizer.model.model, feed, use._replace(tolerance=0.1))


def in_8_bits(source: str, static: bool, **options: Any) -> Case:
    model, feed, use = CASES[f"m_{source}"]()
    with tempfile.TemporaryDirectory() as folder:
        plain, quantized = Path(folder, "plain.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, plain)
        if static:
            # The weights have 7 bits, or ONNX Runtime's accumulators would saturate on a CPU without VNNI.
            quantization.quantize_static(plain, quantized, OneSample(feed), reduce_range=True, **options)
        else:
            quantization.quantize_dynamic(plain, quantized, **options)
        return Case(onnx.load(quantized), feed, use._replace(tolerance=0.8 if source.startswith(DEEP) else 0.1))


def add(suffix: str, convert: Callable[[str], Case], *sources: str) -> None:
    for source in sources:
        case(convert, f"{source}_{suffix}", source)


dynamic, static = partial(in_8_bits, static=False), partial(in_8_bits, static=True)
add(
    "dyn8",
    partial(dynamic, reduce_range=True, op_types_to_quantize=["MatMul", "Gather", "LSTM"]),
    "conformer_chunk8",
    "har_lstm",
    "rnnt_joiner",
    "rnnt_decoder_joint",
    "bert_b8",
    "deberta_384",
    "qwen3",
    "qwen3_b8",
    "moonshine_encoder",
    "swin",
    "autoencoder",
)
add(
    "dyn8_conv",
    partial(dynamic, weight_type=QuantType.QUInt8),
    "conformer_chunk8",
    "kws_dscnn",
    "ecapa",
    "wav2vec2_small",
)
add(
    "qdq_u8",
    partial(static, activation_type=QuantType.QUInt8),
    "kws_dscnn",
    "mobilefacenet",
    "blazeface",
    "nhwc_u8",
    "tcn",
    "autoencoder",
    "style_transfer",
    "bert_b8",
    "c3d_gestures",
)
add(
    "qdq_s8",
    partial(static, per_channel=True),
    "kws_dscnn",
    "mobilefacenet",
    "nhwc_u8_transposes",
    "ecapa",
    "efficientvit_b0",
    "hifigan_v2",
)
add("qop", partial(static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8), "kws_dscnn")
add("q4", in_4_bits, "qwen3", "qwen3_b8", "bert_b8")
add("fp16", in_float16, "gtcrn", "conformer_chunk8", "bert_b8", "qwen3", "har_lstm")
