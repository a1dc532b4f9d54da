"""The kernels of RoiAlign and DeformConv, against the same operators in float64, which run in NumPy."""

import numpy as np
import pytest

from tests.support import assert_close, kernels_of, normal, one_node, run_op


def compare(op, *inputs, **attrs):
    wide = [x.astype(np.float64) if x is not None and x.dtype.kind == "f" else x for x in inputs]
    assert "numpy" not in kernels_of(*one_node(op, *inputs, constant=[1], **attrs))
    assert kernels_of(*one_node(op, *wide, **attrs)) == ["numpy"]
    assert_close(run_op(op, *inputs, **attrs), run_op(op, *wide, **attrs).astype(np.float32), 1e-5)


@pytest.mark.parametrize("channels", [1, 19, 80])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_boxes_inside_outside_and_reversed(isa, rng, channels, mode):
    x, boxes = normal(rng, 3, channels, 13, 7), 8 + normal(rng, 40, 4) * np.float32(12)
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "coordinate_transformation_mode": mode}
    for samples in 0, 1, 3:
        compare("RoiAlign", x, boxes, rng.integers(0, 3, 40), sampling_ratio=samples, **attrs)


def test_a_box_that_is_not_finite_reads_nothing(rng):
    boxes = np.float32([[np.nan, 0, 3, 3], [0, -np.inf, 3, np.inf]])
    assert not run_op("RoiAlign", normal(rng, 1, 2, 5, 5), boxes, np.int64([0, 0]), sampling_ratio=2).any()


@pytest.mark.parametrize(("groups", "sets"), [(1, 1), (2, 1), (1, 3), (6, 2)])
def test_deformed_windows(isa, rng, groups, sets):
    x, weights = normal(rng, 2, 6, 7, 9), normal(rng, 12, 6 // groups, 2, 3)
    attrs = {"group": groups, "offset_group": sets, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    offsets, mask = 3 * normal(rng, 2, 12 * sets, 4, 8), normal(rng, 2, 6 * sets, 4, 8)
    compare("DeformConv", x, weights, offsets, **attrs)
    compare("DeformConv", x, weights, offsets, normal(rng, 12), mask, **attrs)
