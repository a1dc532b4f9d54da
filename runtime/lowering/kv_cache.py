"""Adds new keys or values to a KV cache: in place where a state keeps it and has room, and otherwise in a copy."""

from math import prod

from .._kernels import rotary_kv_cache as kernels
from .._kernels.rotary_kv_cache import AT_ZERO as AT_ZERO
from .._kernels.rotary_kv_cache import FIRST_POSITIONS as FIRST_POSITIONS
from .._kernels.rotary_kv_cache import LAST_POSITIONS as LAST_POSITIONS
from ..graph import DType
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .concat import DeferredConcat
from .typed import cast


class Storage(NamedTuple):
    """The memory of a cache that outlives the run. `builder.derived` has it under the cache's tensor and this class."""

    whole: Tensor
    """The cache is its beginning, along the one axis on which they differ."""
    overwritten: Tensor
    """An int32 that a step sets before it changes what the cache held when the run began."""


def _room(builder: Builder, past: Tensor, axis: int, length: int) -> Storage | None:
    """Return the storage of `past`, if it has one with the capacity for this length."""
    storage = builder.derived.get((past, Storage))
    return storage if isinstance(storage, Storage) and length <= storage.whole.shape[axis] else None


def converted(builder: Builder, x: Tensor, dtype: DType) -> Tensor:
    """Return a tensor in this type. One that has to be converted is dense."""
    return x if x.dtype == dtype else builder.dense(cast(builder, builder.stored(x), dtype))


def append(builder: Builder, past: Tensor, new: Tensor, axis: int = 2) -> Tensor:
    """Return `past` followed by `new`, whose shapes have been checked."""
    held, tokens = past.shape[axis], new.shape[axis]
    if not held:
        return new
    new = converted(builder, new, past.dtype)
    if storage := _room(builder, past, axis, held + tokens):
        builder.write(new, storage.whole.narrow(axis, held, tokens))
        return storage.whole.narrow(axis, 0, held + tokens)
    assert builder.node is not None
    present = Tensor(new.dtype, (*new.shape[:axis], held + tokens, *new.shape[axis + 1 :]))
    parts = [builder.stored(x) for x in (past, new) if 0 not in x.shape]
    present.deferred = DeferredConcat(builder.node, parts, axis)
    return builder.dense(present)


def write_cache(
    builder: Builder,
    past: Tensor,
    new: Tensor,
    axis: int,
    length: int,
    kind: int,
    starts: Tensor | None,
    appends: bool = False,
    circular: bool = False,
) -> Tensor:
    """Return `past` at this `length` along `axis`, with `new` written from each sequence's start on.

    The kernel reads the starts at run time, and checks them.
    """
    if storage := _room(builder, past, axis, length):
        y = storage.whole.narrow(axis, 0, length)
    else:
        y = builder.new(past.dtype, (*past.shape[:axis], length, *past.shape[axis + 1 :]))
    if 0 in y.shape:
        return y
    past = _with_dense_rows(builder, past, axis)
    new = _with_dense_rows(builder, converted(builder, new, past.dtype), axis + 1)
    itemsize = past.dtype.itemsize
    strides = [tuple([stride * itemsize for stride in x.strides[:axis]]) for x in (y, past, new)]
    strides.append((1, *[0] * (axis - 1)))
    row_bytes = prod(y.shape[axis + 1 :]) * itemsize
    sizes = (row_bytes, past.shape[axis], length, new.shape[axis], new.strides[axis] * itemsize)
    in_place = storage is not None
    geometry = y.shape[:axis], tuple(strides), sizes, appends, circular, in_place, kind
    operands = y, past, new, starts and builder.dense(starts), storage.overwritten if storage else None
    builder.step(builder.descriptor(kernels.WriteCache, *geometry), *operands)
    return y


def _with_dense_rows(builder: Builder, x: Tensor, axis: int) -> Tensor:
    """Return a tensor without gaps from this axis on, and without negative strides."""
    x = builder.stored(x)
    return x if x.is_dense(range(axis, x.ndim)) and min(x.strides) >= 0 else builder.dense(x)
