"""What a Loop and a Scan each hand to their body, and make of its results."""

from typing import Any

import numpy as np

from ...ops.base import axis_index
from ...ops.control import Loop
from ...ops.shape import reshaped
from ...steps.tensor import BOOL, INT64, Tensor, known, known_sizes
from .body import Body, Unsteady
from .slices import row_at


def plan_loop(op: Loop, body: Body, inputs: list[Any]) -> list[Tensor]:
    (limit, condition), builder, counting = inputs[:2], body.builder, body.counting
    (counter, going, *names), sources = body.schedule.start.names, body.schedule.results
    if limit is not None:
        if limit.dtype.kind != "i" or limit.size != 1 or limit.tolist()[0] < 1:
            raise Unsteady
        body.most = limit.tolist()[0]
    if condition is not None and (condition.dtype != BOOL or condition.size != 1 or not condition.data.item()):
        raise Unsteady
    if counting.origin(sources[0]) != going:
        if condition is None and going in body.schedule.readers:
            raise Unsteady
        body.condition = None if condition is None else sources[0]
    counter_shape, flag_shape = op.declared_shapes(() if condition is None else condition.shape)
    body.tensors.update(zip(names, inputs[2:], strict=True))
    body.tensors[going] = known(np.ones(flag_shape, BOOL))
    body.tensors[counter] = body.counter.broadcast(counter_shape)
    counting.add_counter(counter, known(np.zeros(counter_shape, INT64)), known(np.ones((), INT64)))
    outputs = [body.carry(names[index], inputs[2 + index], 1 + index) for index in range(op.carried)]
    body.begin()
    results = body.plan()
    for result, (axis, is_new) in zip(results[1 + op.carried :], op.joins, strict=True):
        axis = axis_index(axis, result.ndim + is_new)
        y = body.stack(result, axis, op.counts_trips)
        if not is_new:
            y = reshaped(builder, y, (*y.shape[:axis], y.shape[axis] * y.shape[axis + 1], *y.shape[axis + 2 :]))
        outputs.append(y)
    body.close(results, results[0])
    if op.counts_trips:
        trips = body.trips()
        outputs.append(body.counter.broadcast((1,)) if trips is None else known_sizes(INT64, np.array([trips], object)))
    return outputs


def plan_scan(op: Any, body: Body, inputs: list[Any]) -> list[Tensor]:
    names, scanned = body.schedule.start.names, []
    for x, (axis, step) in zip(inputs[op.carried :], op.read, strict=False):
        axis = axis_index(axis, x.ndim)
        scanned.append(_directed(x, axis, step).transpose([axis, *range(axis), *range(axis + 1, x.ndim)]))
    body.most = scanned[0].shape[0]
    if not body.most or any(x.shape[0] != body.most for x in scanned):
        raise Unsteady
    body.tensors.update(zip(names, inputs, strict=True))
    outputs = [body.carry(names[index], inputs[index], index) for index in range(op.carried)]
    body.begin()
    for name, x in zip(names[op.carried :], scanned, strict=False):
        body.tensors[name] = row_at(body.builder, x, body.counter)
    results = body.plan()
    for result, (axis, step) in zip(results[op.carried :], op.written, strict=True):
        axis = axis_index(axis, result.ndim + 1)
        outputs.append(_directed(body.stack(result, axis), axis, step))
    body.close(results, None)
    return outputs


def _directed(x: Tensor, axis: int, step: int) -> Tensor:
    """Return a view that runs backwards along `axis` if `step` is -1."""
    if step > 0 or 0 in x.shape:
        return x
    strides = (*x.strides[:axis], -x.strides[axis], *x.strides[axis + 1 :])
    return x.view(x.shape, strides, (x.shape[axis] - 1) * x.strides[axis])
