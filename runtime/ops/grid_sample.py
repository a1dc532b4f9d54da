"""An image of any rank, interpolated at given coordinates, and the coordinates of an affine map."""

from itertools import product
from math import prod

import numpy as np

from ..errors import InputError, UnsupportedError, show_shape
from ..graph import Array, DType, Node
from ..lowering import typed
from ..lowering.resample import LONGEST_GRID_AXIS, sample_grid
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, derive, known
from ..system.memory import require_table
from .base import Editor, Operator, Type
from .checks import check_floats, checked_shape, choice, integers

_CUBIC = -0.75
_MOST_AXES = 5


class GridSample(Operator):
    names = ("GridSample",)
    attributes = {"align_corners": 0, "mode": "linear", "padding_mode": "zeros"}
    arity = (2, 2)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.mode = choice(self.attrs, "mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
        self.padding = choice(self.attrs, "padding_mode", "zeros", "border", "reflection")

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 20 <= target and "mode" in node.attrs:
            node.attrs["mode"] = node.attrs["mode"].removeprefix("bi")
        return [node]

    def infer(self, x: Tensor, grid: Tensor) -> Type:
        if x.ndim < 3 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
            raise InputError(f"a grid of shape {show_shape(grid.shape)} does not fit an input of {show_shape(x.shape)}")
        if grid.dtype.kind != "f" or 0 in x.shape[2:]:
            raise InputError(f"expected a float grid and an image with pixels, got {grid.dtype}, {show_shape(x.shape)}")
        if x.ndim - 2 > _MOST_AXES:
            raise UnsupportedError(f"images of more than {_MOST_AXES} dimensions are not supported")
        return x.dtype, x.shape[:2] + grid.shape[1:-1]

    def evaluate(self, x: Array, grid: Array) -> Array:
        sizes = x.shape[2:]
        pixels = np.moveaxis(x, 1, -1).reshape(len(x) * prod(sizes), x.shape[1])
        taps = [self._taps(grid[..., -1 - axis], size) for axis, size in enumerate(sizes)]
        batch = np.arange(len(x)).reshape((-1,) + (1,) * len(sizes))
        total = np.zeros((*grid.shape[:-1], x.shape[1]), np.result_type(x, grid))
        for corner in product(*taps):
            place, weight = batch, np.ones((), grid.dtype)
            for size, (index, factor) in zip(sizes, corner, strict=True):
                place, weight = place * size + index, weight * factor
            values = pixels.take(place, 0).astype(total.dtype, copy=False)
            # A pixel that does not count must not count as NaN either.
            values[weight == 0] = 0
            values *= weight[..., None]
            total += values
        return np.moveaxis(total, -1, 1).astype(x.dtype, copy=False)

    def plan(self, builder: Builder, x: Tensor, grid: Tensor) -> Tensor | list[Tensor]:
        _, shape = self.infer(x, grid)
        if x.ndim != 4 or not x.dtype == grid.dtype == FLOAT or 0 in shape or sum(x.shape[2:]) > LONGEST_GRID_AXIS:
            return self.plan_numpy(builder, x, grid)
        return sample_grid(
            builder, x, grid, self.mode, self.padding, "centres" if self.attrs["align_corners"] else "edges"
        )

    def _taps(self, coordinates: Array, size: int) -> list[tuple[Array, Array]]:
        """Return along one axis the index of each pixel that is read, and its weight."""
        aligned = self.attrs["align_corners"]
        at = (coordinates + 1) / 2 * (size - 1) if aligned else ((coordinates + 1) * size - 1) / 2
        at = np.nan_to_num(at, nan=-(2.0**30))
        if self.mode != "cubic":
            at = self._inside(at, size)
        first = np.rint(at) if self.mode == "nearest" else np.floor(at)
        t = at - first
        if self.mode == "cubic":
            near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
            # As a product, a weight near zero keeps its digits.
            far = [_CUBIC * t * (1 - t) * d for d in (1 - t, t)]
            first, weights = first - 1, [far[0], *near, far[1]]
        else:
            weights = [1 - t, t] if self.mode == "linear" else [np.ones_like(t)]
        taps = []
        for offset, weight in enumerate(weights):
            index = self._inside(first + offset, size) if self.mode == "cubic" else first + offset
            clipped = np.clip(index, 0, size - 1)
            taps.append((np.rint(clipped).astype(np.intp), weight * (clipped == index)))
        return taps

    def _inside(self, at: Array, size: int) -> Array:
        if self.padding == "zeros":
            return at
        low, span = (0.0, size - 1) if self.attrs["align_corners"] else (-0.5, size)
        if self.padding == "reflection" and span:
            folded = np.abs(at - low) % (2 * span)
            at = low + np.minimum(folded, 2 * span - folded)
        return np.asarray(np.clip(at, 0, size - 1))


class AffineGrid(Operator):
    names = ("AffineGrid",)
    attributes = {"align_corners": 0}
    arity = (2, 2)
    shape_inputs = (1,)

    def infer(self, theta: Tensor, size: Tensor) -> Type:
        check_floats(theta)
        image = checked_shape(integers(size, "size"))
        axes = len(image) - 2
        if axes not in (2, 3) or theta.shape != (image[0], axes, axes + 1):
            raise InputError(f"matrices of shape {show_shape(theta.shape)} do not fit images of {show_shape(image)}")
        return theta.dtype, (image[0], *image[2:], axes)

    def plan(self, builder: Builder, theta: Tensor, size: Tensor) -> Tensor:
        """The grid is a sum of one term for each axis, and each term is small until it is broadcast."""
        dtype, shape = self.infer(theta, size)
        images, *lengths, axes = shape
        if 0 in shape:
            return builder.new(dtype, shape)
        image_stride, row_stride, column_stride = theta.strides

        def column(index: int) -> Tensor:
            return theta.view(
                (images, *[1] * axes, axes), (image_stride, *[0] * axes, row_stride), index * column_stride
            )

        grid = column(axes)
        for axis, length in enumerate(lengths):
            line = known(derive(_coordinates, length, self.attrs["align_corners"], dtype), False, (length,))
            line = line.view((length, *[1] * (axes - axis)), (1, *[0] * (axes - axis)))
            grid = typed.binary(builder, "add", grid, typed.binary(builder, "mul", line, column(axes - 1 - axis)))
        return grid


def _coordinates(length: int, aligned: bool, dtype: DType) -> Array:
    """Return where the pixels of an axis lie, from -1 to 1."""
    require_table(length)
    return np.asarray(np.linspace(-1, 1, length) * (1 if aligned else 1 - 1 / length), dtype)
