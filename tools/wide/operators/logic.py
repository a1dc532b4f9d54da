"""Comparisons, logic and masks."""

from ..arrays import booleans, integers, normal, pixels
from ..graphs import op

op("where_f32", "Where", lambda: [booleans(1, 64, 64, 64), normal(1, 64, 64, 64), normal(1, 64, 64, 64)])
op("where_mask", "Where", lambda: [booleans(1, 1, 256, 256), normal(1, 8, 256, 256)], lambda: [-1e4])
op("where_i64", "Where", lambda: [booleans(256, 256), integers(9, 256, 256), integers(9, 256, 256)])
op("where_i64_small", "Where", lambda: [booleans(1, 32), integers(9, 1, 32), integers(9, 1, 32)])
op("where_u8", "Where", lambda: [booleans(480, 640, 1), pixels(480, 640, 3), pixels(480, 640, 3)])
op("greater", "Greater", lambda: normal(1, 1, 640, 640), lambda: [0.3])
op("greater_small", "Greater", lambda: normal(1, 64), lambda: [0.3])
op("equal_i64", "Equal", lambda: [integers(9, 256, 1), integers(9, 1, 256)])
op("and", "And", lambda: [booleans(1, 1, 512, 512), booleans(1, 1, 1, 512)])
op("not_small", "Not", lambda: booleans(1, 128))
op("isnan", "IsNaN", lambda: normal(1, 8, 128, 128))
op("trilu", "Trilu", lambda: normal(512, 512), upper=0)
op("trilu_small", "Trilu", lambda: normal(16, 16), upper=0)
