"""Max pooling that also says where each maximum was, as the encoder of a SegNet needs."""

from math import prod

from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import INT64, Tensor, dense_strides, derive, known
from . import typed
from .along_axis import arg_extreme
from .indexing import along_axis, gather, positions
from .reduce import REDUCE_MAX, reduced
from .window import Window


def max_pool_with_indices(builder: Builder, x: Tensor, window: Window, size: Shape) -> list[Tensor]:
    """Return the maxima, and their positions in the flattened input. No window may reach outside the input.

    The windows are copied out as one plane for each tap, and searched across those planes.
    """
    shape, taps = (*x.shape[:2], *size), prod(window.kernel)
    steps = (1, 1, *window.strides)
    tap_strides = [stride * dilation for stride, dilation in zip(x.strides[2:], window.dilations, strict=True)]
    output_strides = [stride * step for stride, step in zip(x.strides, steps, strict=True)]
    planes = builder.dense(x.view((*window.kernel, *shape), (*tap_strides, *output_strides)))
    planes = planes.view((taps, *shape), dense_strides((taps, *shape)))
    outputs = range(1, planes.ndim)
    y = reduced(builder, REDUCE_MAX, planes, (0,)).transpose(outputs)
    best = arg_extreme(builder, "max", planes, 0).transpose(outputs)

    flat_strides = dense_strides(x.shape)
    offsets = known(derive(Window.tap_offsets, window, flat_strides[2:]), False, (taps,))
    indices = gather(builder, offsets, best, along_axis(offsets.shape, shape, 0))
    for axis, length in enumerate(shape):
        if length > 1:
            along = positions(length, INT64, len(shape) - 1 - axis)
            starts = typed.with_number(builder, "mul", along, flat_strides[axis] * steps[axis])
            indices = typed.binary(builder, "add", indices, starts)
    return [y, indices]
