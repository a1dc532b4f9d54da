"""Attention as one step: the form that passes/attention.py makes."""

from math import inf

import numpy as np

from .._kernels import matmul as kernels
from ..graph import Node, Shape
from ..lowering.elementwise import DeferredElementwise, select
from ..lowering.functions import ADD, AFFINE, DIV, MUL, OVERRIDE, SUB, UNARY
from ..lowering.layouts import panel_width
from ..lowering.matmul import has_dense_rows, new_product, right_operand
from ..steps.builder import Builder
from ..steps.tensor import BOOL, FLOAT, Tensor, broadcast_shape, known
from . import create
from .base import REQUIRED, Operator

_KINDS = {"Add": ADD, "Sub": SUB, "Mul": MUL, "Div": DIV}


class Attention(Operator):
    """`nodes` are those that it stands for: a MatMul, changes of its scores, a softmax, perhaps a Where that clears NaN
    with its IsNaN, and a MatMul. Their tensors are numbered: its own inputs from 0, and then each node's result.

    Where the kernel does not apply, they are planned one by one.
    """

    names = ("weebill.Attention",)
    attributes = {"nodes": REQUIRED, "changes": REQUIRED}
    arity = (3, None)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.parts = [(create(part), [int(name) for name in part.inputs]) for part in self.attrs["nodes"]]

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        (q, q_scale), (k, k_scale) = (_unscaled(builder, x) for x in inputs[:2])
        result = self._plan_kernel(builder, q_scale * k_scale, q, k, *map(builder.stored, inputs[2:]))
        if result is not None:
            return result
        tensors = [builder.stored(x) for x in inputs]
        for op, sources in self.parts:
            planned = op.plan(builder, *[tensors[source] for source in sources])
            tensors.append(builder.stored(planned[0] if isinstance(planned, list) else planned))
        return tensors[-1]

    def _plan_kernel(self, builder: Builder, scale: float, *inputs: Tensor) -> Tensor | None:
        q, k, v = inputs[:3]
        if any(x.dtype != FLOAT or x.ndim < 2 or 0 in x.shape for x in (q, k, v)):
            return None
        (rows, depth), (length, columns) = q.shape[-2:], v.shape[-2:]
        heads = broadcast_shape(q.shape[:-2], k.shape[:-2])
        scores, count = (*heads, rows, length), self.attrs["changes"]
        changes = self.parts[1 : 1 + count]
        if k.shape[-2:] != (depth, length) or not _fits(v.shape[:-2], heads):
            return None
        if self.parts[1 + count][0].attrs["axis"] not in (-1, len(scores) - 1):
            return None
        for op, sources in changes:
            for index, source in enumerate(sources):
                dtype = BOOL if op.node.op == "Where" and not index else FLOAT
                if source < len(inputs) and (inputs[source].dtype != dtype or not _fits(inputs[source].shape, scores)):
                    return None

        kinds = []
        masks: list[Tensor] = []
        for op, sources in changes:
            given = [inputs[source] if source < len(inputs) else None for source in sources]
            mask, kind = next(filter(None, given)), _KINDS.get(op.node.op, OVERRIDE)
            if kind in (MUL, DIV) and not masks and mask.is_known and mask.size == 1:
                scale *= float((mask.data if kind == MUL else 1 / mask.data).item())
                continue
            if kind == OVERRIDE:
                keep = known(np.array(inf, FLOAT))
                mask = builder.stored(select(builder, _distinct(mask), given[1] or keep, given[2] or keep))
            if mask.shape and (min(mask.strides) < 0 or (mask.strides[-1] > 1 and mask.shape[-1] > 1)):
                mask = builder.dense(_distinct(mask))
            kinds.append(kind)
            masks.append(mask.broadcast(scores))

        q, v = (x if has_dense_rows(x) else builder.dense(x) for x in (q, v))
        k = right_operand(builder, k)
        y = new_product(builder, (*heads, rows, columns), v)
        operands = [y, *[x.broadcast(heads + x.shape[-2:]) for x in (q, k, v)], *masks]
        strides = [x.strides for x in operands]
        strides[2] = strides[2][:-2] + k.strides[-2:]
        kernel = builder.descriptor(
            kernels.Attention,
            heads,
            tuple(strides),
            (rows, depth, length, columns),
            (panel_width(builder.isa.lanes, length), panel_width(builder.isa.lanes, columns)),
            scale,
            tuple(kinds),
            len(self.parts) > count + 3,
        )
        builder.step(kernel, *operands)
        return y


def _unscaled(builder: Builder, x: Tensor) -> tuple[Tensor, float]:
    """A stored tensor, and a factor that is deferred on it. PyTorch scales the queries and the keys, not the scores."""
    work = x.deferred
    if isinstance(work, DeferredElementwise) and len(work.program) == 2:
        code, kind, factor, shift = work.program[1]
        if (code, kind, shift) == (UNARY, AFFINE, 0) and 1e-6 < abs(factor) < 1e6:
            return work.leaves[0], factor
    return builder.stored(x), 1.0


def _fits(shape: Shape, whole: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size in (1, full) for size, full in pairs)


def _distinct(x: Tensor) -> Tensor:
    """A view without the repeats of a broadcast."""
    return x.view(tuple([size if stride else 1 for size, stride in zip(x.shape, x.strides, strict=True)]), x.strides)
