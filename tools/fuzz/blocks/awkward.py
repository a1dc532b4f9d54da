"""What tends to break a planner or a rewrite: data-dependent shapes, branches and extreme constants."""

from math import prod

import numpy as np

from weebill.graph import Graph, ValueInfo
from weebill.steps.tensor import FLOAT

from .elementwise import DECOMPOSED, activation, affine
from .grower import LARGEST, Grower, Value
from .images import convolution, pointwise, pool, resize, same_size, window
from .tensors import concat, linear


def segment_break(g: Grower, x: Value) -> Value:
    """A shape that depends on data ends a segment, whatever work is deferred. The next block reads x after it."""
    x = g.pick(pointwise, pool, concat, activation, linear)(g, x)
    found = g.add("NonZero", g.add("Relu", g.input(g.data(5))), shape=())
    g.add("ReduceSum", g.add("Cast", found, to=1), shape=())
    return x


def late_shape(g: Grower, x: Value) -> Value:
    """A tensor's shape is read after its only reader has extended it, perhaps in a later segment."""
    measured = g.pick(pointwise, same_size, pool, resize, concat, affine, linear)(g, x)
    y = g.pick(pointwise, convolution, pool, resize, activation, concat, segment_break)(g, measured)
    y = segment_break(g, y) if g.chance(0.6) and prod(y.shape) <= LARGEST else y
    size = g.add(g.pick("Shape", "Shape", "Size"), measured, shape=())
    g.add("Sqrt", g.add("Cast", size, to=1))
    return y


def branch(g: Grower, x: Value) -> Value:
    """An If whose condition is computed. Each side reads what was made before it."""
    x, sides = g.pick(pointwise, activation)(g, x), {}
    for name in "then_branch", "else_branch":
        outer, g.nodes = g.nodes, []
        y = g.pick(activation, affine)(g, x)
        sides[name], g.nodes = Graph(g.nodes, [], [ValueInfo(y.name, FLOAT, None)]), outer
    condition = g.add("Greater", g.input(g.data()), 0.0)
    return g.add("If", condition, shape=x.shape, **sides)


def extremes(g: Grower, x: Value) -> Value:
    """Scalar steps with huge, tiny and infinite constants, and some that cancel. They follow a layer that is exact."""
    level, ones = np.float32(g.pick(0.3, 1, 7.7, 255)), [1] * (len(x.shape) - 2)
    y, channels = g.input(np.full(x.shape, level)), x.shape[1]
    forms = [
        lambda: g.inferred("MaxPool", y, **window(g, y, 3) | {"dilations": ones}),
        lambda: g.inferred("Conv", y, np.eye(channels).reshape(channels, -1, *ones)),
        lambda: g.inferred("Conv", g.add("Add", y, y), np.full((channels, 1, *ones), 0.5), group=channels),
        lambda: g.add("MatMul", y, np.eye(x.shape[-1]), shape=x.shape),
        lambda: g.inferred("Concat", y, y, axis=1),
        lambda: g.inferred("Resize", y, None, [1.0, 1.0, *[2.0] * len(ones)]),
    ]
    y = g.pick(*forms)()
    y = g.add("Relu", y) if g.chance(0.3) else y
    for _ in range(g.number(1, 5)):
        op, function = g.pick(("Add", np.add), ("Sub", np.subtract), *2 * [("Mul", np.multiply)], ("Div", np.divide))
        constant = np.float32(g.pick(level, level, 1e9, 1e30, 1e-9, 1e-30, 1e-38, np.inf, 0, 1, 3) * g.pick(1, 1, -1))
        with np.errstate(all="ignore"):
            y, level = g.add(op, y, constant.reshape(g.pick((), (1,)))), function(level, constant)
    return x


def scalar(g: Grower, x: Value) -> Value:
    """An activation of one number, which a constant of shape [1] makes a list."""
    first = len(g.constants)
    y = g.input(g.data())
    g.pick(*DECOMPOSED)(g, y)
    bounds = {name for node in g.nodes if node.op == "Clip" for name in node.inputs}
    for name in list(g.constants)[first:]:
        if name not in bounds and g.chance(0.3):
            g.constants[name] = g.constants[name].reshape(1)
    return x
