"""Activations and arithmetic, as they follow a layer."""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np

from weebill.graph import Array

from .grower import Grower, Value


def per_channel(g: Grower, x: Value) -> Array:
    return g.normal(x.shape[1], *[1] * (len(x.shape) - 2), scale=0.5)


def _gelu(g: Grower, x: Value, gate: Value) -> Value:
    return g.commuted("Mul", g.commuted("Mul", x, g.commuted("Add", gate, 1.0)), g.pick(0.5, 0.5, 0.5, 0.5002))


def _cubic(g: Grower, x: Value) -> Value:
    return g.add("Add", x, g.commuted("Mul", g.add("Pow", x, 3.0), 0.044715))


DECOMPOSED: list[Callable[[Grower, Value], Value]] = [
    lambda g, x: g.commuted("Mul", x, g.add("Sigmoid", g.commuted("Mul", x, 1.702) if g.chance(0.3) else x)),
    lambda g, x: g.commuted("Mul", x, g.add("HardSigmoid", x, alpha=g.pick(0.2, 1 / 6))),
    lambda g, x: g.add("Div", g.commuted("Mul", x, g.add("Clip", g.commuted("Add", x, 3.0), 0.0, 6.0)), 6.0),
    lambda g, x: _gelu(g, x, g.add("Erf", g.add("Div", x, sqrt(2)))),
    lambda g, x: _gelu(g, x, g.add("Tanh", g.commuted("Mul", _cubic(g, x), sqrt(2 / pi)))),
]


def activation(g: Grower, x: Value) -> Value:
    forms = [
        lambda: g.add("Relu", x),
        lambda: g.add(g.pick("Sigmoid", "Tanh", "HardSwish", "Softplus", "Elu", "Gelu", "Erf", "Abs", "Neg", "Sin"), x),
        lambda: g.add("LeakyRelu", x, alpha=g.pick(0.1, -0.5, 2.0)),
        lambda: g.add("Clip", x, g.pick(0.0, -1.0, None), g.pick(6.0, 0.5)),
        lambda: g.add("PRelu", x, per_channel(g, x)),
    ]
    return g.pick(*DECOMPOSED)(g, x) if g.chance(0.45) else g.pick(forms[0], *forms)()


def affine(g: Grower, x: Value) -> Value:
    if g.chance(0.3):
        size = x.shape[1]
        statistics = *g.normal(3, size, scale=0.7), 0.5 + np.abs(g.normal(size))
        return g.add("BatchNormalization", x, *statistics, shape=x.shape)
    for op in g.pick(["Mul", "Add"], ["Mul"], ["Add"], ["Sub"], ["Div"], ["Add", "Mul"]):
        constant = g.pick(g.normal(scale=0.5), g.normal(1, scale=0.5), per_channel(g, x), g.normal(x.shape[-1]) / 2)
        x = g.add(op, x, 1 + np.abs(constant)) if op == "Div" else g.commuted(op, x, constant + (op == "Mul"))
    return x


def combination(g: Grower, x: Value) -> Value:
    other = g.like(x)
    op = g.pick("Add", "Add", "Add", "Sub", "Mul", "Max", "Min")
    return g.commuted(op, x, g.add("Tanh", other) if op == "Mul" else other)


def epilogue(g: Grower, x: Value) -> Value:
    for block, probability in (affine, 0.35), (combination, 0.15), (activation, 0.65), (affine, 0.2):
        x = block(g, x) if g.chance(probability) else x
    return x
