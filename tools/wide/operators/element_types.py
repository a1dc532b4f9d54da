"""Casts, and arithmetic in other types than float32."""

import numpy as np
from onnx import TensorProto

from ..arrays import booleans, integers, normal, pixels
from ..graphs import op

op("cast_u8_f32", "Cast", lambda: pixels(1, 480, 640, 3), to=TensorProto.FLOAT)
op("cast_f32_u8", "Cast", lambda: pixels(1, 3, 480, 640).astype(np.float32), to=TensorProto.UINT8)
op("cast_i64_f32_small", "Cast", lambda: integers(2, 1, 64), to=TensorProto.FLOAT)
op("cast_f32_i64", "Cast", lambda: normal(256, 256, scale=100), to=TensorProto.INT64)
op("cast_bool_f32", "Cast", lambda: booleans(512, 512), to=TensorProto.FLOAT)
op("cast_f32_f16", "Cast", lambda: normal(1, 3, 320, 320), to=TensorProto.FLOAT16)
op("cast_f16_f32", "Cast", lambda: normal(1, 3, 320, 320, dtype=np.float16), to=TensorProto.FLOAT)
op("cast_i16_f32_frame", "Cast", lambda: integers(3000, 1, 512, dtype=np.int16), to=TensorProto.FLOAT)
op("add_i64_small", "Add", lambda: integers(9, 1, 16), lambda: [1])
op("add_i64", "Add", lambda: [integers(9, 256, 1), integers(9, 1, 256)])
op("div_i64", "Div", lambda: integers(9999, 65536), lambda: [80])
op("mod_i64", "Mod", lambda: integers(9999, 65536), lambda: [80])
op("clip_i64", "Clip", lambda: integers(999, 256, 256), lambda: [10, 500])
op(
    "add_f16",
    "Add",
    lambda: [normal(1, 64, 64, 64, dtype=np.float16), normal(1, 64, 64, 64, dtype=np.float16)],
    tolerance=2e-3,
)
op("mul_f64", "Mul", lambda: [normal(256, 256, dtype=np.float64), normal(256, dtype=np.float64)])
op("matmul_f64", "MatMul", lambda: normal(32, 256, dtype=np.float64), lambda: [normal(256, 256, dtype=np.float64)])
op("matmul_f64_row", "MatMul", lambda: normal(1, 30, dtype=np.float64), lambda: [normal(30, 100, dtype=np.float64)])
op(
    "matmul_i32",
    "MatMul",
    lambda: integers(9, 64, 128, dtype=np.int32),
    lambda: [integers(9, 128, 128, dtype=np.int32)],
)
op(
    "matmul_f16",
    "MatMul",
    lambda: normal(64, 384, dtype=np.float16),
    lambda: [normal(384, 384, dtype=np.float16)],
    tolerance=5e-3,
)
op("softmax_f64", "Softmax", lambda: normal(256, 100, dtype=np.float64))
op("reducesum_i64", "ReduceSum", lambda: integers(2, 32, 512), lambda: [[1]])
op("reducemax_u8_channels", "ReduceMax", lambda: pixels(480, 640, 3), lambda: [[2]])
op("maxpool_u8", "MaxPool", lambda: pixels(1, 32, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
op("transpose_u8_nhwc", "Transpose", lambda: pixels(1, 480, 640, 3), perm=[0, 3, 1, 2])
op("transpose_u8_nchw", "Transpose", lambda: pixels(1, 3, 480, 640), perm=[0, 2, 3, 1])
