"""Elementwise work on float16 tensors.

It joins the product or the chain that makes its input, or else starts a chain. Only for a tensor that is no image does
it run as a step of its own, which computes in float32.
"""

from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import Tensor, broadcast_shape
from . import elementwise, typed
from .chain import lies_as_image
from .chain_policy import chain_to_change
from .functions import ADD, Activation


def apply(builder: Builder, x: Tensor, function: Activation) -> Tensor:
    """Plan a function of each element."""
    if lies_as_image(x):
        x = chain_to_change(builder, x).tensor(x.shape)
    if x.deferred is not None and x.deferred.then(function):
        return x
    return typed.apply(builder, x, function)


def combine(builder: Builder, kind: int, a: Tensor, b: Tensor) -> Tensor:
    """Plan the sum (ADD) or the product (MUL) of two tensors, which broadcast."""
    shape = broadcast_shape(a.shape, b.shape)

    def joins(work: Deferred, other: Tensor) -> bool:
        fuse = work.plus if kind == ADD else work.times
        return fuse(builder, shape, other)

    orders = [(x, other) for x, other in ((b, a), (a, b)) if x.shape == shape]
    for x, other in orders:
        if other.is_known and other.size == 1 and (function := elementwise.as_affine(kind, other.data.item(), False)):
            return apply(builder, x, function)
        if x.deferred is not None and joins(x.deferred, other):
            return x
    for x, other in orders:
        if lies_as_image(x) and joins(chain := chain_to_change(builder, builder.stored(x)), other):
            return chain.tensor(shape)
    return typed.binary(builder, "add" if kind == ADD else "mul", a, b)
