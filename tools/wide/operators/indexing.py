"""Scatters and gathers."""

import numpy as np

from ..arrays import Array, booleans, grid, integers, normal, pixels, rng
from ..graphs import op


def cells(count: int, *shape: int) -> Array:
    return np.stack(np.unravel_index(rng.permutation(np.prod(shape))[:count], shape), -1)


op(
    "scatternd_cache_row",
    "ScatterND",
    lambda: [normal(1, 4, 256, 64), grid(1, 4, 1) + np.array([0, 0, 17]), normal(1, 4, 1, 64)],
)
op(
    "scatternd_slice_assign",
    "ScatterND",
    lambda: [normal(1, 3, 40, 40, 85), grid(1, 3, 40, 40, 2), normal(1, 3, 40, 40, 2)],
)
op("scatternd_small", "ScatterND", lambda: [normal(2, 16, 33), grid(1, 16), normal(1, 16, 33)])
op(
    "scatternd_add",
    "ScatterND",
    lambda: [normal(2000, 64), integers(2000, 10000, 1), normal(10000, 64)],
    reduction="add",
)
op(
    "scatterelements",
    "ScatterElements",
    lambda: [normal(64, 1000), np.argsort(normal(64, 1000))[:, :100], normal(64, 100)],
    axis=1,
)
op(
    "scatterelements_add_gnn",
    "ScatterElements",
    lambda: [normal(1000, 32), integers(1000, 5000, 1).repeat(32, 1), normal(5000, 32)],
    reduction="add",
)
op(
    "gatherelements_topk",
    "GatherElements",
    lambda: [normal(1, 8400, 84), integers(8400, 1, 300, 1).repeat(84, 2)],
    axis=1,
)
op("gatherelements_relpos", "GatherElements", lambda: [normal(6, 256, 512), integers(512, 6, 256, 256)], axis=2)
op("gatherelements_small", "GatherElements", lambda: [normal(8, 16), integers(16, 8, 4)], axis=1)
op("gathernd_rows", "GatherND", lambda: [normal(1, 96, 96, 64), cells(500, 1, 96, 96)])
op("gathernd_points", "GatherND", lambda: [normal(256, 256), cells(20000, 256, 256)])
op("gathernd_small", "GatherND", lambda: [normal(1, 48, 48, 17), cells(17, 1, 48, 48, 17)])
op("gather_last_axis", "Gather", lambda: [normal(64, 128, 128), integers(128, 64)], axis=2)
op("gather_lut", "Gather", lambda: [pixels(256), integers(256, 480, 640, dtype=np.int32)])
op("gather_channels_nhwc", "Gather", lambda: pixels(1, 480, 640, 3), lambda: [[2, 1, 0]], axis=3)
op("compress", "Compress", lambda: [normal(8400, 84), booleans(8400, share=0.02)], axis=0)
op("nonzero", "NonZero", lambda: booleans(8400, 80, share=0.002))
op("onehot", "OneHot", lambda: integers(100, 1, 512), lambda: [100, [0.0, 1.0]])
op("unique", "Unique", lambda: integers(500, 5000), outputs=4)
