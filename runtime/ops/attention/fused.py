"""Attention that an exporter has spelled out: the forms that passes/attention.py makes."""

from math import inf

import numpy as np

from ...lowering.attention import (
    CLEAR_NAN,
    CLEAR_NOTHING,
    DeferredRepeat,
    Scoring,
    attend,
    distinct,
    fits,
    unrepeated,
    unscaled,
)
from ...lowering.elementwise import select
from ...lowering.functions import ADD, DIV, MUL, OVERRIDE, SUB
from ...steps.builder import Builder
from ...steps.tensor import BOOL, FLOAT, Tensor, broadcast_shape, dense_strides, known
from ..base import REQUIRED
from ..fused import Fused
from ..shape import Reshape, Transpose, reshaped_view

_KINDS = {"Add": ADD, "Sub": SUB, "Mul": MUL, "Div": DIV}


class FusedAttention(Fused):
    """A MatMul, `changes` of its scores, a softmax, perhaps a Where that clears NaN with its IsNaN, and a MatMul."""

    names = ("weebill.Attention",)
    attributes = {"nodes": REQUIRED, "changes": REQUIRED}
    arity = (3, None)
    takes_deferred = True

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        if not self._has_kernel(*inputs):
            return self.plan_parts(builder, *inputs)
        (q, scale), k, v = unscaled(builder, inputs[0]), inputs[1], inputs[2]
        if q.shape[:-2] == k.shape[:-2] and (once := unrepeated(k, v, True)):
            k, v, group, factor = once
        else:
            (k, factor), v, group = unscaled(builder, k), builder.stored(v), 1
        scale *= factor

        count = self.attrs["changes"]
        masks: list[tuple[int, Tensor]] = []
        for op, sources in self.parts[1 : 1 + count]:
            given = [builder.stored(inputs[source]) if source < len(inputs) else None for source in sources]
            mask, kind = next(filter(None, given)), _KINDS.get(op.node.op, OVERRIDE)
            is_scale = kind in (MUL, DIV) and not masks and mask.is_known and mask.size == 1
            if is_scale and 1e-4 < abs(mask.data.item()) < 1e4:  # Others could overflow together.
                scale *= float((mask.data if kind == MUL else 1 / mask.data).item())
                continue
            if kind == OVERRIDE:
                keep = known(np.array(inf, FLOAT))
                mask = builder.stored(select(builder, distinct(mask), given[1] or keep, given[2] or keep))
            masks.append((kind, mask))
        scoring = Scoring(scale, clearing=CLEAR_NAN if len(self.parts) > count + 3 else CLEAR_NOTHING)
        return attend(builder, q, k, v, scoring, masks, group=group)

    def _has_kernel(self, *inputs: Tensor) -> bool:
        q, k, v = inputs[:3]
        if any(x.dtype != FLOAT or x.ndim < 2 or 0 in x.shape for x in (q, k, v)):
            return False
        (rows, depth), length = q.shape[-2:], v.shape[-2]
        heads = broadcast_shape(q.shape[:-2], k.shape[:-2])
        scores, count = (*heads, rows, length), self.attrs["changes"]
        if k.shape[-2:] != (depth, length) or not fits(v.shape[:-2], heads):
            return False
        if self.parts[1 + count][0].attrs["axis"] not in (-1, len(scores) - 1):
            return False
        for op, sources in self.parts[1 : 1 + count]:
            for index, source in enumerate(sources):
                dtype = BOOL if op.node.op == "Where" and not index else FLOAT
                if source < len(inputs) and (inputs[source].dtype != dtype or not fits(inputs[source].shape, scores)):
                    return False
        return True


class RepeatedReshape(Reshape):
    """A Reshape on the way from the Expand of grouped heads to attention. It puts off the copy that it would need."""

    names = ("weebill.Reshape",)
    views = False
    takes_deferred = True

    def plan(self, builder: Builder, x: Tensor, argument: Tensor | None = None) -> Tensor:
        shape, work = self.shape(x.shape, argument), x.deferred
        if isinstance(work, DeferredRepeat):
            if view := reshaped_view(Tensor(FLOAT, x.shape, work.strides), shape):
                return _viewed(work, view)
        elif work is None and x.dtype == FLOAT and x.ndim == 5 and not x.strides[2] and not reshaped_view(x, shape):
            return _viewed(DeferredRepeat(self.node, x, ()), Tensor(FLOAT, shape, dense_strides(shape)))
        return super().plan(builder, builder.stored(x), argument)


class RepeatedTranspose(Transpose):
    """A Transpose on that way."""

    names = ("weebill.Transpose",)
    views = False
    takes_deferred = True

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        if isinstance(work := x.deferred, DeferredRepeat):
            return _viewed(work, super().plan(builder, Tensor(FLOAT, x.shape, work.strides)))
        return super().plan(builder, builder.stored(x))


def _viewed(work: DeferredRepeat, view: Tensor) -> Tensor:
    result = Tensor(FLOAT, view.shape)
    result.deferred, work.strides = work, view.strides
    return result
