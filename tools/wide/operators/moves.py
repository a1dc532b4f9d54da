"""Padding, resampling and other moves of data."""

import numpy as np

from ..arrays import Array, integers, normal, pixels, rng
from ..graphs import op


def boxes(count: int, size: int) -> Array:
    corner = rng.uniform(0, size * 0.6, (count, 2))
    return np.hstack([corner, corner + rng.uniform(4, size * 0.4, (count, 2))]).astype(np.float32)


op("pad_reflect", "Pad", lambda: normal(1, 32, 128, 128), lambda: [[0, 0, 1, 1] * 2], mode="reflect")
op("pad_edge", "Pad", lambda: normal(1, 32, 128, 128), lambda: [[0, 0, 1, 1] * 2], mode="edge")
op("pad_wrap", "Pad", lambda: normal(1, 32, 128, 128), lambda: [[0, 0, 1, 1] * 2], mode="wrap")
op("pad_reflect_audio", "Pad", lambda: normal(1, 1, 48000), lambda: [[0, 0, 200] * 2], mode="reflect")
op("pad_u8_letterbox", "Pad", lambda: pixels(1, 480, 640, 3), lambda: [[0, 80, 0, 0] * 2, np.uint8(114)])
op("resize_cubic", "Resize", lambda: normal(1, 3, 240, 320), lambda: [None, [1.0, 1, 2, 2]], mode="cubic")
op(
    "resize_cubic_positions",
    "Resize",
    lambda: normal(1, 384, 37, 37),
    lambda: [None, None, [1, 384, 19, 25]],
    mode="cubic",
)
op(
    "resize_antialias",
    "Resize",
    lambda: normal(1, 3, 480, 640),
    lambda: [None, None, [1, 3, 224, 224]],
    mode="linear",
    antialias=1,
)
op(
    "resize_antialias_u8",
    "Resize",
    lambda: pixels(1, 480, 640, 3),
    lambda: [None, None, [1, 224, 224, 3]],
    mode="linear",
    antialias=1,
)
op(
    "resize_linear_u8_nhwc",
    "Resize",
    lambda: pixels(1, 480, 640, 3),
    lambda: [None, None, [1, 320, 320, 3]],
    mode="linear",
)
op(
    "resize_linear_u8_nchw",
    "Resize",
    lambda: pixels(1, 3, 480, 640),
    lambda: [None, None, [1, 3, 320, 320]],
    mode="linear",
)
op(
    "resize_nearest_u8",
    "Resize",
    lambda: pixels(1, 1, 128, 128),
    lambda: [None, None, [1, 1, 480, 640]],
    mode="nearest",
)
op(
    "resize_linear_down",
    "Resize",
    lambda: normal(1, 3, 480, 640),
    lambda: [None, None, [1, 3, 224, 224]],
    mode="linear",
)
op(
    "resize_linear_mask",
    "Resize",
    lambda: normal(1, 1, 128, 128),
    lambda: [None, None, [1, 1, 480, 640]],
    mode="linear",
)
op("resize_linear_nhwc", "Resize", lambda: normal(1, 64, 64, 32), lambda: [None, [1.0, 2, 2, 1]], mode="linear")
op("resize_linear_1d", "Resize", lambda: normal(1, 9, 160), lambda: [None, [1.0, 1, 300]], mode="linear")
op("resize_nearest_1d", "Resize", lambda: normal(1, 256, 400), lambda: [None, [1.0, 1, 2]], mode="nearest")
op("resize_trilinear", "Resize", lambda: normal(1, 8, 16, 32, 32), lambda: [None, [1.0, 1, 2, 2, 2]], mode="linear")
op("gridsample", "GridSample", lambda: [normal(1, 3, 256, 256), normal(1, 256, 256, 2, scale=0.5)])
op(
    "gridsample_nearest",
    "GridSample",
    lambda: [normal(1, 3, 256, 256), normal(1, 128, 128, 2, scale=0.5)],
    mode="nearest",
)
op("gridsample_cubic", "GridSample", lambda: [normal(1, 3, 128, 128), normal(1, 128, 128, 2, scale=0.5)], mode="cubic")
op("affinegrid", "AffineGrid", lambda: normal(1, 2, 3), lambda: [[1, 3, 112, 112]])
op(
    "roialign",
    "RoiAlign",
    lambda: [normal(1, 64, 40, 40), boxes(100, 40), integers(1, 100)],
    output_height=7,
    output_width=7,
    sampling_ratio=2,
)
op("tile", "Tile", lambda: normal(1, 64, 1, 100), lambda: [[1, 1, 64, 1]])
op("tile_last", "Tile", lambda: integers(99, 1, 8400, 1), lambda: [[1, 1, 4]])
op("expand_last", "Expand", lambda: normal(1, 256, 256, 1), lambda: [[1, 256, 256, 3]])
op("depthtospace_crd", "DepthToSpace", lambda: normal(1, 48, 128, 128), blocksize=4, mode="CRD")
op("depthtospace_dcr", "DepthToSpace", lambda: normal(1, 64, 96, 96), blocksize=2)
op("spacetodepth", "SpaceToDepth", lambda: normal(1, 3, 320, 320), blocksize=2)
op("slice_step2", "Slice", lambda: normal(1, 3, 640, 640), lambda: [[0, 1], [640, 640], [2, 3], [2, 2]])
op("slice_flip", "Slice", lambda: normal(1, 192, 800), lambda: [[-1], [-9999], [2], [-1]])
op("transpose_complex", "Transpose", lambda: normal(1, 257, 300, 2), perm=[0, 3, 2, 1])
op("reversesequence", "ReverseSequence", lambda: [normal(100, 8, 128), integers(99, 8) + 1])
op(
    "col2im_overlap_add",
    "Col2Im",
    lambda: normal(1, 1024, 200),
    lambda: [[1, 199 * 256 + 1024], [1, 1024]],
    strides=[1, 256],
)
op("col2im_fold", "Col2Im", lambda: normal(1, 16 * 9, 1024), lambda: [[32, 32], [3, 3]], pads=[1] * 4)
op("range_small", "Range", lambda: [np.int64(0), np.int64(64), np.int64(1)])
