"""Operators that pool an image inside boxes."""

from math import ceil, prod
from typing import Any

import numpy as np

from .. import costs
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node
from ..lowering.resample import FARTHEST, LONGEST_GRID_AXIS, align_regions
from ..lowering.typed import cast
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT64, Tensor
from ..system.memory import require
from .base import REQUIRED, Editor, Operator, Type
from .checks import check_floats, check_index_type, checked_shape, choice


def _check_boxes(x: Tensor, boxes: Tensor, columns: int) -> None:
    check_floats(x)
    if x.ndim != 4 or 0 in x.shape[2:] or boxes.ndim != 2 or boxes.shape[1] != columns:
        raise InputError(f"expected images and Nx{columns} boxes, got {show_shape(x.shape)}, {show_shape(boxes.shape)}")


def _image(x: Array, index: float) -> Any:
    if not 0 <= index < len(x):
        raise InputError(f"a box is in an image that the batch of {len(x)} does not have")
    return x[int(index)]


class RoiAlign(Operator):
    """Before opset 16 there was no half_pixel. That is the default here, for a graph that is kept at such an opset."""

    names = ("RoiAlign",)
    attributes = {
        **{"coordinate_transformation_mode": "output_half_pixel", "mode": "avg"},
        **{"output_height": 1, "output_width": 1, "sampling_ratio": 0, "spatial_scale": 1.0},
    }
    arity = (3, 3)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if target >= 16:
            mode = "half_pixel" if opset >= 16 else "output_half_pixel"
            node.attrs.setdefault("coordinate_transformation_mode", mode)
        return [node]

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.mean = choice(self.attrs, "mode", "avg", "max") == "avg"
        mode = choice(self.attrs, "coordinate_transformation_mode", "half_pixel", "output_half_pixel")
        self.centred = mode == "half_pixel"
        self.bins = self.attrs["output_height"], self.attrs["output_width"]
        if min(self.bins) < 1 or self.attrs["sampling_ratio"] < 0:
            raise ModelError("the output's size must be positive, and sampling_ratio 0 or more")

    def infer(self, x: Tensor, boxes: Tensor, images: Tensor) -> Type:
        _check_boxes(x, boxes, 4)
        check_index_type(images)
        if images.shape != boxes.shape[:1]:
            raise InputError(f"{boxes.shape[0]} boxes have batch indices of shape {show_shape(images.shape)}")
        return x.dtype, checked_shape((boxes.shape[0], x.shape[1], *self.bins))

    def cost(self, x: Tensor, boxes: Tensor, images: Tensor) -> float:
        samples: int = prod(self.bins) * self.attrs["sampling_ratio"] ** 2 or prod(self.bins) + prod(x.shape[2:])
        return boxes.shape[0] * (20 * costs.NUMPY_CALL + 4 * costs.NUMPY_ELEMENT * x.shape[1] * samples)

    def evaluate(self, x: Array, boxes: Array, images: Array) -> Array:
        pixels, channels = np.ascontiguousarray(x.transpose(0, 2, 3, 1)), x.shape[1]
        y = np.zeros((len(boxes), *self.bins, channels), x.dtype)
        corners = boxes * boxes.dtype.type(self.attrs["spatial_scale"]) - 0.5 * self.centred
        for result, (left, top, right, bottom), index in zip(y, corners, images.tolist(), strict=True):
            image = _image(pixels, index)
            rows, high = self._taps(top, bottom, self.bins[0], x.shape[2])
            columns, wide = self._taps(left, right, self.bins[1], x.shape[3])
            if rows.size and columns.size:
                require(2 * rows.size * columns.size * channels * x.itemsize, "the samples of a box", 0)
                taps = image[rows[:, None, :, None], columns[None, :, None, :]].reshape(*self.bins, -1, channels)
                weights = (high[:, None, :, None] * wide[None, :, None, :]).reshape(*self.bins, 1, -1)
                if self.mean:
                    result[...] = (weights * (4 / weights.shape[3]) @ taps)[:, :, 0]
                else:
                    result[...] = (taps * weights.swapaxes(2, 3)).max(2)
        return y.transpose(0, 3, 1, 2)

    def plan(self, builder: Builder, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor | list[Tensor]:
        _, shape = self.infer(x, boxes, images)
        samples, scale = self.attrs["sampling_ratio"], self.attrs["spatial_scale"]
        is_plain = self.mean and x.dtype == boxes.dtype == FLOAT and samples <= FARTHEST
        if not is_plain or 0 in shape or sum(x.shape[2:]) > LONGEST_GRID_AXIS:
            return self.plan_numpy(builder, x, boxes, images)
        return align_regions(builder, x, boxes, cast(builder, images, INT64), shape, samples, scale, self.centred)

    def _taps(self, start: Any, stop: Any, bins: int, size: int) -> tuple[Array, Array]:
        """Return the pixels that each bin reads along one axis, two for each sample, and their weights."""
        step, count = (stop - start if self.centred else max(stop - start, 1)) / bins, self.attrs["sampling_ratio"]
        if not count and not step * bins <= size + FARTHEST:
            raise InputError(f"a box from {start} to {stop} is too large for an image of {size} pixels")
        count = count or ceil(max(step, 0))
        at = start + np.arange(bins, dtype=start.dtype)[:, None] * step
        at = at + (np.arange(count, dtype=start.dtype) + 0.5) * step / count
        inside = (at >= -1) & (at <= size)
        at = np.fmin(np.fmax(at, 0), size - 1)
        low = np.floor(at)
        pixels = np.concatenate([low, np.minimum(low + 1, size - 1)], 1).astype(np.intp)
        return pixels, np.concatenate([(1 - (at - low)) * inside, (at - low) * inside], 1)


class MaxRoiPool(Operator):
    names = ("MaxRoiPool",)
    attributes = {"pooled_shape": REQUIRED, "spatial_scale": 1.0}
    arity = (2, 2)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.bins = self.attrs["pooled_shape"]
        if type(self.bins) is not tuple or len(self.bins) != 2 or not all(type(n) is int and n > 0 for n in self.bins):
            raise ModelError("pooled_shape must be a positive height and width")

    def infer(self, x: Tensor, boxes: Tensor) -> Type:
        _check_boxes(x, boxes, 5)
        return x.dtype, checked_shape((boxes.shape[0], x.shape[1], *self.bins))

    def cost(self, x: Tensor, boxes: Tensor) -> float:
        return boxes.shape[0] * (costs.NUMPY_CALL * prod(self.bins) + costs.NUMPY_ELEMENT * prod(x.shape[1:]))

    def evaluate(self, x: Array, boxes: Array) -> Array:
        y = np.zeros((len(boxes), x.shape[1], *self.bins), x.dtype)
        corners = boxes[:, 1:] * boxes.dtype.type(self.attrs["spatial_scale"])
        corners = np.trunc(corners + np.copysign(0.5, corners))
        for result, (left, top, right, bottom), index in zip(y, corners, boxes[:, 0].tolist(), strict=True):
            image = _image(x, index)
            for row, rows in enumerate(_bins(top, bottom, self.bins[0], x.shape[2])):
                for column, columns in enumerate(_bins(left, right, self.bins[1], x.shape[3])):
                    if rows.start < rows.stop and columns.start < columns.stop:
                        result[:, row, column] = image[:, rows, columns].max((1, 2))
        return y


def _bins(first: Any, last: Any, count: int, size: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * np.float32(max(last - first + 1, 1) / count)
    starts, stops = (np.fmin(np.fmax(first + side, 0), size) for side in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return [slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)]
