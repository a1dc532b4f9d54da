"""The operators that passes/attention.py makes of attention which an exporter has decomposed."""

from math import inf

import numpy as np

from ...graph import Node
from ...lowering.attention import (
    CLEAR_NAN,
    CLEAR_NOTHING,
    DeferredRepeat,
    Scoring,
    attend,
    broadcasts_to,
    grouped_heads,
    unbroadcast,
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
    """This fuses a MatMul, `changes` to the scores, a softmax, perhaps an IsNaN and a Where, and a MatMul."""

    names = ("weebill.Attention",)
    attributes = {"nodes": REQUIRED, "changes": REQUIRED}
    arity = (3, None)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        _, *rest, _ = self.parts
        self.changes = rest[: self.attrs["changes"]]
        (self.softmax, _), *clearing = rest[self.attrs["changes"] :]
        self.clearing = CLEAR_NAN if clearing else CLEAR_NOTHING

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        if not self._has_kernel(*inputs):
            return self.plan_parts(builder, *inputs)
        q, k, v, *_ = inputs
        q, scale = unscaled(builder, q)
        if q.shape[:-2] == k.shape[:-2] and (grouped := grouped_heads(k, v, transposed=True)):
            k, v, group, key_factor = grouped
        else:
            k, key_factor = unscaled(builder, k)
            v, group = builder.stored(v), 1
        scale *= key_factor

        masks: list[tuple[int, Tensor]] = []
        for op, sources in self.changes:
            # None stands for the scores.
            operands = [builder.stored(inputs[source]) if source < len(inputs) else None for source in sources]
            mask, kind = next(filter(None, operands)), _KINDS.get(op.node.op, OVERRIDE)
            is_scale = kind in (MUL, DIV) and not masks and mask.is_known and mask.size == 1
            if is_scale and 1e-4 < abs(mask.data.item()) < 1e4:  # Others could overflow together.
                scale *= float((mask.data if kind == MUL else 1 / mask.data).item())
                continue
            if kind == OVERRIDE:
                _, if_true, if_false = operands
                keep = known(np.array(inf, FLOAT))
                mask = builder.stored(select(builder, unbroadcast(mask), if_true or keep, if_false or keep))
            masks.append((kind, mask))
        return attend(builder, q, k, v, Scoring(scale, clearing=self.clearing), masks, group=group)

    def _has_kernel(self, *inputs: Tensor) -> bool:
        q, k, v, *_ = inputs
        if any(x.dtype != FLOAT or x.ndim < 2 or 0 in x.shape for x in (q, k, v)):
            return False
        (queries, head_size), keys = q.shape[-2:], v.shape[-2]
        heads = broadcast_shape(q.shape[:-2], k.shape[:-2])
        scores = (*heads, queries, keys)
        if k.shape[-2:] != (head_size, keys) or not broadcasts_to(v.shape[:-2], heads):
            return False
        if self.softmax.attrs["axis"] not in (-1, len(scores) - 1):
            return False
        for op, sources in self.changes:
            for index, source in enumerate(sources):
                if source < len(inputs):
                    dtype = BOOL if op.node.op == "Where" and index == 0 else FLOAT
                    if inputs[source].dtype != dtype or not broadcasts_to(inputs[source].shape, scores):
                        return False
        return True


class RepeatedReshape(Reshape):
    """A Reshape on the way from the Expand of grouped heads to attention. It defers the copy that it would need."""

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
    """A Transpose on the way from the Expand of grouped heads to attention. It keeps their copy deferred."""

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
