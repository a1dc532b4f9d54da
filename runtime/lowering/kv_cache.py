"""Writes new keys or values into a KV cache. The kernel reads their positions at run time, and checks them."""

from math import prod

from .._kernels import rotary_kv_cache as kernels
from .._kernels.rotary_kv_cache import AT_ZERO as AT_ZERO
from .._kernels.rotary_kv_cache import FIRST_POSITIONS as FIRST_POSITIONS
from .._kernels.rotary_kv_cache import LAST_POSITIONS as LAST_POSITIONS
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .concat import DeferredConcat


def append(builder: Builder, past: Tensor, new: Tensor) -> Tensor:
    """Return the KV cache `past` followed by `new`. Both are [batch, heads, tokens, head_size]."""
    batch, heads, tokens, head_size = new.shape
    if not past.shape[2]:
        return new
    assert builder.node is not None
    present = Tensor(new.dtype, (batch, heads, past.shape[2] + tokens, head_size))
    present.deferred = DeferredConcat(builder.node, [builder.stored(x) for x in (past, new) if 0 not in x.shape], 2)
    return builder.dense(present)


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
    """Return a copy of `past` that is `capacity` long, with `new` written along `axis` at each sequence's start."""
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
