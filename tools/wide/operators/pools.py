"""Normalizations and pooling."""

import numpy as np

from ..arrays import normal, positive
from ..graphs import op

op("instancenorm", "InstanceNormalization", lambda: normal(1, 64, 96, 96), lambda: [normal(64), normal(64)])
op("instancenorm_1d", "InstanceNormalization", lambda: normal(1, 256, 400), lambda: [normal(256), normal(256)])
op(
    "groupnorm",
    "GroupNormalization",
    lambda: normal(1, 128, 32, 32),
    lambda: [normal(128), normal(128)],
    num_groups=32,
    opset=21,
)
op("layernorm_short_rows", "LayerNormalization", lambda: normal(1, 4096, 16), lambda: [normal(16), normal(16)])
op(
    "batchnorm_1d",
    "BatchNormalization",
    lambda: normal(1, 512, 200),
    lambda: [normal(512), normal(512), normal(512), positive(512)],
)
op("lrn", "LRN", lambda: normal(1, 64, 56, 56), size=5)
op("lppool", "LpPool", lambda: normal(1, 32, 56, 56), kernel_shape=[2, 2], strides=[2, 2])
op("maxpool_indices", "MaxPool", lambda: normal(1, 16, 128, 128), outputs=2, kernel_shape=[2, 2], strides=[2, 2])
op(
    "maxunpool",
    "MaxUnpool",
    lambda: [normal(1, 16, 64, 64), np.arange(16 * 64 * 64).reshape(1, 16, 64, 64) * 4],
    kernel_shape=[2, 2],
    strides=[2, 2],
)
op("maxpool_heatmap", "MaxPool", lambda: normal(1, 1, 480, 640), kernel_shape=[9, 9], pads=[4] * 4)
op("maxpool_1d", "MaxPool", lambda: normal(1, 64, 4000), kernel_shape=[4], strides=[4])
op("maxpool_3d", "MaxPool", lambda: normal(1, 16, 16, 56, 56), kernel_shape=[2] * 3, strides=[2] * 3)
op("avgpool_moving", "AveragePool", lambda: normal(1, 7, 720), kernel_shape=[25])
op("avgpool_3d", "AveragePool", lambda: normal(1, 16, 16, 28, 28), kernel_shape=[3] * 3, pads=[1] * 6)
