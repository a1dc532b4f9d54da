"""Rotary position embedding (RoPE). The kernel reads the positions at run time, and checks them."""

from .._kernels import rotary_kv_cache as kernels
from .._kernels.rotary_kv_cache import AT_ZERO
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .matmul import has_dense_rows, new_product


def rotate(
    builder: Builder, x: Tensor, cosines: Tensor, sines: Tensor, pairs: int, interleaved: bool = False
) -> Tensor:
    """Rotate by tables that broadcast to the rows of `x`, with an angle for each pair, or for each float of a pair."""
    tables = [t if has_dense_rows(t) else builder.dense(t) for t in (cosines, sines)]
    tables = [t.broadcast(x.shape[:-1] + t.shape[-1:]) for t in tables]
    return _rotate(builder, x, tables, (pairs, cosines.shape[-1] - pairs, 0, 0), interleaved, AT_ZERO, ())


def rotate_by_position(
    builder: Builder, x: Tensor, cosines: Tensor, sines: Tensor, interleaved: bool, kind: int, starts: Tensor
) -> Tensor:
    """Rotate `x`, which is [batch, heads, tokens, head_size], by rows of tables that are [positions, pairs].

    `starts` broadcasts to [batch, 1, tokens, 1]. Where it has one for all tokens, they follow one another.
    """
    (positions, pairs), tokens = cosines.shape, x.shape[2]
    token_strides = (0, 0, 1 if starts.shape[2] == 1 else 0)
    tables = [builder.dense(table).view(x.shape, (0, 0, 0, 0)) for table in (cosines, sines)]
    operands = [*tables, starts.broadcast(x.shape)]
    return _rotate(builder, x, operands, (pairs, 0, positions, tokens), interleaved, kind, (token_strides,))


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
    y = new_product(builder, x.shape, x)
    operands = [y, x, *others]
    strides = (*[operand.strides for operand in operands], *token_strides)
    kernel = builder.descriptor(kernels.Rotate, x.shape[:-1], strides, (x.shape[-1], *sizes), interleaved, starts)
    builder.step(kernel, *operands)
    return y
