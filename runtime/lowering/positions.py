"""Rotary embedding, and writing into a cache of keys or values. Their kernels read positions, and check them."""

from math import prod

from .._kernels import positions as kernels
from .._kernels.positions import AT_ZERO as AT_ZERO
from .._kernels.positions import FIRST_POSITIONS as FIRST_POSITIONS
from .._kernels.positions import LAST_POSITIONS as LAST_POSITIONS
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .matmul import has_dense_rows, new_product


def rotate(
    builder: Builder, x: Tensor, cosines: Tensor, sines: Tensor, pairs: int, interleaved: bool = False
) -> Tensor:
    """The cosines and sines broadcast to the rows of `x`, with one for each pair, or for each half of each pair."""
    tables = [t if has_dense_rows(t) else builder.dense(t) for t in (cosines, sines)]
    tables = [t.broadcast(x.shape[:-1] + t.shape[-1:]) for t in tables]
    return _rotate(builder, x, tables, (pairs, cosines.shape[-1] - pairs, 0, 0), interleaved, AT_ZERO, ())


def rotate_by_position(
    builder: Builder, x: Tensor, cosines: Tensor, sines: Tensor, interleaved: bool, kind: int, starts: Tensor
) -> Tensor:
    """`x` is [batch, heads, tokens, size], and the tables [positions, pairs].

    `starts` broadcasts to [batch, 1, tokens, 1]. Where it has one for all tokens, they follow one another.
    """
    following = (0, 0, 1 if starts.shape[2] == 1 else 0)
    operands = [builder.dense(cosines), builder.dense(sines), starts.broadcast(x.shape)]
    operands[:2] = [table.view(x.shape, (0, 0, 0, 0)) for table in operands[:2]]
    sizes = (cosines.shape[1], 0, cosines.shape[0], x.shape[2])
    return _rotate(builder, x, operands, sizes, interleaved, kind, (following,))


def _rotate(
    builder: Builder,
    x: Tensor,
    others: list[Tensor],
    sizes: tuple[int, ...],
    interleaved: bool,
    starts: int,
    token_strides: tuple[tuple[int, ...], ...],
) -> Tensor:
    if 0 in x.shape:
        return builder.new(FLOAT, x.shape)
    x = x if has_dense_rows(x) else builder.dense(x)
    operands = [new_product(builder, x.shape, x), x, *others]
    strides = (*[operand.strides for operand in operands], *token_strides)
    kernel = builder.descriptor(kernels.Rotate, x.shape[:-1], strides, (x.shape[-1], *sizes), interleaved, starts)
    builder.step(kernel, *operands)
    return operands[0]


def write_cache(
    builder: Builder,
    past: Tensor,
    new: Tensor,
    axis: int,
    capacity: int,
    kind: int,
    starts: Tensor | None,
    appends: bool = False,
    circular: bool = False,
) -> Tensor:
    """A copy of `past` that is `capacity` long, with `new` written along `axis`. `starts` has one for each batch."""
    y = builder.new(past.dtype, (*past.shape[:axis], capacity, *past.shape[axis + 1 :]))
    if 0 in y.shape:
        return y
    past, size = builder.dense(past), past.dtype.itemsize
    if not new.is_dense(range(axis + 1, new.ndim)) or min(new.strides) < 0:
        new = builder.dense(new)
    strides = [tuple([stride * size for stride in x.strides[:axis]]) for x in (y, past, new)]
    strides.append((1, *[0] * (axis - 1)))
    sizes = (prod(y.shape[axis + 1 :]) * size, past.shape[axis], capacity, new.shape[axis], new.strides[axis] * size)
    kernel = builder.descriptor(kernels.WriteCache, y.shape[:axis], tuple(strides), sizes, appends, circular, kind)
    builder.step(kernel, y, past, new, starts and builder.dense(starts))
    return y
